rule: add-labels
admit:
  kinds: [Pod, Service, ConfigMap, Secret]
  operations: [CREATE, UPDATE]
actions:
  - patch:
      metadata:
        labels: {foo: bar}
