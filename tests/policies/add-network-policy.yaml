rule: add-network-policy
description: Every namespace starts with all traffic denied.
watch: {kind: Namespace}
actions:
  - apply:
      apiVersion: networking.k8s.io/v1
      kind: NetworkPolicy
      metadata: {name: default-deny}
      spec:
        podSelector: {}
        policyTypes: [Ingress, Egress]
