rule: spread-replicas
description: A Deployment with no affinity of its own prefers to put its Pods on different nodes.
admit: {kind: Deployment, operations: [CREATE, UPDATE]}
let:
  app: object.spec.template.metadata.labels.app
when: app and not object.spec.template.spec.affinity
actions:
  - patch:
      spec:
        template:
          spec:
            affinity:
              podAntiAffinity:
                preferredDuringSchedulingIgnoredDuringExecution:
                  - weight: 1
                    podAffinityTerm:
                      topologyKey: kubernetes.io/hostname
                      labelSelector:
                        matchExpressions:
                          - {key: app, operator: In, values: ["{{ app }}"]}
