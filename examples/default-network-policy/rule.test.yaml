setup:
  given:
    Namespace/shop: {metadata: {labels: {team: sales}}}
    Namespace/scratch: {}
---
fixture: allows
args: {namespaces: []}
steps:
  - expect:
      NetworkPolicy/shop/default-ingress:
        spec:
          policyTypes: [Ingress]
          ingress:
            - from: [{namespaceSelector: {matchExpressions: [{values: "{{ namespaces }}"}]}}]
---
scenario: a team namespace admits itself and the trusted namespaces
steps:
  - {use: allows, with: {namespaces: [shop, ingress-nginx, monitoring]}}
  - absent: NetworkPolicy/scratch/default-ingress
  - values: {trustedNamespaces: []}
  - {use: allows, with: {namespaces: [shop]}}
---
scenario: an edit that opens the policy is reverted
steps:
  - change: {NetworkPolicy/shop/default-ingress: {spec: {ingress: [{}]}}}
  - {use: allows, with: {namespaces: [shop, ingress-nginx, monitoring]}}
  - change: {NetworkPolicy/shop/default-ingress: {spec: {podSelector: {matchLabels: {app: none}}}}}
  - expect: {NetworkPolicy/shop/default-ingress: {spec: {podSelector: {matchLabels: null}}}}
---
scenario: a namespace can opt out
steps:
  - change: {Namespace/shop: {metadata: {labels: {network-policy: custom}}}}
  - absent: NetworkPolicy/shop/default-ingress
