rule: apply-pss-restricted-profile
description: Every Pod runs with a restricted security context.
admit: {kind: Pod}
actions:
  - patch:
      spec:
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 3000
          fsGroup: 2000
          seccompProfile: {type: RuntimeDefault}
  - each: object.spec.containers
    patch:
      spec:
        containers:
          - name: "{{ item.name }}"
            securityContext:
              privileged: false
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
