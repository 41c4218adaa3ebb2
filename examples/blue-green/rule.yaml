rule: blue-green
description: A Service switches to the Deployment that its label names, once that is healthy.
watch: {kind: Service, labels: blue-green}
let:
  name: object.metadata.labels['blue-green']
lookup:
  wanted: {kind: Deployment, name: "{{ name }}"}
when: not wanted or object.spec.selector != wanted.spec.selector.matchLabels
actions:
  - wait: healthy(wanted) and wanted.status.availableReplicas > 0
    message: "the Deployment {{ name }} is not ready for traffic"
  - edit:
      - {op: add, path: /spec/selector, value: "{{ wanted.spec.selector.matchLabels }}"}
  - event: {reason: Switched, message: "Traffic now goes to {{ name }}"}
