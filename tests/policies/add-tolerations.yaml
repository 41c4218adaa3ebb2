rule: add-tolerations
description: Pods tolerate service nodes, unless they say something else about that taint.
admit: {kind: Pod}
when: not object.spec.tolerations | find(key='org.com/role')
actions:
  - patch:
      spec:
        tolerations:
          - {key: org.com/role, operator: Equal, value: service, effect: NoSchedule}
