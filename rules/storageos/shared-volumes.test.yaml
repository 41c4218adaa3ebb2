setup:
  values: {mirrors: {enabled: false}, pools: {enabled: false}}
---
fixture: served
args: {at: null, mount: ""}
steps:
  - use: api-volume
    with:
      nfs: {serviceEndpoint: "{{ at }}"}
      labels:
        csi.storage.k8s.io/pv/name: pv-data
        csi.storage.k8s.io/pvc/name: data
        csi.storage.k8s.io/pvc/namespace: shop
        storageos.com/nfs/mount-endpoint: "{{ mount }}"
---
scenario: a shared volume gets a Service that survives a failover and the volume
covers: [O5, fault-11]
steps:
  - {use: served, with: {at: "10.1.0.1:4000"}}
  - absent: Service/shop/pv-data
  - give: {use: claim}
  - expect:
      Service/shop/pv-data:
        metadata:
          labels: {storageos.com/volume-id: v1}
          ownerReferences: [{uid: "{{ uid('PersistentVolumeClaim/shop/data') }}", controller: null}]
        spec: {type: ClusterIP, selector: null, ports: [{name: nfs, port: 2049, protocol: TCP, targetPort: 4000}]}
      Endpoints/shop/pv-data:
        metadata: {ownerReferences: [{name: data}]}
        subsets: [{addresses: [{ip: 10.1.0.1}], ports: [{name: nfs, port: 4000, protocol: TCP}]}]
  - event: {object: Service/shop/pv-data, type: Normal, reason: Created, count: 1}
  # Only a real server assigns an address.
  - change:
      Service/shop/pv-data: {spec: {clusterIP: "{{ get('Service/shop/pv-data').spec.clusterIP or 'fd00::7' }}"}}
  - calls:
      - put: /namespaces/s1/volumes/v1/nfs/mount-endpoint
        body: {mountEndpoint: {$matches: '^(\[fd00::7\]|[0-9.]+):2049$'}, version: "1"}
  - use: served
    with: {at: "[fd01::2]:4001", mount: "{{ get('Service/shop/pv-data').spec.clusterIP | join_hostport(2049) }}"}
  - expect:
      Service/shop/pv-data: {spec: {ports: [{targetPort: 4001}]}}
      Endpoints/shop/pv-data: {subsets: [{addresses: [{ip: "fd01::2"}], ports: [{port: 4001}]}]}
  - event: {type: Warning, reason: Updated, count: 1}
  - calls: []
  - {use: served, with: {at: ""}}
  - collection: {kind: StorageOSVolume, parent: shop, items: []}
  - expect: {Service/shop/pv-data: {}, Endpoints/shop/pv-data: {}}
---
scenario: a Service left by the original is taken over and repaired
covers: [O5, fault-11]
given:
  - use: claim
  - Service/shop/pv-data: {spec: {type: NodePort, clusterIP: 10.96.0.77, ports: [{name: old, port: 1}]}}
steps:
  - {use: served, with: {at: "10.1.0.1:4000", mount: "10.96.0.77:2049"}}
  - expect:
      Service/shop/pv-data: {spec: {type: ClusterIP, clusterIP: 10.96.0.77, ports: [{name: nfs, port: 2049}]}}
  - calls: []
