rule: farewell
watch: {kind: ConfigMap, labels: farewell}
actions:
  - apply: {apiVersion: v1, kind: Secret, metadata: {name: output}}
