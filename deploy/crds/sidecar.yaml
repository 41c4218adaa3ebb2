apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sidecartraits.core.oam.dev
spec:
  group: core.oam.dev
  scope: Namespaced
  names:
    kind: SidecarTrait
    listKind: SidecarTraitList
    plural: sidecartraits
    singular: sidecartrait
    categories: [crossplane, oam]
  versions:
    - name: v1alpha2
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Kind, type: string, jsonPath: .spec.workloadRef.kind}
        - {name: Workload, type: string, jsonPath: .spec.workloadRef.name}
        - {name: Synced, type: string, jsonPath: '.status.conditions[?(@.type=="Synced")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Adds a container and volumes to a workload.
          type: object
          properties:
            spec:
              type: object
              properties:
                container:
                  description: A container, as in a Pod. Its fields are checked when it is added.
                  type: object
                  required: [name]
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    name: {type: string, minLength: 1}
                volumes:
                  description: Volumes, as in a Pod. Of two with one name, the last counts.
                  type: array
                  items:
                    type: object
                    required: [name]
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      name: {type: string, minLength: 1}
                workloadRef:
                  description: A workload in the trait's namespace.
                  type: object
                  required: [apiVersion, kind, name]
                  properties:
                    apiVersion: {type: string}
                    kind: {type: string}
                    name: {type: string}
                    uid: {type: string, description: Ignored.}
            status:
              type: object
              properties:
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64}
