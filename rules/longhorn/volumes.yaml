shared:
  let:
    is_new: not object.status.state or object.status.state == 'creating'

    # The first `count` names of this form that are not taken. A repeated attempt picks the same ones.
    free_names:
      args: [infix, taken, count]
      let:
        names: {each: range(taken | length + count), value: "name ~ infix ~ (name ~ '/' ~ item) | sha512 | trunc(8)"}
      value: (names | difference(taken))[:count]
    engine_names: engines | map(attribute='metadata.name') | list
    # The engine may still remember a replica that is gone.
    replica_names: replicas | map(attribute='metadata.name') | union(modes | keys)
---
rule: longhorn-volume
description: L3. Gives a Volume its defaults and its children, and removes them with it.
watch: {kind: Volume}
serial: false
lookup:
  snapshots: {kind: Snapshot, fields: {spec.volume: "{{ name }}"}}
  share_manager: {kind: ShareManager, name: "{{ name }}"}
  pv: {kind: PersistentVolume, name: "{{ object.status.kubernetesStatus.pvName }}"}
  claim:
    kind: PersistentVolumeClaim
    namespace: "{{ pv.spec.claimRef.namespace }}"
    name: "{{ pv.spec.claimRef.name }}"
    crossNamespace: true
let:
  job_labels: object.metadata.labels | pick_prefix('recurring-job.longhorn.io/', 'recurring-job-group.longhorn.io/')
actions:
  - edit:
      metadata:
        labels: {recurring-job-group.longhorn.io/default: "{{ 'enabled' if not job_labels }}"}
      spec:
        engineImage: "{{ object.spec.engineImage or setting('default-engine-image') }}"
        numberOfReplicas: "{{ object.spec.numberOfReplicas or setting('default-replica-count') }}"
  - if: not attachment
    owned: true
    create:
      apiVersion: longhorn.io/v1beta2
      kind: VolumeAttachment
      metadata: {name: "{{ name }}", labels: {longhornvolume: "{{ name }}"}}
      spec: {volume: "{{ name }}"}
  - if: not engines or object.spec.migrationNodeID and engines | length == 1
    owned: true
    create: longhorn/engine.yaml.j2
  - if: is_new and replicas | length < wanted_replicas
    let: {count: wanted_replicas - replicas | length}
    owned: true
    create: longhorn/replicas.yaml.j2
  - if: is_shared
    owned: true
    apply:
      apiVersion: longhorn.io/v1beta2
      kind: ShareManager
      metadata: {name: "{{ name }}"}
      spec: {image: "{{ setting('default-share-manager-image') }}"}
onDelete:
  - if: pv.spec.csi.volumeHandle == name
    actions:
      - {delete: claim, if: target.spec.volumeName == pv.metadata.name}
      - delete: pv
  - delete: share_manager
  - delete: attachment
  - delete: engines
  - delete: replicas
  - delete: snapshots
  - wait: not engines and not replicas
---
rule: longhorn-volume-state
description: L3. Starts and stops a Volume's replicas and engine, and reports its state and robustness.
watch: {kind: Volume}
when: engine and not deleting
serial: false
lookup:
  share_manager: {kind: ShareManager, name: "{{ name }}"}
