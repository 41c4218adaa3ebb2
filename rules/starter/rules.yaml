# Override these with --set or --values.
values:
  contact: platform@example.com
---
rule: team-info
description: Every namespace with a `team` label gets a ConfigMap that says whose it is.
watch: {kind: Namespace, labels: team}
actions:
  - apply:
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: team-info}
      data:
        team: "{{ object.metadata.labels.team }}"
        contact: "{{ values.contact }}"
