rule: storageos-shared-volume
description: A volume served over NFS gets a Service, whose address outlives a failover.
enabled: values.sharedVolumes.enabled
watch: {kind: StorageOSVolume}
let:
  name: object.labels['csi.storage.k8s.io/pv/name']
  home: object.labels['csi.storage.k8s.io/pvc/namespace']
  server: object.nfs.serviceEndpoint | split_hostport(default=none)
  serving: endpoints.subsets[0]
  has_moved: serving.addresses[0].ip != server.host or serving.ports[0].port != server.port
  mount: service.spec.clusterIP | join_hostport(2049)
  metadata:
    value:
      name: "{{ name }}"
      namespace: "{{ home }}"
      labels: {storageos.com/volume-id: "{{ object.id }}"}
      ownerReferences:
        - {apiVersion: v1, kind: PersistentVolumeClaim, name: "{{ claim.metadata.name }}", uid: "{{ claim.metadata.uid }}"}
lookup:
  claim:
    kind: PersistentVolumeClaim
    namespace: "{{ home }}"
    name: "{{ object.labels['csi.storage.k8s.io/pvc/name'] }}"
    crossNamespace: true
  service: {kind: Service, namespace: "{{ home }}", name: "{{ name }}", crossNamespace: true}
  endpoints: {kind: Endpoints, namespace: "{{ home }}", name: "{{ name }}", crossNamespace: true}
when: name and server and claim
actions:
  # Both objects go with the claim and no sooner: mounts hold on to the address.
  - apply:
      apiVersion: v1
      kind: Service
      metadata: "{{ metadata }}"
      spec:
        type: ClusterIP
        selector: null
        ports:
          - {name: nfs, port: 2049, protocol: TCP, targetPort: "{{ server.port }}"}
          - $patch: replace
    adopt: true
    prune: false
    crossNamespace: true
  - event: {type: Normal, reason: Created, message: "Serving volume {{ name }} over NFS"}
    target: service
    if: not endpoints
  - event: {type: Warning, reason: Updated, message: "The NFS server moved to {{ object.nfs.serviceEndpoint }}"}
    target: service
    if: endpoints and has_moved
  - apply:
      apiVersion: v1
      kind: Endpoints
      metadata: "{{ metadata }}"
      subsets:
        - addresses: [{ip: "{{ server.host }}"}]
          ports: [{name: nfs, port: "{{ server.port }}", protocol: TCP}]
    adopt: true
    prune: false
    crossNamespace: true
  - wait: service.spec.clusterIP and service.spec.clusterIP != 'None'
    message: the Service has no cluster IP
  - if: object.labels['storageos.com/nfs/mount-endpoint'] != mount
    call:
      endpoint: storageos
      put: /namespaces/{{ object.namespaceID }}/volumes/{{ object.id }}/nfs/mount-endpoint
      body: {mountEndpoint: "{{ mount }}", version: "{{ object.version }}"}
      fresh: object
