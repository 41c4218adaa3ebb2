values:
  capabilities: [SETFCAP, SETUID]
---
rule: add-capabilities
description: Every container gains the capabilities that it does not drop by name.
admit: {kind: Pod}
actions:
  - each: object.spec.containers
    as: container
    let:
      own: container.securityContext.capabilities
      added: values.capabilities | difference(own.drop)
    if: added
    patch:
      spec:
        containers:
          - name: "{{ container.name }}"
            securityContext:
              capabilities: {add: "{{ own.add | union(added) }}"}
