shared:
  let:
    role: values.role.key
    name: "'dependency-watchdog-' ~ role"
    section: "'services' if role == 'endpoint' else 'probes'"
    config: "{'namespace': values.namespace or '', section: values[section] or none} | toyaml"
    config_name: name ~ '-config-' ~ (config | sha256 | sha256 | trunc(8))
    objects: watchdog/original.yaml.j2
---
rule: watchdog-original-{{ values.role.key }}
description: Runs the original dependency-watchdog in one role.
each: values.original | pick('endpoint', 'probe') | compact
as: role
enabled: values.original.delivery == 'direct'
when: values.role.value == 'present'
actions:
  - apply: watchdog/original.yaml.j2
---
rule: watchdog-original-{{ values.role.key }}
description: Has Gardener's resource manager run the original dependency-watchdog in one role.
each: values.original | pick('endpoint', 'probe') | compact
as: role
enabled: values.original.delivery == 'managedResource'
let:
  files:
    each: objects
    value:
      - "{{ item.kind | lower }}__{{ item.metadata.namespace | default('') }}__{{ item.metadata.name | replace(':', '_') }}.yaml"
      - "{{ item | toyaml }}"
when: values.role.value == 'present'
actions:
  - apply:
      - apiVersion: v1
        kind: Secret
        metadata: {name: "managedresource-{{ name }}", namespace: "{{ values.original.namespace }}"}
        type: Opaque
        stringData: "{{ files | todict }}"
      - apiVersion: resources.gardener.cloud/v1alpha1
        kind: ManagedResource
        metadata: {name: "{{ name }}", namespace: "{{ values.original.namespace }}"}
        spec:
          class: seed
          keepObjects: false
          secretRefs: [{name: "managedresource-{{ name }}"}]
---
# A rule of its own, because a rule that waits prunes nothing.
rule: watchdog-original-{{ values.role.key }}-health
description: Waits while the original is not healthy, and fails after two minutes of that.
each: values.original | pick('endpoint', 'probe') | compact
as: role
enabled: values.role.value == 'present'
lookup:
  deployed:
    apiVersion: "{{ 'apps/v1' if values.original.delivery == 'direct' else 'resources.gardener.cloud/v1alpha1' }}"
    kind: "{{ 'Deployment' if values.original.delivery == 'direct' else 'ManagedResource' }}"
    namespace: "{{ values.original.namespace }}"
    name: dependency-watchdog-{{ values.role.key }}
let:
  status_of: {each: deployed.status.conditions, key: item.type, value: item.status}
  is_healthy:
    cases:
      - {if: not deployed.status.observedGeneration >= deployed.metadata.generation, value: false}
      - {if: deployed.kind == 'ManagedResource', value: "healthy(deployed, 'ResourcesApplied', 'ResourcesHealthy')"}
      # Unlike `healthy`, Gardener does not wait for a rollout to end.
      - value: status_of.Available == 'True' and status_of.Progressing != 'False' and status_of.ReplicaFailure != 'True'
actions:
  - if: held(not is_healthy, '2m')
    deny: "{{ name }} has not been healthy for two minutes"
  - wait: is_healthy
    message: "{{ name }} is not healthy yet"
