fixture: class
args: {name: fast, parameters: {}}
objects:
  - kind: StorageClass
    metadata: {name: "{{ name }}"}
    provisioner: csi.storageos.com
    parameters: "{{ parameters }}"
---
fixture: claim
args: {name: data, labels: {}, class: fast}
objects:
  - kind: PersistentVolumeClaim
    metadata:
      name: "{{ name }}"
      namespace: shop
      labels: "{{ labels }}"
      annotations: {volume.beta.kubernetes.io/storage-provisioner: csi.storageos.com}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: 5Gi}}
      storageClassName: "{{ class or omit }}"
      volumeName: pv-{{ name }}
---
fixture: pod
args: {name: db, claims: [data], node: a, fenced: "true"}
objects:
  - kind: Pod
    metadata:
      name: "{{ name }}"
      namespace: shop
      labels: {storageos.com/fenced: "{{ fenced }}"}
    spec:
      nodeName: "{{ node }}"
      containers: [{name: app, image: app}]
      volumes:
        - {name: first, persistentVolumeClaim: {claimName: "{{ claims[0] }}"}}
        - "{{ {'name': 'second', 'persistentVolumeClaim': {'claimName': claims[1]}} if claims[1] }}"
---
fixture: pv
args: {name: pv-data, driver: csi.storageos.com, class: fast}
objects:
  - kind: PersistentVolume
    metadata: {name: "{{ name }}"}
    spec:
      storageClassName: "{{ class }}"
      accessModes: [ReadWriteOnce]
      capacity: {storage: 5Gi}
      csi: {driver: "{{ driver }}", volumeHandle: v1}
---
fixture: node
args: {name: a, labels: {}}
objects:
  - apiVersion: v1
    kind: Node
    metadata:
      name: "{{ name }}"
      labels: "{{ labels }}"
      annotations: {csi.volume.kubernetes.io/nodeid: '{"csi.storageos.com": "n1"}'}
---
# The API's one node, `a`.
fixture: api-node
args: {health: online, labels: {}, version: "1"}
steps:
  - collection:
      kind: StorageOSNode
      items: [{id: n1, name: a, health: "{{ health }}", labels: "{{ labels }}", version: "{{ version }}"}]
---
# The API's one volume, that of the claim `data`.
fixture: api-volume
args: {health: online, labels: {}, version: "1", nfs: null}
steps:
  - collection:
      kind: StorageOSVolume
      parent: shop
      items:
        - id: v1
          name: pv-data
          namespaceID: s1
          description: kept
          master: {health: "{{ health }}"}
          labels: "{{ labels }}"
          nfs: "{{ nfs }}"
          version: "{{ version }}"
