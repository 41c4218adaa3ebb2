setup:
  given:
    Deployment/shop/web:
      spec:
        replicas: 3
        selector: {matchLabels: {app: web}}
        template:
          metadata: {labels: {app: web, tier: front}}
          spec: {containers: [{name: app, image: "web:1"}]}
---
scenario: there is a budget while there are several replicas
steps:
  - expect:
      PodDisruptionBudget/shop/web-default:
        metadata: {ownerReferences: [{kind: Deployment, name: web}]}
        spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}
  - restart
  - writes: 0
  - change: {Deployment/shop/web: {spec: {replicas: 1}}}
  - absent: PodDisruptionBudget/shop/web-default
---
scenario: it makes way for a budget that covers the Pods, and only for that
steps:
  - give:
      PodDisruptionBudget/shop/theirs: {spec: {minAvailable: 2, selector: {matchLabels: {app: db}}}}
      PodDisruptionBudget/other/all: {spec: {minAvailable: 2, selector: {}}}
  - expect: {PodDisruptionBudget/shop/web-default: {}}
  - change:
      PodDisruptionBudget/shop/theirs: {spec: {selector: {matchLabels: {app: null, tier: front}}}}
  - absent: PodDisruptionBudget/shop/web-default
  - delete: PodDisruptionBudget/shop/theirs
  - expect: {PodDisruptionBudget/shop/web-default: {}}