let:
  node: object.spec.nodeID or ''
  has_data: replicas | selectattr('spec.healthyAt') | list | length > 0
  intact: replicas | rejectattr('spec.failedAt') | list
  # The replicas that an engine may start from. The others join later, and are rebuilt.
  trusted: {each: intact, if: item.spec.healthyAt or not has_data}
  faulted: not is_new and not trusted
  scheduled: object.status.conditions | condition('scheduled')

  # Whether it should be up on `node`. A move passes through `detached`.
  serving: >-
    node and not faulted and not is_new and object.status.state != 'detaching' and (engine.spec.nodeID or node) == node
    and (has_data or scheduled.status == 'True')
  engine_up: engine.spec.desireState == 'running' and engine.status.currentState == 'running'
  engine_stopped: engine.spec.desireState != 'running' and (engine.status.currentState or 'stopped') == 'stopped'
  members: {each: intact, if: "item.spec.nodeID and (item in trusted or not engine_stopped)"}
  addresses:
    each: members
    if: item.spec.desireState == 'running' and item.status.port
    key: item.metadata.name
    value: item.status.storageIP | join_hostport(item.status.port)
  engine_may_run: serving and members and (not engine_stopped or addresses | length == members | length)
  replicas_busy:
    each: replicas
    if: item.spec.desireState == 'running' or (item.status.currentState or 'stopped') != 'stopped'
  in_sync: {each: intact, if: "modes[item.metadata.name] == 'RW'"}
  standby: {each: engines, if: item.metadata.name != engine.metadata.name, first: true}

  state:
    cases:
      - {if: is_new and not scheduled, value: "'creating'"}
      - {if: serving, value: "'attached' if engine_up or object.status.state == 'attached' else 'attaching'"}
      - {if: engine_stopped and not replicas_busy, value: "'detached'"}
      - {value: "'detaching'"}
  robustness:
    cases:
      - {if: faulted, value: "'faulted'"}
      - {if: not engine_up or not modes, value: "'unknown'"}
      - {value: "'healthy' if in_sync | length >= wanted_replicas else 'degraded'"}
actions:
  - target: intact
    lookup:
      managers: {kind: InstanceManager, fields: {spec.nodeID: "{{ target.spec.nodeID }}", status.currentState: running}}
    let:
      mode: modes[target.metadata.name]
      cannot_start: is_down(target.spec.nodeID) or is_cordoned(target.spec.nodeID) and not managers
      lost: >-
        target.spec.desireState == 'running' and (
        target.status.currentState == 'error' or not mode and cannot_start
        or engine.spec.desireState == 'running' and engine.status.currentState == 'error')
    if: mode == 'ERR' or lost
    edit: {spec: {failedAt: "{{ now(fresh=true) }}"}}
  - target: in_sync
    if: not target.spec.healthyAt
    edit: {spec: {healthyAt: "{{ now(fresh=true) }}", rebuildRetryCount: 0}}

  - edit:
      status:
        state: "{{ state }}"
        robustness: "{{ robustness }}"
        lastDegradedAt: "{{ now(fresh=true) if robustness == 'degraded' and object.status.robustness != 'degraded' }}"
        currentNodeID: "{{ engine.spec.nodeID or '' if state in ['attached', 'detaching'] else '' }}"
        currentMigrationNodeID: "{{ standby.spec.nodeID if standby.status.currentState == 'running' else '' }}"
        currentImage: "{{ engine.spec.engineImage or '' }}"
        frontendDisabled: "{{ engine.spec.disableFrontend or false }}"
        shareState: "{{ share_manager.status.state or '' if is_shared }}"
        shareEndpoint: "{{ share_manager.status.endpoint or '' if is_shared }}"

  # Replicas start before the engine, and stop after it.
  - target: replicas
    let:
      runs: target in members and (serving or not engine_stopped and target.spec.desireState == 'running')
    edit:
      spec:
        desireState: "{{ 'running' if runs else 'stopped' }}"
        engineName: "{{ engine.metadata.name }}"
        engineImage: "{{ object.spec.engineImage or omit if state == 'detached' }}"
  - target: engine
    edit:
      spec:
        active: true
        desireState: "{{ 'running' if engine_may_run else 'stopped' }}"
        nodeID: "{{ node if engine_may_run else '' if engine_stopped }}"
        replicaAddressMap: "{{ only(addresses if engine_may_run else {}, engine.spec.replicaAddressMap) or omit }}"
        disableFrontend: "{{ object.spec.disableFrontend or false if engine_stopped }}"
        engineImage: "{{ object.spec.engineImage or omit if state == 'detached' }}"
  # Only now, when every failure that it lists has been stamped on its replica.
  - target: engine
    if: engine_stopped and modes
    edit: {status: {replicaModeMap: null}}

  - if: standby
    let:
      migrating: serving and object.spec.migrationNodeID and standby.spec.nodeID == object.spec.migrationNodeID
    actions:
      - if: migrating
        target: standby
        edit: {spec: {desireState: running, replicaAddressMap: "{{ only(addresses, standby.spec.replicaAddressMap) }}"}}
      - {if: not migrating, delete: standby}
