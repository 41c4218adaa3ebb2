shared:
  let:
    template:
      value:
        metadata:
          annotations: {karpenter.sh/do-not-evict: "true"}
---
rule: keep-job-pods
admit: {kind: Job}
actions:
  - patch:
      spec: {template: "{{ template }}"}
---
rule: keep-cronjob-pods
admit: {kind: CronJob, operations: [CREATE, UPDATE]}
actions:
  - patch:
      spec:
        jobTemplate:
          spec: {template: "{{ template }}"}
