values:
  trustedNamespaces: [ingress-nginx, monitoring]
---
rule: default-network-policy
description: A team's Pods accept traffic only from their own namespace and from trusted ones.
watch: {kind: Namespace, labels: "team,network-policy!=custom"}
actions:
  - apply:
      apiVersion: networking.k8s.io/v1
      kind: NetworkPolicy
      metadata: {name: default-ingress}
      spec:
        podSelector: {}
        policyTypes: [Ingress]
        ingress:
          - from:
              - namespaceSelector:
                  matchExpressions:
                    - key: kubernetes.io/metadata.name
                      operator: In
                      values: "{{ [object.metadata.name] | union(values.trustedNamespaces) }}"
