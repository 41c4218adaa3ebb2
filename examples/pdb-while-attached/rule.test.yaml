scenario: the budget lasts as long as the driver's attachments
given:
  Deployment/attacher:
    metadata: {labels: {example.com/csi-driver: csi.example.com}}
    spec:
      selector: {matchLabels: {app: attacher}}
      template: {metadata: {labels: {app: attacher}}, spec: {containers: [{name: attacher, image: attacher}]}}
  VolumeAttachment.storage.k8s.io/theirs:
    spec: {attacher: other.example.com, nodeName: a, source: {persistentVolumeName: theirs}}
steps:
  - absent: PodDisruptionBudget/attacher
  - give:
      VolumeAttachment.storage.k8s.io/ours:
        spec: {attacher: csi.example.com, nodeName: a, source: {persistentVolumeName: ours}}
  - expect:
      PodDisruptionBudget/attacher: {spec: {minAvailable: 1, selector: {matchLabels: {app: attacher}}}}
  - delete: VolumeAttachment.storage.k8s.io/ours
  - absent: PodDisruptionBudget/attacher
