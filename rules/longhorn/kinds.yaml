shared:
  kinds:
    BackingImage: &longhorn {apiVersion: longhorn.io/v1beta2, namespace: "{{ values.namespace }}"}
    BackingImageDataSource: *longhorn
    BackingImageManager: *longhorn
    Backup: *longhorn
    BackupTarget: *longhorn
    BackupVolume: *longhorn
    Engine: *longhorn
    EngineImage: *longhorn
    InstanceManager: *longhorn
    Orphan: *longhorn
    RecurringJob: *longhorn
    Replica: *longhorn
    Setting: *longhorn
    ShareManager: *longhorn
    Snapshot: *longhorn
    SupportBundle: *longhorn
    SystemBackup: *longhorn
    SystemRestore: *longhorn
    Volume: *longhorn
    # Kubernetes has kinds with these two names as well.
    LonghornNode: {<<: *longhorn, kind: Node}
    LonghornAttachment: {<<: *longhorn, kind: VolumeAttachment}
    KubernetesNode: {apiVersion: v1, kind: Node}
    CSIAttachment: {apiVersion: storage.k8s.io/v1, kind: VolumeAttachment}
    SystemPod: {kind: Pod, namespace: "{{ values.namespace }}"}
