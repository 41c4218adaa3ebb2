fixture: workload
args: {ref: Deployment/shop/web}
objects:
  "{{ ref }}":
    spec:
      selector: {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}}
        spec:
          containers: [{name: app, image: "web:1"}]
---
fixture: trait
args:
  name: logs
  container: {name: tail, image: "tail:1"}
  volumes: []
  apiVersion: apps/v1
  kind: Deployment
  workload: web
objects:
  "SidecarTrait/shop/{{ name }}":
    spec:
      workloadRef: {apiVersion: "{{ apiVersion }}", kind: "{{ kind }}", name: "{{ workload }}"}
      container: "{{ container or omit }}"
      volumes: "{{ volumes }}"
---
# Expects a workload's Pod spec to match.
fixture: pods-have
args: {ref: Deployment/shop/web, containers: [{name: app}], initContainers: [], volumes: []}
steps:
  - expect:
      "{{ ref }}":
        spec:
          template:
            spec: {containers: "{{ containers }}", initContainers: "{{ initContainers }}", volumes: "{{ volumes }}"}
---
fixture: synced
args: {name: logs}
steps:
  - expect:
      "SidecarTrait/shop/{{ name }}":
        status:
          conditions:
            - type: Synced
              status: "True"
              reason: Reconciled
              observedGeneration: "{{ get('SidecarTrait/shop/' ~ name).metadata.generation }}"
---
fixture: fails
args: {name: logs, message: ""}
steps:
  - failing: {object: "SidecarTrait/shop/{{ name }}", message: "{{ message }}"}
  - expect:
      "SidecarTrait/shop/{{ name }}":
        status: {conditions: [{type: Synced, status: "False", reason: Failed, message: {$contains: "{{ message }}"}}]}
