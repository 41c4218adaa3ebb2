values:
  labels:
    pod-security.kubernetes.io/enforce: baseline
    pod-security.kubernetes.io/warn: restricted
---
rule: add-psa-labels
description: A namespace has Pod Security levels from its first moment, unless it chooses its own.
admit: {kind: Namespace, operations: [CREATE, UPDATE]}
actions:
  - patch:
      metadata:
        labels: "{{ values.labels | omit(object.metadata.labels | keys) }}"
