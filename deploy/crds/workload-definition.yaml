# For custom workloads on a cluster without the OAM runtime, which brings its own version of this CRD.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloaddefinitions.core.oam.dev
spec:
  group: core.oam.dev
  scope: Cluster
  names:
    kind: WorkloadDefinition
    listKind: WorkloadDefinitionList
    plural: workloaddefinitions
    singular: workloaddefinition
    categories: [crossplane, oam]
  versions:
    - name: v1alpha2
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: Describes the kind of workload that it is named after, as PLURAL.GROUP.
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                childResourceKinds:
                  description: The kinds of object that such a workload owns.
                  type: array
                  items:
                    type: object
                    required: [apiVersion, kind]
                    properties:
                      apiVersion: {type: string}
                      kind: {type: string}
                      selector:
                        description: Labels that a child must have.
                        type: object
                        additionalProperties: {type: string}
