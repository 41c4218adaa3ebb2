values:
  kinds: [Pod, Job, Deployment, Service, ConfigMap]
---
rule: expire-by-ttl
description: An object is deleted once it is as old as its label says.
watch: {kinds: "{{ values.kinds }}", labels: kuberule.dev/ttl}
when: elapsed(object.metadata.creationTimestamp, object.metadata.labels['kuberule.dev/ttl'])
actions:
  - delete: object
