apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodes.api.storageos.com
spec:
  group: api.storageos.com
  scope: Cluster
  names: {kind: Node, listKind: NodeList, plural: nodes, singular: node}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Health, type: string, jsonPath: .status.health}
        - {name: Free, type: integer, jsonPath: .status.capacity.free}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A copy of a StorageOS node. Edits are reverted.
          type: object
          properties:
            spec:
              type: object
              properties:
                ioEndpoint: {type: string}
                supervisorEndpoint: {type: string}
                gossipEndpoint: {type: string}
                clusteringEndpoint: {type: string}
            status:
              type: object
              properties:
                health: {type: string, enum: [online, offline, unknown]}
                capacity:
                  description: In bytes.
                  type: object
                  properties:
                    total: {type: integer, format: int64}
                    free: {type: integer, format: int64}
                    available: {type: integer, format: int64}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumes.api.storageos.com
spec:
  group: api.storageos.com
  scope: Cluster
  names: {kind: Volume, listKind: VolumeList, plural: volumes, singular: volume}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Health, type: string, jsonPath: .status.master.health}
        - {name: Master, type: string, jsonPath: .status.master.hostname}
        - {name: Replicas, type: integer, jsonPath: .spec.replicas}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A copy of a StorageOS volume, named like its PersistentVolume. Edits are reverted.
          type: object
          properties:
            spec:
              type: object
              properties:
                configLabels: {type: object, additionalProperties: {type: string}}
                fsType: {type: string}
                nfs: {type: object, x-kubernetes-preserve-unknown-fields: true}
                replicas: {type: integer}
                sizeBytes: {type: integer, format: int64}
            status:
              type: object
              properties:
                volumeId: {type: string}
                attachmentType: {type: string}
                master:
                  type: object
                  properties:
                    id: {type: string}
                    nodeID: {type: string}
                    hostname: {type: string}
                    health: {type: string}
                    promotable: {type: boolean}
                replicas:
                  type: array
                  items:
                    type: object
                    properties:
                      id: {type: string}
                      nodeID: {type: string}
                      hostname: {type: string}
                      health: {type: string}
                      promotable: {type: boolean}
                      syncProgress: {type: object, additionalProperties: {type: integer, format: int64}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pools.api.storageos.com
spec:
  group: api.storageos.com
  scope: Namespaced
  names: {kind: Pool, listKind: PoolList, plural: pools, singular: pool}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A set of drives, offered as the StorageClass storageos-NAMESPACE-NAME.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [nodeDriveMap]
              properties:
                nodeDriveMap:
                  description: Drive paths by node name. Nodes and drives can be added, but not removed.
                  type: object
                  additionalProperties: {type: array, items: {type: string}}
                parameters: {type: object, additionalProperties: {type: string}}
                allowVolumeExpansion: {type: boolean}
                reclaimPolicy: {type: string, enum: [Delete, Retain]}
                volumeBindingMode: {type: string, enum: [Immediate, WaitForFirstConsumer]}
            status:
              type: object
              properties:
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
