fixture: workload
args: {name: null, namespace: shoot, kind: Deployment, replicas: 1, annotations: {}}
objects:
  apiVersion: apps/v1
  kind: "{{ kind }}"
  metadata: {name: "{{ name }}", namespace: "{{ namespace }}", annotations: "{{ annotations }}"}
  spec:
    replicas: "{{ replicas }}"
    selector: {matchLabels: {app: "{{ name }}"}}
    template:
      metadata: {labels: {app: "{{ name }}"}}
      spec: {containers: [{name: main, image: example}]}
  status: {replicas: "{{ replicas }}", readyReplicas: "{{ replicas }}", availableReplicas: "{{ replicas }}"}
---
# Plays the workload's controller.
fixture: pods
args: {of: null, are: 0}
steps:
  - change:
      "{{ of }}": {status: {replicas: "{{ are }}", readyReplicas: "{{ are }}", availableReplicas: "{{ are }}"}}
---
fixture: shoot
objects:
  - {crd: extensions.gardener.cloud/v1alpha1/Cluster, scope: Cluster}
  - Cluster.extensions.gardener.cloud/shoot:
      spec:
        shoot:
          spec: {provider: {workers: [{name: main}]}}
          status: {lastOperation: {type: Reconcile, state: Processing}}
---
fixture: change-shoot
args: {to: null}
steps:
  - change: {Cluster.extensions.gardener.cloud/shoot: {spec: {shoot: "{{ to }}"}}}
---
fixture: replicas
args: {are: null}
steps:
  - expect:
      each: are | items
      objects: {"Deployment/shoot/{{ item[0] }}": {spec: {replicas: "{{ item[1] }}"}}}
