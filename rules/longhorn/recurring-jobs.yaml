rule: longhorn-recurring-job
description: L16. Keeps a CronJob for each RecurringJob, and takes its labels off volumes and claims when it goes.
watch: {kind: RecurringJob}
lookup:
  jobs: {kind: RecurringJob}
let:
  groups_in_use:
    each: jobs
    if: not item.metadata.deletionTimestamp
    value: item.spec.groups or []
  # The default group is what a volume without labels would be given again.
  group_labels:
    each: object.spec.groups | difference(groups_in_use | flatten | concat(['default']))
    value: "'recurring-job-group.longhorn.io/' ~ item"
  labels: group_labels | concat(['recurring-job.longhorn.io/' ~ name])
  removals: {each: labels, key: item, value: none}
actions:
  - {apply: longhorn/recurring-job.yaml.j2, owned: true}
onDelete:
  - each: volumes
    lookup:
      claim:
        kind: PersistentVolumeClaim
        namespace: "{{ item.status.kubernetesStatus.namespace }}"
        name: "{{ item.status.kubernetesStatus.pvcName }}"
        crossNamespace: true
    actions:
      - {target: claim, edit: {metadata: {labels: "{{ removals }}"}}}
      - {target: item, edit: {metadata: {labels: "{{ removals }}"}}}
