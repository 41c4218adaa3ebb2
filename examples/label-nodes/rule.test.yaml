setup:
  given:
    Node/big:
      status:
        nodeInfo: {kernelVersion: 6.8.0-51-generic+, containerRuntimeVersion: "containerd://2.0.1"}
        capacity: {memory: 131900000Ki, nvidia.com/gpu: "2"}
    Node/new: {}
---
scenario: labels follow the status
steps:
  - expect:
      Node/big:
        metadata:
          labels:
            node.example.com/kernel: "6.8"
            node.example.com/runtime: containerd
            node.example.com/memory: high
            node.example.com/gpu: nvidia
      Node/new: {metadata: {labels: null}}
  - change:
      Node/big:
        status:
          nodeInfo: {kernelVersion: 6.10.2}
          capacity: {memory: 32Gi, nvidia.com/gpu: "0"}
  - expect:
      Node/big:
        metadata: {labels: {node.example.com/kernel: "6.10", node.example.com/memory: null, node.example.com/gpu: null}}
---
scenario: a heartbeat writes nothing, and retiring removes the labels
steps:
  - change: {Node/big: {status: {conditions: [{type: Ready, status: "True", lastHeartbeatTime: "{{ now() }}"}]}}}
  - writes: 0
  - mode: {label-nodes: retire}
  - expect: {Node/big: {metadata: {labels: null}}}
