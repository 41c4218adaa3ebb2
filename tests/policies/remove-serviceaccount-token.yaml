rule: remove-serviceaccount-token
description: Only Pods with the label keep the token that Kubernetes mounts.
admit: {kind: Pod, labels: "!corp.org/can-use-serviceaccount"}
let:
  tokens:
    each: object.spec.volumes
    if: item.projected is defined and item.name.startswith('kube-api-access-')
    value: item.name
when: tokens
actions:
  - each: tokens
    patch:
      spec:
        volumes:
          - {name: "{{ item }}", $patch: delete}
  - each: object.spec.containers
    as: container
    actions:
      - each: container.volumeMounts | where(name=tokens[0])
        patch:
          spec:
            containers:
              - name: "{{ container.name }}"
                volumeMounts:
                  - {mountPath: "{{ item.mountPath }}", $patch: delete}
