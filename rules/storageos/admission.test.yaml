setup:
  values: {mirrors: {enabled: false}, pools: {enabled: false}, pvcLabelSync: {enabled: false}}
  given:
    - use: class
    - {use: class, with: {name: foreign}, merge: {provisioner: other.example.com}}
---
scenario: a Pod with a StorageOS claim gets the scheduler, unless it opts out
covers: [O12, fault-7]
given:
  - use: claim
  - {use: claim, with: {name: foreign, class: foreign}}
  - {use: claim, with: {name: classless, class: absent}}
steps:
  - give:
      - {use: pod, with: {name: ours, claims: [absent, data]}}
      - {use: pod, with: {name: unsure}, merge: {metadata: {annotations: {storageos.com/scheduler: perhaps}}}}
      - {use: pod, with: {name: out}, merge: {metadata: {annotations: {storageos.com/scheduler: F}}}}
      - {use: pod, with: {name: foreign, claims: [foreign, classless]}}
  - expect:
      Pod/shop/ours: {spec: {schedulerName: storageos-scheduler}}
      Pod/shop/unsure: {spec: {schedulerName: storageos-scheduler}}
      Pod/shop/out: {spec: {schedulerName: {$not: storageos-scheduler}}}
      Pod/shop/foreign: {spec: {schedulerName: {$not: storageos-scheduler}}}
  - values: {schedulerName: ""}
  - give: {use: pod, with: {name: later}}
  - expect:
      Pod/shop/later: {spec: {schedulerName: {$not: storageos-scheduler}}}
---
scenario: a claim records its class, found by name, by annotation or as the default
covers: [O14, fault-7]
steps:
  - give:
      - {use: claim, merge: {metadata: {annotations: {storageos.com/storageclass: forged}}}}
      - use: claim
        with: {name: annotated, class: ""}
        merge: {metadata: {annotations: {volume.beta.kubernetes.io/storage-class: fast}}}
      - {use: claim, with: {name: no-default, class: ""}}
      - {use: claim, with: {name: foreign, class: foreign}}
  - change:
      StorageClass/fast: {metadata: {annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}
  - give: {use: claim, with: {name: defaulted, class: ""}}
  - expect:
      each: "['data', 'annotated', 'defaulted']"
      objects:
        PersistentVolumeClaim/shop/{{ item }}:
          metadata: {annotations: {storageos.com/storageclass: "{{ uid('StorageClass/fast') }}"}}
  - expect:
      PersistentVolumeClaim/shop/no-default: {metadata: {annotations: {storageos.com/storageclass: null}}}
      PersistentVolumeClaim/shop/foreign: {metadata: {annotations: {storageos.com/storageclass: null}}}
