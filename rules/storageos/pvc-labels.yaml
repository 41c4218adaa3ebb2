rule: storageos-pvc-labels
description: A claim's labels, over its class's parameters, are applied to its volume.
enabled: values.pvcLabelSync.enabled
watch: {kind: PersistentVolumeClaim}
lookup:
  volume: {kind: StorageOSVolume, name: "{{ object.spec.volumeName }}"}
let:
  class: class_of(object)
  # A class that was deleted and made again may have other parameters, which must not reach old volumes.
  recorded_class: object.metadata.annotations['storageos.com/storageclass']
  is_original_class:
    cases:
      - {if: recorded_class, value: recorded_class == class.metadata.uid}
      - value: class.metadata.creationTimestamp | time_diff(object.metadata.creationTimestamp) <= 0
  wanted: class.parameters | pick_prefix('storageos.com/') | merge(object.metadata.labels)
  replicas: wanted['storageos.com/replicas'] | default(0) | string
  mode: wanted['storageos.com/failure-mode'] | default('hard')
  counts: "['0', '1', '2', '3', '4', '5']"
  modes: "['hard', 'soft', 'alwayson']"
  labels: synced_labels(wanted, volume.metadata.labels)
when: provisioner_of(object) == values.driver and class and is_original_class
actions:
  - if: not recorded_class
    edit:
      metadata: {annotations: {storageos.com/storageclass: "{{ class.metadata.uid }}"}}
  - if: replicas not in counts
    event: {type: Warning, reason: InvalidLabel, message: storageos.com/replicas must be 0 to 5}
  - if: mode not in modes + counts
    event: {type: Warning, reason: InvalidLabel, message: "storageos.com/failure-mode must be hard, soft, alwayson or 0 to 5"}
  - if: volume
    actions:
      - if: replicas in counts and replicas != volume.labels['storageos.com/replicas'] | default('0')
        call:
          endpoint: storageos
          put: /namespaces/{{ volume.namespaceID }}/volumes/{{ volume.id }}/replicas
          body: {replicas: "{{ replicas | toint }}", version: "{{ volume.version }}"}
          fresh: volume
          onError: continue
      - if: mode in modes + counts and mode != volume.labels['storageos.com/failure-mode'] | default('hard')
        call:
          endpoint: storageos
          put: /namespaces/{{ volume.namespaceID }}/volumes/{{ volume.id }}/failure-mode
          body:
            mode: "{{ mode if mode in modes }}"
            failureThreshold: "{{ mode | toint if mode in counts }}"
            version: "{{ volume.version }}"
          fresh: volume
          onError: continue
      - if: labels != volume.metadata.labels
        call:
          endpoint: storageos
          put: /namespaces/{{ volume.namespaceID }}/volumes/{{ volume.id }}
          body:
            labels: "{{ labels }}"
            description: "{{ volume.description | default('') }}"
            version: "{{ volume.version }}"
          fresh: volume
