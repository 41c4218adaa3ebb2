rule: kasten-minimum-retention
description: Hourly backup policies all keep the same number of backups.
admit:
  apiVersion: config.kio.kasten.io/v1alpha1
  kind: Policy
  fields: {spec.frequency: "@hourly"}
  operations: [CREATE, UPDATE]
actions:
  - patch:
      spec:
        retention: {$patch: replace, hourly: 24, daily: 30, weekly: 4, monthly: 3}
