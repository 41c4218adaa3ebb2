rule: storageos-node-labels
description: A Node's labels are copied to the StorageOS node of the same name.
enabled: values.nodeLabelSync.enabled
watch: {kind: Node}
lookup:
  node: {kind: StorageOSNode, name: "{{ object.metadata.name }}"}
let:
  own: object.metadata.labels | default({})
  # An unreadable value is none, and changes nothing.
  compute_only: own['storageos.com/computeonly'] | default(false) | tobool(default=none)
  is_compute_only: node.labels['storageos.com/computeonly'] | tobool(default=false)
  refused: own | pick_prefix(reserved) | omit('storageos.com/computeonly') | keys
  labels: synced_labels(own, node.metadata.labels)
when: node
actions:
  - if: compute_only is none
    event: {type: Warning, reason: InvalidLabel, message: storageos.com/computeonly must be true or false}
  - if: refused
    event: {type: Warning, reason: ReservedLabel, message: "Not copied to StorageOS: {{ refused | join(', ') }}"}
  - if: compute_only is not none and compute_only != is_compute_only
    call:
      endpoint: storageos
      put: /nodes/{{ node.id }}/compute-only
      body: {computeOnly: "{{ compute_only }}", version: "{{ node.version }}"}
      fresh: node
      onError: continue
  - if: labels != node.metadata.labels
    call:
      endpoint: storageos
      put: /nodes/{{ node.id }}
      body: {labels: "{{ labels }}", version: "{{ node.version }}"}
      fresh: node
