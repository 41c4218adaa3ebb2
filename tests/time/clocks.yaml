values:
  patience: 30s
---
shared:
  actions:
    flag:
      - patch: {metadata: {labels: {flag: up}}}
---
rule: elapsed
watch: {kind: ConfigMap, labels: elapsed}
when: elapsed(object.data.since, '5m')
actions: flag
---
rule: held
watch: {kind: ConfigMap, labels: held}
when: held(object.data.a == 'up', values.patience)
actions: flag
---
rule: either
watch: {kind: ConfigMap, labels: either}
when: held(object.data.a == 'up', '30s') or held(object.data.b == 'up', '30s')
actions: flag
---
rule: both
watch: {kind: ConfigMap, labels: both}
when: held(object.data.a == 'up', '30s') and held(object.data.b == 'up', '1m')
actions: flag
---
rule: keyed
watch: {kind: ConfigMap, labels: keyed}
actions:
  - each: object.data
    if: held(item.value == 'up', '30s', item.key)
    patch: {metadata: {labels: {"{{ item.key }}": up}}}
---
rule: gated
watch: {kind: ConfigMap, labels: gated}
lookup:
  database: {kind: Deployment, name: database}
actions:
  - wait: healthy(database)
  - actions: flag
