# Longhorn's kinds, for trying rules/longhorn. They describe only what the engine must know, such as which lists are
# keyed, and keep every other field as it comes. Do not apply them over Longhorn's own.
apiVersion: v1
kind: List
items:
  - &crd
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: volumes.longhorn.io}
    spec: &spec
      group: longhorn.io
      scope: Namespaced
      names: {kind: Volume, plural: volumes, shortNames: [lhv]}
      versions:
        - &version
          name: v1beta2
          served: true
          storage: true
          subresources: {status: {}}
          additionalPrinterColumns:
            - {name: State, type: string, jsonPath: .status.state}
            - {name: Robustness, type: string, jsonPath: .status.robustness}
            - {name: Size, type: string, jsonPath: .spec.size}
            - {name: Node, type: string, jsonPath: .status.currentNodeID}
          schema:
            openAPIV3Schema:
              type: object
              properties:
                spec:
                  <<: &open {type: object, x-kubernetes-preserve-unknown-fields: true}
                  required: [size]
                  properties:
                    size: {type: string, pattern: "^[0-9]+$", description: In bytes.}
                    numberOfReplicas: {type: integer, minimum: 0}
                    accessMode: {type: string, enum: [rwo, rwx]}
                status: &with-conditions
                  <<: *open
                  properties:
                    conditions: &conditions
                      type: array
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [type]
                      items: {<<: *open, required: [type], properties: {type: {type: string}}}
  - <<: *crd
    metadata: {name: nodes.longhorn.io}
    spec:
      <<: *spec
      names: {kind: Node, plural: nodes, shortNames: [lhn]}
      versions:
        - <<: *version
          additionalPrinterColumns:
            - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
            - {name: Zone, type: string, jsonPath: .status.zone}
          schema:
            openAPIV3Schema:
              type: object
              properties:
                spec: *open
                status:
                  <<: *open
                  properties:
                    conditions: *conditions
                    diskStatus: {type: object, additionalProperties: *with-conditions}
  - <<: *crd
    metadata: {name: volumeattachments.longhorn.io}
    spec:
      <<: *spec
      names: {kind: VolumeAttachment, plural: volumeattachments, shortNames: [lhva]}
      versions:
        - <<: *version
          additionalPrinterColumns: []
          schema:
            openAPIV3Schema:
              type: object
              properties:
                spec: *open
                status:
                  type: object
                  properties:
                    attachmentTicketStatuses: {type: object, additionalProperties: *with-conditions}
  - <<: *crd
    metadata: {name: settings.longhorn.io}
    spec:
      <<: *spec
      names: {kind: Setting, plural: settings, shortNames: [lhs]}
      versions:
        - <<: *version
          additionalPrinterColumns: [{name: Value, type: string, jsonPath: .value}]
          schema: {openAPIV3Schema: {type: object, required: [value], properties: {value: {type: string}}}}
  - <<: *crd
    metadata: {name: backingimages.longhorn.io}
    spec: &plain
      <<: *spec
      names: {kind: BackingImage, plural: backingimages, shortNames: [lhbi]}
      versions:
        - <<: *version
          additionalPrinterColumns: [{name: Owner, type: string, jsonPath: .status.ownerID}]
          schema: {openAPIV3Schema: {type: object, properties: {spec: *open, status: *with-conditions}}}
  - <<: *crd
    metadata: {name: backingimagedatasources.longhorn.io}
    spec: {<<: *plain, names: {kind: BackingImageDataSource, plural: backingimagedatasources, shortNames: [lhbids]}}
  - <<: *crd
    metadata: {name: backingimagemanagers.longhorn.io}
    spec: {<<: *plain, names: {kind: BackingImageManager, plural: backingimagemanagers, shortNames: [lhbim]}}
  - <<: *crd
    metadata: {name: backups.longhorn.io}
    spec: {<<: *plain, names: {kind: Backup, plural: backups, shortNames: [lhb]}}
  - <<: *crd
    metadata: {name: backuptargets.longhorn.io}
    spec: {<<: *plain, names: {kind: BackupTarget, plural: backuptargets, shortNames: [lhbt]}}
  - <<: *crd
    metadata: {name: backupvolumes.longhorn.io}
    spec: {<<: *plain, names: {kind: BackupVolume, plural: backupvolumes, shortNames: [lhbv]}}
  - <<: *crd
    metadata: {name: engines.longhorn.io}
    spec: {<<: *plain, names: {kind: Engine, plural: engines, shortNames: [lhe]}}
  - <<: *crd
    metadata: {name: engineimages.longhorn.io}
    spec: {<<: *plain, names: {kind: EngineImage, plural: engineimages, shortNames: [lhei]}}
  - <<: *crd
    metadata: {name: instancemanagers.longhorn.io}
    spec: {<<: *plain, names: {kind: InstanceManager, plural: instancemanagers, shortNames: [lhim]}}
  - <<: *crd
    metadata: {name: orphans.longhorn.io}
    spec: {<<: *plain, names: {kind: Orphan, plural: orphans, shortNames: [lho]}}
  - <<: *crd
    metadata: {name: recurringjobs.longhorn.io}
    spec: {<<: *plain, names: {kind: RecurringJob, plural: recurringjobs, shortNames: [lhrj]}}
  - <<: *crd
    metadata: {name: replicas.longhorn.io}
    spec: {<<: *plain, names: {kind: Replica, plural: replicas, shortNames: [lhr]}}
  - <<: *crd
    metadata: {name: sharemanagers.longhorn.io}
    spec: {<<: *plain, names: {kind: ShareManager, plural: sharemanagers, shortNames: [lhsm]}}
  - <<: *crd
    metadata: {name: snapshots.longhorn.io}
    spec: {<<: *plain, names: {kind: Snapshot, plural: snapshots, shortNames: [lhsnap]}}
  - <<: *crd
    metadata: {name: supportbundles.longhorn.io}
    spec: {<<: *plain, names: {kind: SupportBundle, plural: supportbundles, shortNames: [lhbundle]}}
  - <<: *crd
    metadata: {name: systembackups.longhorn.io}
    spec: {<<: *plain, names: {kind: SystemBackup, plural: systembackups, shortNames: [lhsb]}}
  - <<: *crd
    metadata: {name: systemrestores.longhorn.io}
    spec: {<<: *plain, names: {kind: SystemRestore, plural: systemrestores, shortNames: [lhsr]}}
