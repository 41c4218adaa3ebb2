values:
  url: http://registry.platform.svc/v1
---
endpoint: registry
url: "{{ values.url }}"
credentials: {secret: registry-token, namespace: platform}
headers:
  Authorization: Bearer {{ credentials.token }}
collections:
  RegistryEntry: {path: /services, every: 30s}
---
rule: register-service
description: A labelled Service has an entry in the registry for as long as it exists.
watch: {kind: Service, labels: register=true}
let:
  name: object.metadata.name ~ '.' ~ object.metadata.namespace
  address: object.spec.clusterIP | join_hostport(object.spec.ports[0].port)
lookup:
  entry: {kind: RegistryEntry, name: "{{ name }}"}
when: object.spec.clusterIP and object.spec.clusterIP != 'None' and entry.address != address
actions:
  - call:
      endpoint: registry
      put: /services/{{ name }}
      body:
        address: "{{ address }}"
        labels: {managed-by: kuberule}
---
rule: deregister-service
description: An entry that we made goes when its Service does, or loses the label.
watch: {kind: RegistryEntry, labels: managed-by=kuberule}
lookup:
  service:
    kind: Service
    name: "{{ object.name | split('.') | first }}"
    namespace: "{{ object.name | split('.') | last }}"
    labels: register=true
when: not service
actions:
  - call:
      endpoint: registry
      delete: /services/{{ object.name }}
      done: [404]
