# Gardener keeps each shoot's control plane in a namespace, described by the Cluster of the same name.
endpoint: shoot-api
enabled: values.probes or values.dependentResourceInfos
parameters: [secret]
kubeconfig: {secret: "{{ secret }}"}
---
shared:
  let:
    home: object.metadata.name
    shoot: object.spec.shoot
    is_awake: not shoot.spec.hibernation.enabled and not shoot.status.hibernated
    is_in_scope: not values.namespace or values.namespace == object.metadata.name
