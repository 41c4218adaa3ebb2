values:
  tiers:
    small:
      quota: {requests.cpu: 2, requests.memory: 4Gi, pods: 20}
      request: {cpu: 50m, memory: 64Mi}
    large:
      quota: {requests.cpu: 32, requests.memory: 128Gi, pods: 200}
      request: {cpu: 250m, memory: 256Mi}
---
rule: quota-by-tier
description: A namespace gets the quota and the default requests of its tier.
watch: {kind: Namespace, labels: tier}
let:
  tier: values.tiers[object.metadata.labels.tier]
actions:
  - if: not tier
    deny: "the tier must be one of: {{ values.tiers | keys | join(', ') }}"
  # The defaults come first, since the quota refuses a Pod that has no requests.
  - apply:
      apiVersion: v1
      kind: LimitRange
      metadata: {name: tier}
      spec:
        limits:
          - {type: Container, defaultRequest: "{{ tier.request }}"}
  - apply:
      apiVersion: v1
      kind: ResourceQuota
      metadata: {name: tier}
      spec: {hard: "{{ tier.quota }}"}
