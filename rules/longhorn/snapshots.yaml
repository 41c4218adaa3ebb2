rule: longhorn-volume-snapshots
description: L2. Keeps a Snapshot for each one that a volume's engine lists.
watch: {kind: Volume}
when: not deleting
actions:
  - each: engine.status.snapshots | keys | difference(['volume-head'])
    owned: true
    create:
      apiVersion: longhorn.io/v1beta2
      kind: Snapshot
      metadata: {name: "{{ item }}", labels: {longhornvolume: "{{ name }}"}}
      spec: {volume: "{{ name }}", createSnapshot: false}
---
rule: longhorn-snapshot
description: L18. Mirrors what the engine reports of a Snapshot, which lasts as long as that report.
watch: {kind: Snapshot}
lookup:
  source: {kind: Volume, name: "{{ object.spec.volume }}"}
  active: {kind: Engine, fields: {spec.volumeName: "{{ object.spec.volume }}", spec.active: true}}
let:
  listed: active[0].status.snapshots
  entry: listed[name]
actions:
  - if: entry
    edit:
      status:
        creationTime: "{{ entry.created or '' }}"
        parent: "{{ entry.parent or '' }}"
        children: "{{ only(entry.children, object.status.children) }}"
        labels: "{{ only(entry.labels, object.status.labels) }}"
        size: "{{ entry.size | toint(0) }}"
        restoreSize: "{{ source.spec.size | toint(0) }}"
        userCreated: "{{ entry.usercreated or false }}"
        markRemoved: "{{ entry.removed or false }}"
        readyToUse: "{{ not entry.removed }}"
  # A real listing always has `volume-head`, so an empty one says nothing.
  - {if: listed and not entry and object.status.creationTime, delete: object}
onDelete:
  - wait: not entry or not source or source.metadata.deletionTimestamp
