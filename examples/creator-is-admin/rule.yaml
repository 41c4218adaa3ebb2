values:
  annotation: example.com/creator
---
shared:
  let:
    creator: object.metadata.annotations[values.annotation]
---
rule: record-creator
description: A new namespace says who created it, whatever it claims.
admit: {kind: Namespace, failurePolicy: Fail}
actions:
  - patch:
      metadata:
        annotations:
          "{{ values.annotation }}": "{{ request.userInfo.username }}"
---
rule: protect-creator
description: The record can be removed, which ends the binding, but never made to name someone else.
admit: {kind: Namespace, operations: [UPDATE]}
when: creator and creator != old.metadata.annotations[values.annotation]
actions:
  - deny: "{{ values.annotation }} is set only when a namespace is created"
---
rule: bind-creator
description: Whoever created a namespace administers it.
watch: {kind: Namespace}
when: creator
actions:
  - apply:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: RoleBinding
      metadata: {name: creator}
      roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
      subjects:
        - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "{{ creator }}"}
