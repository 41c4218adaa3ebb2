setup:
  given:
    - Node/a: {status: {conditions: [{type: Ready, status: "True"}]}}
      PersistentVolume/disk:
        spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: csi.example.com, volumeHandle: disk}}
      PersistentVolumeClaim/data:
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, volumeName: disk}
      VolumeAttachment.storage.k8s.io/disk-on-a:
        metadata: {finalizers: [example.com/attacher]}
        spec: {attacher: csi.example.com, nodeName: a, source: {persistentVolumeName: disk}}
      Pod/db-0:
        metadata:
          ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: db, controller: true}]
        spec:
          nodeName: a
          containers: [{name: db, image: db}]
          volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
---
scenario: the attachment goes once the node has been down long enough, and then the Pod
steps:
  - delete: Pod/db-0
  - advance: 1h
  - change: {Node/a: {status: {conditions: [{type: Ready, status: Unknown, lastTransitionTime: "{{ now() }}"}]}}}
  - advance: 4m
  - writes: 0
  - advance: 1m
  - expect:
      VolumeAttachment.storage.k8s.io/disk-on-a: {metadata: {deletionTimestamp: {$not: null}}}
      Pod/db-0: {}
  - change: {VolumeAttachment.storage.k8s.io/disk-on-a: {metadata: {finalizers: null}}}
  - absent: Pod/db-0
---
scenario: another driver's volumes are left alone
values: {drivers: [other.example.com]}
steps:
  - delete: [Node/a, Pod/db-0]
  - advance: 1h
  - expect:
      VolumeAttachment.storage.k8s.io/disk-on-a: {metadata: {deletionTimestamp: null}}
      Pod/db-0: {}
