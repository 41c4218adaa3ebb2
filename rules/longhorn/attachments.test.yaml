setup:
  rules: [., testdata/stand-in.yaml]
  values: {namespace: default}
  given: {use: three-zones}
---
scenario: tickets are served by priority, and only interruptible ones yield
covers: [L22]
steps:
  - give: {use: volume}
  - {use: ticket, with: {id: snap, type: snapshot-controller, node: b, mode: any}}
  - expect: {Volume.longhorn.io/data: {status: {currentNodeID: b}}}
  - use: ticket
  - expect:
      Volume.longhorn.io/data: {status: {currentNodeID: a}}
      VolumeAttachment.longhorn.io/data: {status: {attachmentTicketStatuses: {csi: {satisfied: true}, snap: {satisfied: false}}}}
  - {use: ticket, with: {id: second, type: longhorn-api, node: b}}
  - {use: ticket, with: {id: first, type: longhorn-api, node: c, mode: "true"}}
  - {use: ticket, with: {id: another, type: unheard-of, node: b}}
  - expect: {Volume.longhorn.io/data: {status: {currentNodeID: a}}}
  - {use: ticket, with: {node: c}}
  - expect:
      Volume.longhorn.io/data: {spec: {disableFrontend: true}, status: {currentNodeID: c, frontendDisabled: true}}
      VolumeAttachment.longhorn.io/data:
        spec: {attachmentTickets: {csi: {generation: 1}}}
        status:
          attachmentTicketStatuses:
            first: {satisfied: true, generation: 0}
            csi: {satisfied: false, generation: 1, conditions: [{type: Satisfied, reason: AttachedWithIncompatibleParameters}]}
  - change: {VolumeAttachment.longhorn.io/data: {spec: {attachmentTickets: null}}}
  - expect:
      Volume.longhorn.io/data: {spec: {disableFrontend: false}, status: {state: detached}}
      VolumeAttachment.longhorn.io/data: {status: {attachmentTicketStatuses: {$exactly: {}}}}
