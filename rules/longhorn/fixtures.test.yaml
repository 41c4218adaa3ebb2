fixture: node
args: {name: a, zone: one}
objects:
  Node/{{ name }}:
    metadata: {labels: {topology.kubernetes.io/zone: "{{ zone }}", topology.kubernetes.io/region: north}}
    status: {allocatable: {cpu: "4"}, conditions: [{type: Ready, status: "True"}]}
  Node.longhorn.io/{{ name }}:
    spec: {allowScheduling: true, disks: {disk: {path: /data, allowScheduling: true}}}
---
fixture: one-node
objects: [../../deploy/crds/longhorn.yaml, {use: node}]
---
fixture: three-zones
objects:
  - use: one-node
  - {use: node, with: {name: b, zone: two}}
  - {use: node, with: {name: c, zone: three}}
---
fixture: volume
args: {name: data, size: 1Gi, replicas: 3, more: {}}
objects:
  Volume.longhorn.io/{{ name }}:
    spec: "{{ {'size': size | quantity | string, 'numberOfReplicas': replicas} | merge(more) }}"
---
fixture: claim
args: {name: data}
objects:
  PersistentVolume/pv-{{ name }}:
    spec:
      capacity: {storage: 1Gi}
      accessModes: [ReadWriteOnce]
      mountOptions: [noatime]
      csi: {driver: driver.longhorn.io, volumeHandle: "{{ name }}", fsType: xfs}
      claimRef: {namespace: shop, name: "{{ name }}"}
    status: {phase: Bound}
  PersistentVolumeClaim/shop/{{ name }}:
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, volumeName: "pv-{{ name }}"}
---
fixture: workload
args: {name: db-0, owner: StatefulSet, node: a}
objects:
  Pod/shop/{{ name }}:
    metadata:
      ownerReferences: [{apiVersion: apps/v1, kind: "{{ owner }}", name: db, uid: "{{ uid('Node/a') }}", controller: true}]
    spec:
      nodeName: "{{ node }}"
      containers: [{name: db, image: db}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
    status: {phase: Running, startTime: "{{ now() }}"}
---
fixture: set
args: {name: "", value: ""}
steps:
  - give:
      Setting/{{ name }}: {value: "{{ value | string }}"}
---
fixture: ticket
args: {volume: data, id: csi, type: csi-attacher, node: a, mode: "false"}
steps:
  - change:
      VolumeAttachment.longhorn.io/{{ volume }}:
        spec:
          attachmentTickets:
            "{{ id }}": {id: "{{ id }}", type: "{{ type }}", nodeID: "{{ node }}", parameters: {disableFrontend: "{{ mode }}"}}
---
fixture: withdraw
args: {volume: data, id: csi}
steps:
  - change:
      VolumeAttachment.longhorn.io/{{ volume }}: {spec: {attachmentTickets: {"{{ id }}": null}}}
---
fixture: power
args: {node: a, up: true}
steps:
  - change:
      Node/{{ node }}: {status: {conditions: [{type: Ready, status: "{{ 'True' if up else 'Unknown' }}"}]}}
---
fixture: silent-after-restart
steps:
  - restart
  - writes: 0
