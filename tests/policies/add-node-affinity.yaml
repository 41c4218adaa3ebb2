rule: add-node-affinity
description: The last node selector term of every Deployment also requires a light zone.
admit: {kind: Deployment, operations: [CREATE, UPDATE]}
let:
  light_zone:
    value: {key: zone_weight, operator: Lt, values: ["400"]}
  affinity: object.spec.template.spec.affinity.nodeAffinity
  terms: affinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms or [{}]
  last_term: "terms[-1] | merge({'matchExpressions': terms[-1].matchExpressions | union([light_zone])})"
actions:
  - patch:
      spec:
        template:
          spec:
            affinity:
              nodeAffinity:
                requiredDuringSchedulingIgnoredDuringExecution:
                  $patch: replace
                  nodeSelectorTerms: "{{ terms[:-1] | concat([last_term]) }}"
