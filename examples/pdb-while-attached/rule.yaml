rule: pdb-while-attached
description: A CSI driver's controller cannot be evicted while it has volumes attached.
watch: {kind: Deployment, labels: example.com/csi-driver}
lookup:
  attachments:
    kind: VolumeAttachment
    apiVersion: storage.k8s.io/v1
    fields: {spec.attacher: "{{ object.metadata.labels['example.com/csi-driver'] }}"}
when: attachments
actions:
  - apply:
      apiVersion: policy/v1
      kind: PodDisruptionBudget
      metadata: {name: "{{ object.metadata.name }}"}
      spec: {minAvailable: 1, selector: "{{ object.spec.selector }}"}
