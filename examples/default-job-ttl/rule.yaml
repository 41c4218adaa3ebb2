values:
  ttl: 7d
---
rule: default-job-ttl
description: In team namespaces, a Job that nothing else cleans up gets a time to live.
watch: {kind: Job}
lookup:
  team: {kind: Namespace, name: "{{ object.metadata.namespace }}", labels: team}
when: team and object.spec.ttlSecondsAfterFinished is undefined and not object.metadata.ownerReferences
actions:
  - patch:
      spec: {ttlSecondsAfterFinished: "{{ values.ttl | duration }}"}
