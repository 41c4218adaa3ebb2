rule: add-volume-deployment
description: A Deployment that asks for it gets a volume in memory, mounted in its first container.
admit: {kind: Deployment, operations: [CREATE, UPDATE]}
when: object.spec.template.metadata.annotations['vault.k8s.corp.net/inject'] == 'enabled'
actions:
  - patch:
      spec:
        template:
          spec:
            volumes:
              - {name: vault-secret, emptyDir: {medium: Memory}}
            containers:
              - name: "{{ object.spec.template.spec.containers[0].name }}"
                volumeMounts:
                  - {name: vault-secret, mountPath: /secret}
