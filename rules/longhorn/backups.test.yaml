setup:
  rules: [., testdata/stand-in.yaml]
  values: {namespace: default}
  given: {use: one-node}
---
scenario: a snapshot mirrors its engine, and holds a ticket while it is made or deleted
covers: [L2, L18]
given: {use: volume, with: {replicas: 1}}
steps:
  - give: {Snapshot/monday: {spec: {volume: data, createSnapshot: true}}}
  - expect: {VolumeAttachment.longhorn.io/data: {status: {attachmentTicketStatuses: {snapshot-controller-monday: {satisfied: true}}}}}
  - change:
      Engine/data-e-74a48c85:
        status:
          snapshots:
            volume-head: {parent: monday}
            monday: {created: "{{ now() }}", parent: old, size: "4096", usercreated: true, children: {volume-head: true}}
            old: {created: "{{ now() }}", removed: true}
  - expect:
      Snapshot/monday: {status: {readyToUse: true, size: 4096, parent: old, children: {volume-head: true}, ownerID: a}}
      Snapshot/old: {spec: {volume: data}, status: {readyToUse: false, markRemoved: true}}
      Volume.longhorn.io/data: {status: {state: detached}}
  - use: silent-after-restart
  - delete: Snapshot/monday
  - expect: {Snapshot/monday: {}, Volume.longhorn.io/data: {status: {state: attached}}}
  - change: {Engine/data-e-74a48c85: {status: {snapshots: {monday: null, old: null, new: {created: "{{ now() }}"}}}}}
  - absent: [Snapshot/monday, Snapshot/old]
  - expect: {Snapshot/new: {}, Volume.longhorn.io/data: {status: {state: detached}}}
  - delete: Volume.longhorn.io/data
  - count: {kind: Snapshot, is: 0}
---
scenario: the backup target follows the settings, its Secret and the clock
covers: [L7, L8, L32, fault-6]
steps:
  - expect: {BackupTarget/default: {status: {available: false, conditions: [{type: Unavailable, status: "True"}]}}}
  - advance: 1h
  - writes: 0
  - {use: set, with: {name: backup-target, value: "s3://backups@north/"}}
  - {use: set, with: {name: backup-target-credential-secret, value: store}}
  - give: {BackupVolume/data: {}, SystemBackup/all: {}}
  - expect: {BackupTarget/default: {spec: {credentialSecret: store, pollInterval: 5m0s, syncRequestedAt: "{{ now() }}"}}}
  - advance: 6m
  - expect: {BackupTarget/default: {spec: {syncRequestedAt: "{{ ago('1m') }}"}}, BackupVolume/data: {}}
  - give: {Secret/store: {stringData: {AWS_IAM_ROLE_ARN: "arn:aws:iam::1:role/backup"}}}
  - expect: {BackupTarget/default: {spec: {syncRequestedAt: "{{ now() }}"}}}
  - count: {kind: Pod, matching: {metadata: {annotations: {iam.amazonaws.com/role: "arn:aws:iam::1:role/backup"}}}, is: 2}
  - use: silent-after-restart
  - delete: Secret/store
  - count: {kind: Pod, matching: {metadata: {annotations: {iam.amazonaws.com/role: {$not: null}}}}, is: 0}
  - delete: Setting/backup-target
  - absent: [BackupVolume/data, SystemBackup/all]
---
scenario: a backup holds a ticket until it ends, and a failed one expires
covers: [L9, L10, L21, fault-11]
given:
  - {use: volume, with: {replicas: 1}}
  - Setting/backup-target: {value: "nfs://store:/backups"}
    Setting/backupstore-poll-interval: {value: "0"}
steps:
  - give:
      Backup/good: &backup {metadata: {labels: {backup-volume: data}}, spec: {snapshotName: monday}}
      Backup/bad: *backup
      Backup/stray: {metadata: {labels: {backup-volume: missing}}, spec: {snapshotName: monday}}
  - expect:
      Backup/stray: {status: {state: Error}}
      VolumeAttachment.longhorn.io/data: {spec: {attachmentTickets: {backup-controller-good: {nodeID: a}}}}
  - change: {Backup/good: {status: {state: Completed}}, Backup/bad: {status: {state: Error}}}
  - expect:
      BackupVolume/data: {spec: {syncRequestedAt: "{{ now() }}"}}
      Volume.longhorn.io/data: {status: {state: detached}}
  - advance: 1439m
  - expect: {Backup/bad: {}}
  - advance: 1m
  - absent: Backup/bad
  - expect: {Backup/good: {}}
  - delete: BackupVolume/data
  - absent: [BackupVolume/data, Backup/good]
  - give: {SystemRestore/all: {spec: {systemBackup: all}}}
  - change: {SystemRestore/all: {status: {state: null}}}
  - expect:
      SystemRestore/all: {status: {state: Pending}}
      Job/longhorn-system-rollout-all: {spec: {backoffLimit: 3}}
