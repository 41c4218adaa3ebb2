values:
  registry: registry.example.com
  secret: registry
---
rule: add-pull-secret
description: A Pod with an image from the private registry gets its pull secret.
admit: {kind: Pod}
when: object.spec.containers | selectattr('image', 'startingwith', values.registry ~ '/') | any
actions:
  - patch:
      spec:
        imagePullSecrets:
          - name: "{{ values.secret }}"
