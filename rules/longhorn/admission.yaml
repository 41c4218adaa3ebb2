rule: longhorn-guard-settings
description: L7. Settings that restart the managers can change only while every volume is detached.
enabled: values.admission
admit:
  kind: Setting
  names: [taint-toleration, system-managed-components-node-selector, priority-class, storage-network, v2-data-engine]
  operations: [CREATE, UPDATE]
let:
  default: values.settings[name] | string
when: (object.value or default) != (old.value or default) and any_volume_in_use
actions:
  - deny: "{{ name }} can change only while every volume is detached"
---
rule: longhorn-ticket-generation
description: L22. Counts the changes to a ticket, so that its author can tell which version an answer is for.
enabled: values.admission
admit: {kind: LonghornAttachment, operations: [UPDATE]}
actions:
  - each: object.spec.attachmentTickets
    let:
      before: old.spec.attachmentTickets[item.key]
    if: >-
      before and item.value.type in ['csi-attacher', 'longhorn-api']
      and item.value | omit('generation') != before | omit('generation')
    edit: {spec: {attachmentTickets: {"{{ item.key }}": {generation: "{{ (before.generation or 0) + 1 }}"}}}}
