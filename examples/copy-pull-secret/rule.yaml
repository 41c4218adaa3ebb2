rule: copy-pull-secret
description: Every team namespace gets the registry credentials.
watch: {kind: Namespace, labels: team}
lookup:
  source: {kind: Secret, namespace: platform, name: registry}
when: source and object.metadata.name != source.metadata.namespace
actions:
  - apply:
      apiVersion: v1
      kind: Secret
      metadata: {name: registry}
      type: "{{ source.type }}"
      data: "{{ source.data }}"
