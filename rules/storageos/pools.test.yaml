setup:
  given:
    - ../../deploy/crds/storageos.yaml
    - Pool/shop/fast:
        spec:
          nodeDriveMap: {a: [/d1]}
          parameters: {storageos.com/replicas: "1"}
          allowVolumeExpansion: true
          reclaimPolicy: Retain
---
fixture: api-pool
steps:
  - collection:
      kind: StorageOSPool
      items: [{id: p1, name: shop.fast, nodeToDriveMapping: {a: [/d1]}, version: "1"}]
---
scenario: a Pool makes an API pool and then a class, and only grows
covers: [O16]
steps:
  - collection: {kind: StorageOSPool, items: []}
  - calls: [{post: /pools, body: {name: shop.fast, nodeToDriveMapping: {a: [/d1]}}}]
  - absent: StorageClass/storageos-shop-fast
  - use: api-pool
  - expect:
      Pool/shop/fast: {status: {conditions: [{type: Ready, status: "True"}]}}
      StorageClass/storageos-shop-fast:
        provisioner: csi.storageos.com
        parameters: {storageos.com/replicas: "1", storageos.com/pool: shop.fast}
        allowVolumeExpansion: true
        reclaimPolicy: Retain
  - change:
      Pool/shop/fast: {spec: {nodeDriveMap: {b: [/d1]}}}
  - calls: [{put: /pools/p1, body: {nodeToDriveMapping: {a: [/d1], b: [/d1]}, version: "1"}}]
  - change:
      Pool/shop/fast: {spec: {nodeDriveMap: {a: null}}}
  - failing: {rule: storageos-pool, message: missing for a}
  - calls: []
---
scenario: deletion waits for the volumes and for the API
covers: [O16]
given: {use: pv, with: {class: storageos-shop-fast}}
steps:
  - use: api-pool
  - delete: Pool/shop/fast
  - waiting: {rule: storageos-pool, message: 1 PersistentVolumes}
  - calls: []
  - change: {PersistentVolume/pv-data: {metadata: {finalizers: null}}}
  - delete: PersistentVolume/pv-data
  - calls: [{delete: /pools/p1, query: {version: "1"}}]
  - expect: {Pool/shop/fast: {}, StorageClass/storageos-shop-fast: {}}
  - collection: {kind: StorageOSPool, items: []}
  - absent: [Pool/shop/fast, StorageClass/storageos-shop-fast]
