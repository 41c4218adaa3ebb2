shared:
  let:
    # The size of each replica on a disk. Only these can allow a placement, since the Node's status follows later.
    booked:
      args: [disk]
      lookup:
        residents: {kind: Replica, fields: {spec.diskID: "{{ disk.uuid }}", spec.nodeID: "{{ disk.node }}"}}
      each: residents
      key: item.metadata.name
      value: item.spec.volumeSize | toint

    has_room:
      args: [disk, to_book, actual_size]
      let:
        maximum: disk.status.storageMaximum or 0
        free: (disk.status.storageAvailable or 0) - actual_size
        bookable: maximum - (disk.spec.storageReserved or 0)
      value: >-
        free * 100 > maximum * setting('storage-minimal-available-percentage')
        and to_book * 100 <= bookable * setting('storage-over-provisioning-percentage')
---
# This rule lists Replicas and changes them, so it places one at a time and no two can take the same space.
rule: longhorn-scheduler
description: L3. Places each replica of a Volume on a disk.
watch: {kind: Volume}
when: not deleting and object.spec.engineImage and (not is_new or replicas | length >= wanted_replicas)
lookup:
  image: {kind: EngineImage, name: "{{ engine_image_name(object.spec.engineImage) }}"}
  pv: {kind: PersistentVolume, name: "{{ object.status.kubernetesStatus.pvName }}"}
  used_nodes: {kind: LonghornNode, names: "{{ placed }}"}
let:
  placed: usable | map(attribute='spec.nodeID') | select | list
  unplaced: {each: usable, if: not item.spec.nodeID, first: true}
  used_zones: {each: used_nodes, if: item, value: item.status.zone or ''}
  allows:
    args: [choice, key]
    value: choice == 'enabled' or choice != 'disabled' and setting(key)
  # Crowding is 0 for an unused zone, 1 for an unused node in a used zone, and 2 for a used node.
  most_crowding:
    cases:
      - {if: "not allows(object.spec.replicaZoneSoftAntiAffinity, 'replica-zone-soft-anti-affinity')", value: 0}
      - {if: "not allows(object.spec.replicaSoftAntiAffinity, 'replica-soft-anti-affinity')", value: 1}
      - {value: 2}
  candidates:
    each: nodes
    as: node
    let:
      sharers: placed | select('eq', node.metadata.name) | list | length
      crowding: 2 if sharers else 1 if (node.status.zone or '') in used_zones else 0
    if: >-
      crowding <= most_crowding and node.spec.allowScheduling and not node.spec.evictionRequested
      and is_true(node.status.conditions, 'Ready') and is_true(node.status.conditions, 'Schedulable')
      and image.status.nodeDeploymentMap[node.metadata.name] and not object.spec.nodeSelector | difference(node.spec.tags)
    # The hash spreads volumes over equal nodes, the same way every time.
    value:
      node: "{{ node.metadata.name }}"
      rank: ["{{ crowding }}", "{{ sharers }}", "{{ (name ~ node.metadata.name) | sha256 }}"]
  fits:
    args: [disk, taken]
    value: has_room(disk, taken + object.spec.size | toint, object.status.actualSize or 0)
  best_disk_on:
    args: [node_name]
    let:
      suitable:
        each: disks_of(node_name)
        # The reported total goes first, so that a volume that fits nowhere does not count every replica there is.
        if: >-
          item.spec.allowScheduling and not item.spec.evictionRequested and is_true(item.status.conditions, 'Schedulable')
          and (item.spec.diskType or 'filesystem') == ('block' if object.spec.backendStoreDriver == 'v2' else 'filesystem')
          and not object.spec.diskSelector | difference(item.spec.tags)
          and fits(item, item.status.storageScheduled or 0) and fits(item, booked(item) | values | sum)
        value: {disk: "{{ item }}", spare: "{{ item.status.storageAvailable - (item.spec.storageReserved or 0) }}"}
    value: (suitable | sort(attribute='spare') | last).disk
  disk:
    each: candidates | sort(attribute='rank')
    first: true
    let: {found: best_disk_on(item.node)}
    if: found
    value: found
  makes_do: placed and object.status.state != 'attached' and setting('allow-volume-creation-with-degraded-availability')
actions:
  - target: unplaced
    if: disk
    edit:
      spec:
        nodeID: "{{ disk.node }}"
        diskID: "{{ disk.uuid }}"
        diskPath: "{{ disk.spec.path }}"
        dataDirectoryName: "{{ name }}-{{ target.metadata.uid | sha512 | trunc(8) }}"
  - if: not (unplaced and disk)
    actions:
      - edit:
          status:
            conditions: ["{{ verdict('scheduled', unplaced and not makes_do and 'ReplicaSchedulingFailure') }}"]
      - target: pv
        edit:
          metadata:
            annotations:
              longhorn.io/volume-scheduling-error: "{{ 'no disk can take another replica' if unplaced else none }}"
