values:
  highMemory: 64Gi
---
rule: label-nodes
description: Nodes are labelled with facts from their status, for Pods to select.
watch: {kind: Node}
let:
  info: object.status.nodeInfo
  capacity: object.status.capacity
  facts:
    value:
      kernel: "{{ info.kernelVersion | default('') | regex_find('^[0-9]+[.][0-9]+') }}"
      runtime: "{{ info.containerRuntimeVersion | default('') | regex_find('^[a-z0-9-]+') }}"
      memory: "{{ 'high' if capacity.memory | quantity(0) >= values.highMemory | quantity }}"
      gpu: "{{ 'nvidia' if capacity['nvidia.com/gpu'] | quantity(0) > 0 }}"
actions:
  - each: facts
    if: item.value
    patch:
      metadata:
        labels: {"node.example.com/{{ item.key }}": "{{ item.value }}"}
