rule: add-safe-to-evict
description: Local storage does not keep the autoscaler from draining a node.
admit:
  kind: Pod
  where: $.spec.volumes[?@.emptyDir || @.hostPath]
when: "'cluster-autoscaler.kubernetes.io/safe-to-evict' not in object.metadata.annotations"
actions:
  - patch:
      metadata:
        annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "true"}
