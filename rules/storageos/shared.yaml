shared:
  kinds:
    VolumeAttachment: {apiVersion: storage.k8s.io/v1, kind: VolumeAttachment}
  let:
    reserved:
      value:
        - storageos.com/
        - csi.storage.k8s.io/pv/name
        - csi.storage.k8s.io/pvc/name
        - csi.storage.k8s.io/pvc/namespace

    # The API replaces the whole map and refuses changes to reserved labels, so those are sent back as they are.
    synced_labels:
      args: [wanted, current]
      value: wanted | omit_prefix(reserved) | merge(current | pick_prefix(reserved))

    class_of:
      args: [claim]
      let:
        name: claim.spec.storageClassName or claim | dig('metadata.annotations.volume.beta.kubernetes.io/storage-class')
      lookup:
        named: {kind: StorageClass, name: "{{ name }}"}
        classes: {kind: StorageClass}
      cases:
        - {if: name, value: named}
        - value: "classes | find({'metadata.annotations.storageclass.kubernetes.io/is-default-class': 'true'})"

    provisioner_of:
      args: [claim]
      value: claim | dig('metadata.annotations.volume.beta.kubernetes.io/storage-provisioner', none)