---
scenario: a volume asks to be attached for a restore, a rebuild, an expansion or a clone
covers: [L23, L24, L26, L27]
steps:
  - give: {use: volume}
  - change: {Volume.longhorn.io/data: {status: {restoreRequired: true, expansionRequired: true}}}
  - expect:
      VolumeAttachment.longhorn.io/data:
        spec:
          attachmentTickets:
            volume-restore-controller-data: {type: volume-restore-controller, parameters: {disableFrontend: "true"}}
            volume-expansion-controller-data: {id: volume-expansion-controller-data, parameters: {disableFrontend: "false"}}
  - change: {Volume.longhorn.io/data: {status: {restoreRequired: false, expansionRequired: false, offlineReplicaRebuildingRequired: true}}}
  - assert: "get('VolumeAttachment.longhorn.io/data').spec.attachmentTickets | keys == ['volume-rebuilding-controller-data']"
  - expect: {Volume.longhorn.io/data: {status: {state: attached, frontendDisabled: true}}}
  - {use: ticket, with: {node: "{{ get('Volume.longhorn.io/data').status.currentNodeID }}"}}
  - expect: {Volume.longhorn.io/data: {status: {state: attached, frontendDisabled: false}}}
  - give: {use: volume, with: {name: copy, more: {dataSource: snap://data/monday}}}
  - count: {kind: Replica, labels: longhornvolume=copy, is: 1}
  - expect:
      VolumeAttachment.longhorn.io/copy: {spec: {attachmentTickets: {volume-clone-controller-copy: {parameters: {disableFrontend: "true"}}}}}
      VolumeAttachment.longhorn.io/data: {spec: {attachmentTickets: {volume-clone-controller-copy: {parameters: {disableFrontend: any}}}}}
  - use: silent-after-restart
  - change: {Volume.longhorn.io/copy: {status: {cloneStatus: {state: completed}}}}
  - expect:
      Volume.longhorn.io/copy: {status: {state: detached}}
      VolumeAttachment.longhorn.io/data: {spec: {attachmentTickets: {volume-clone-controller-copy: null}}}
---
scenario: a migration is rolled back, or confirmed once both engines list the same snapshots
covers: [L22]
steps:
  - give: {use: volume, with: {more: {accessMode: rwx, migratable: true}}}
  - use: ticket
  - {use: ticket, with: {id: second, node: b}}
  - expect:
      Volume.longhorn.io/data: {spec: {nodeID: a, migrationNodeID: b}}
      VolumeAttachment.longhorn.io/data: {status: {attachmentTicketStatuses: {csi: {satisfied: true}, second: {satisfied: true}}}}
  - {use: withdraw, with: {id: second}}
  - expect: {Volume.longhorn.io/data: {spec: {nodeID: a, migrationNodeID: ""}}}
  - count: {kind: Engine, is: 1}
  - change: {Engine/data-e-74a48c85: &listed {status: {snapshots: {volume-head: {name: volume-head}}}}}
  - {use: ticket, with: {id: second, node: c}}
  - use: withdraw
  - expect: {Volume.longhorn.io/data: {spec: {nodeID: a, migrationNodeID: c}}}
  - change: {Engine/data-e-5e3fbf36: *listed}
  - expect:
      Volume.longhorn.io/data: {spec: {nodeID: c, migrationNodeID: ""}, status: {state: attached, currentNodeID: c}}
      Engine/data-e-5e3fbf36: {spec: {active: true}}
  - absent: Engine/data-e-74a48c85
---
scenario: a shared volume is served over NFS while it is used, from another node if need be
covers: [L12, L22, fault-2, fault-7]
steps:
  - give: [{use: volume, with: {more: {accessMode: rwx, encrypted: true}}}]
  - give: {use: claim}
  - expect: {ShareManager/data: {status: {state: stopped, ownerID: b}}}
  - mode: {stand-in-kubelet: audit}
  - use: ticket
  - failing: {rule: longhorn-share-manager, message: nodePublishSecretRef}
  - change: {Volume.longhorn.io/data: {spec: {encrypted: false}}}
  - expect:
      Volume.longhorn.io/data: {status: {currentNodeID: b, shareState: starting}}
      Service/data: {spec: {ports: [{name: nfs, port: 2049}], selector: {longhorn.io/share-manager: data}}}
      Pod/share-manager-data: {spec: {nodeName: b, containers: [{args: [--debug, daemon, --volume, data, --fs, xfs, --mount, noatime]}]}}
  - change: {Pod/share-manager-data: {status: {phase: Running}}}
  - expect: {ShareManager/data: {status: {state: starting}}}
  - use: silent-after-restart
  - change: {Service/data: {spec: {clusterIP: "{{ get('Service/data').spec.clusterIP or '10.0.0.9' }}"}}}
  - mode: {stand-in-kubelet: enforce}
  - expect:
      Volume.longhorn.io/data: {status: {shareState: running, shareEndpoint: "nfs://{{ get('Service/data').spec.clusterIP }}/data"}}
      VolumeAttachment.longhorn.io/data: {status: {attachmentTicketStatuses: {csi: {satisfied: true}}}}
  - {use: power, with: {node: b, up: false}}
  - expect:
      ShareManager/data: {status: {state: running, ownerID: a}}
      Pod/share-manager-data: {spec: {nodeName: a}}
  - use: withdraw
  - expect: {Volume.longhorn.io/data: {status: {state: detached, shareState: stopped, shareEndpoint: ""}}}
  - absent: Pod/share-manager-data
  - give:
      - {use: volume, with: {name: vault, replicas: 1, more: {accessMode: rwx, encrypted: true}}}
      - PersistentVolume/vault:
          spec:
            capacity: {storage: 1Gi}
            accessModes: [ReadWriteMany]
            csi: {driver: driver.longhorn.io, volumeHandle: vault, nodePublishSecretRef: {namespace: default, name: key}}
  - {use: ticket, with: {volume: vault}}
  - expect:
      Pod/share-manager-vault:
        spec: {containers: [{env: {$contains: [{name: PASSPHRASE, value: null, valueFrom: {secretKeyRef: {name: key}}}]}}]}
  - delete: Volume.longhorn.io/data
  - absent: [ShareManager/data, Service/data]
