rule: add-env-vars-from-cm
description: Every container reads its namespace's variables from a ConfigMap.
admit: {kind: Pod}
actions:
  - each: "['initContainers', 'containers']"
    as: group
    actions:
      - each: object.spec[group]
        patch:
          spec:
            "{{ group }}":
              - name: "{{ item.name }}"
                envFrom:
                  - configMapRef: {name: nsenvvars}
