setup:
  given:
    Namespace/shop: {metadata: {labels: {tier: small}}}
---
scenario: the quota and the defaults follow the tier, and go with it
steps:
  - expect:
      ResourceQuota/shop/tier: {spec: {hard: {requests.cpu: "2", requests.memory: 4Gi, pods: "20"}}}
      LimitRange/shop/tier: {spec: {limits: [{type: Container, defaultRequest: {cpu: 50m, memory: 64Mi}}]}}
  - change: {Namespace/shop: {metadata: {labels: {tier: large}}}}
  - expect:
      ResourceQuota/shop/tier: {spec: {hard: {requests.cpu: "32"}}}
      LimitRange/shop/tier: {spec: {limits: [{defaultRequest: {cpu: 250m}}]}}
  - restart
  - writes: 0
  - change: {Namespace/shop: {metadata: {labels: {tier: null}}}}
  - absent: [ResourceQuota/shop/tier, LimitRange/shop/tier]
---
scenario: a misspelt tier is reported, and does not lift the quota
steps:
  - change: {Namespace/shop: {metadata: {labels: {tier: lrage}}}}
  - failing: {object: Namespace/shop, message: "one of: large, small"}
  - expect: {ResourceQuota/shop/tier: {spec: {hard: {pods: "20"}}}}
