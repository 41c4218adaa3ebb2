# A rule of clocks.yaml, in another place.
rule: held
watch: {kind: ConfigMap, labels: held}
when: held(object.data.a == 'up', values.patience)
actions:
  - patch: {metadata: {labels: {flag: up}}}
