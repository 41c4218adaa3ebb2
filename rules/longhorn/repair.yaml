rule: longhorn-replenish
description: L3. Brings an attached Volume back to its number of replicas, one at a time, and then drops the rest.
watch: {kind: Volume}
when: object.status.state == 'attached' and not deleting and not object.spec.migrationNodeID and modes
serial: false
let:
  in_sync: {each: usable, if: "modes[item.metadata.name] == 'RW'"}
  is_short: in_sync | length == usable | length and usable | length < wanted_replicas
  worth_a_retry:
    each: replicas
    if: item.spec.failedAt and (item.spec.rebuildRetryCount or 0) < 5 and not item.status.evictionRequested
  reusable:
    each: worth_a_retry
    first: true
    if: >-
      item.status.currentState == 'stopped' and item.metadata.name not in modes
      and has_ready_disk(item.spec.nodeID, item.spec.diskID)
      and not usable | find({'spec.nodeID': item.spec.nodeID})
  awaited:
    each: worth_a_retry
    if: not elapsed(item.spec.failedAt, setting('replica-replenishment-wait-interval'))
actions:
  - if: is_short and reusable
    target: reusable
    edit: {spec: {failedAt: "", healthyAt: "", rebuildRetryCount: "{{ (target.spec.rebuildRetryCount or 0) + 1 }}"}}
  - if: is_short and not reusable and not awaited
    let: {count: 1}
    owned: true
    create: longhorn/replicas.yaml.j2
  - if: in_sync | length >= wanted_replicas and (target not in usable or not target.spec.nodeID)
    delete: replicas
---
rule: longhorn-salvage
description: L3. Revives the replicas of a faulted Volume that were the last to fail.
watch: {kind: Volume}
when: >-
  object.status.robustness == 'faulted' and object.status.state == 'detached' and setting('auto-salvage')
  and not modes and once_healthy and once_healthy | map(attribute='spec.failedAt') | all
serial: false
let:
  once_healthy: {each: replicas, if: item.spec.healthyAt}
  last_failure: once_healthy | map(attribute='spec.failedAt') | map('timestamp') | max
  salvageable:
    each: once_healthy
    if: last_failure - item.spec.failedAt | timestamp <= 60 and has_ready_disk(item.spec.nodeID, item.spec.diskID)
actions:
  - if: salvageable and object.status.remountRequestedAt | timestamp(0) < last_failure
    edit: {status: {remountRequestedAt: "{{ now(fresh=true) }}"}}
  - target: salvageable
    edit: {spec: {failedAt: ""}}
