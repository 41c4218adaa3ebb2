values:
  levels: {enforce: baseline, warn: restricted, audit: restricted}
---
rule: pod-security-labels
description: A team namespace gets each Pod Security label that it lacks.
watch: {kind: Namespace, labels: team}
actions:
  - each: values.levels
    let:
      label: "'pod-security.kubernetes.io/' ~ item.key"
    if: label not in object.metadata.labels
    patch:
      metadata:
        labels: {"{{ label }}": "{{ item.value }}"}
