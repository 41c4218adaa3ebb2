rule: longhorn-attachment
description: L22. Chooses among a volume's tickets, attaches, detaches or migrates it, and answers each ticket.
watch: {kind: LonghornAttachment}
when: volume and not deleting
let:
  priorities:
    value:
      volume-restore-controller: 2000
      volume-expansion-controller: 2000
      longhorn-api: 1000
      csi-attacher: 900
      salvage-controller: 900
      share-manager-controller: 900
      snapshot-controller: 800
      backup-controller: 800
      volume-clone-controller: 800
      volume-eviction-controller: 800
      volume-rebuilding-controller: 800
      bim-ds-controller: 800
  workloads: [csi-attacher, longhorn-api, share-manager-controller]
  interruptible: [snapshot-controller, backup-controller, volume-rebuilding-controller]

  node: volume.spec.nodeID or ''
  migration_node: volume.spec.migrationNodeID or ''
  tickets:
    each: object.spec.attachmentTickets
    let:
      mode: item.value.parameters.disableFrontend or 'false'
    value:
      id: "{{ item.key }}"
      type: "{{ item.value.type or '' }}"
      node: "{{ item.value.nodeID or '' }}"
      generation: "{{ item.value.generation or 0 }}"
      disable_frontend: "{{ mode == 'true' }}"
      attached_by: "{{ item.value.parameters.lastAttachedBy or '' }}"
      mode_fits: "{{ mode == 'any' or (mode == 'true') == (volume.spec.disableFrontend == true) }}"
      # The users of a shared volume reach it over NFS, wherever it is attached.
      competes: "{{ not (is_shared and item.value.type == 'csi-attacher') }}"
      rank: ["{{ -(priorities[item.value.type] or 0) }}", "{{ item.key }}"]
  contenders: tickets | selectattr('competes') | selectattr('node') | sort(attribute='rank')
  winner: contenders | first
  served: contenders | where(node=node, mode_fits=true) | map(attribute='type') | list
  workload_tickets: contenders | selectattr('type', 'in', workloads) | list
  must_yield: >-
    not served
    or not served | difference(interruptible) and workload_tickets | rejectattr('node', 'eq', node) | list
    or 'volume-rebuilding-controller' in served and workload_tickets | find(node=node, disable_frontend=false)

  csi_nodes: contenders | where(type='csi-attacher') | map(attribute='node') | list
  can_migrate: volume.spec.accessMode == 'rwx' and volume.spec.migratable and volume.status.state == 'attached'
  snapshot_lists: {each: engines, if: item.status.currentState == 'running', value: item.status.snapshots | keys}
  engines_agree: snapshot_lists | length == 2 and snapshot_lists[0] == snapshot_lists[1]

  detached: {value: {nodeID: "", migrationNodeID: "", disableFrontend: false, lastAttachedBy: ""}}
  change:
    cases:
      - if: volume.status.robustness == 'faulted'
        value: node and detached
      - if: migration_node and migration_node not in csi_nodes
        value: {migrationNodeID: ""}
      - if: migration_node and node not in csi_nodes and engines_agree
        value: {nodeID: "{{ migration_node }}", migrationNodeID: ""}
      - if: migration_node
        value: none
      - if: node and must_yield
        value: detached
      - if: can_migrate and node in csi_nodes and csi_nodes | difference([node])
        value: {migrationNodeID: "{{ csi_nodes | difference([node]) | first }}"}
      - if: winner and not node and volume.status.state == 'detached' and not volume.status.pendingNodeID
        value:
          nodeID: "{{ winner.node }}"
          disableFrontend: "{{ winner.disable_frontend }}"
          lastAttachedBy: "{{ winner.attached_by }}"

  answers:
    each: tickets
    let:
      attached_to: >-
        [volume.status.currentNodeID, volume.status.currentMigrationNodeID] | intersect([node, migration_node]) | compact
      problem:
        cases:
          - if: not item.competes
            value: not (volume.status.shareState == 'running' and volume.status.shareEndpoint) and 'WaitingForShare'
          - {if: volume.status.state != 'attached' or item.node not in attached_to, value: "'NotAttached'"}
          - {if: not item.mode_fits, value: "'AttachedWithIncompatibleParameters'"}
    key: item.id
    value:
      id: "{{ item.id }}"
      generation: "{{ item.generation }}"
      satisfied: "{{ not problem }}"
      conditions: ["{{ verdict('Satisfied', problem) }}"]
actions:
  - if: change
    target: volume
    edit: {spec: "{{ change }}"}
  - if: answers or object.status.attachmentTicketStatuses
    edit: {status: {attachmentTicketStatuses: "{{ only(answers, object.status.attachmentTicketStatuses) }}"}}