---
scenario: a backing image is fetched once, shares its managers, and waits for its replicas
covers: [L13, L14, L15]
given: [{use: volume, with: {replicas: 1}}]
steps:
  - give:
      BackingImage/base: {spec: {sourceType: export-from-volume, sourceParameters: {volume-name: data}}}
      BackingImage/other: {spec: {sourceType: upload}}
  - expect:
      BackingImage/base: {status: {uuid: {$matches: "^[0-9a-f]{8}$"}, diskFileStatusMap: {a-disk: {state: pending}}}}
      BackingImageDataSource/base: {spec: {nodeID: a, diskUUID: a-disk}}
      Pod/backing-image-ds-base: {spec: {nodeName: a}}
      VolumeAttachment.longhorn.io/data: {spec: {attachmentTickets: {bim-ds-controller-base: {nodeID: a}}}}
      BackingImageManager/backing-image-manager-cd31-a-di:
        spec: {backingImages: {base: "{{ get('BackingImage/base').status.uuid }}", other: {$not: null}}}
        status: {currentState: running}
  - change: {BackingImageDataSource/base: {status: {currentState: in-progress, progress: 40}}}
  - expect: {BackingImage/base: {status: {diskFileStatusMap: {a-disk: {state: in-progress, progress: 40}}}}}
  - change:
      BackingImageManager/backing-image-manager-cd31-a-di:
        status: {backingImageFileMap: {base: {state: ready, progress: 100, size: 512, currentChecksum: abc}}}
  - expect:
      BackingImage/base: {status: {size: 512, checksum: abc, diskFileStatusMap: {a-disk: {state: ready}}}}
      BackingImageDataSource/base: {spec: {fileTransferred: true}, status: {currentState: ready}}
      Volume.longhorn.io/data: {status: {state: detached}}
  - absent: Pod/backing-image-ds-base
  - change: {Pod/backing-image-manager-cd31-a-di: {status: {phase: Failed}}}
  - expect: {Pod/backing-image-manager-cd31-a-di: {status: {phase: Running}}}
  - use: silent-after-restart
  - {use: power, with: {up: false}}
  - count: {kind: BackingImageManager, matching: {status: {currentState: unknown}}, is: 1}
  - give: {use: volume, with: {name: child, replicas: 1, more: {backingImage: base}}}
  - delete: [BackingImage/base, BackingImage/other]
  - expect: {BackingImage/base: {}}
  - count: {kind: BackingImageManager, matching: {spec: {backingImages: {other: null}}}, is: 1}
  - delete: Volume.longhorn.io/child
  - absent: [BackingImage/base, BackingImageDataSource/base]
  - count: {kind: BackingImageManager, is: 0}
---
scenario: a support bundle follows its manager, and is replaced by the next
covers: [L19]
steps:
  - give: {SupportBundle/first: {spec: {description: slow}}}
  - expect: {SupportBundle/first: {status: {state: Started}}, Deployment/longhorn-support-bundle-manager-first: {}}
  - probe: {endpoint: support-bundle-manager, status: 200, body: {Progress: 40}}
  - give:
      Pod/bundler: {metadata: {labels: {rancher/supportbundle: first}}, spec: {nodeName: a, containers: [{name: a, image: a}]}}
  - expect: {SupportBundle/first: {status: {state: Generating, managerIP: 127.0.0.1, progress: 40}}}
  - probe: {endpoint: support-bundle-manager, status: 200, body: {Progress: 100, FileName: first.zip, FileSize: 9}}
  - expect: {SupportBundle/first: {status: {state: ReadyForDownload, filename: first.zip, filesize: 9}}}
  - give: {SupportBundle/second: {spec: {description: slower}}}
  - absent: [SupportBundle/first, Deployment/longhorn-support-bundle-manager-first]
