fixture: pod
args: {name: api, namespace: default, labels: {needs: postgres}, reason: CrashLoopBackOff, statuses: containerStatuses}
objects:
  kind: Pod
  metadata: {name: "{{ name }}", namespace: "{{ namespace }}", labels: "{{ labels }}"}
  spec:
    initContainers: [{name: init, image: example}]
    containers: [{name: main, image: example}]
  status:
    "{{ statuses }}":
      - name: "{{ 'main' if statuses == 'containerStatuses' else 'init' }}"
        image: example
        imageID: ""
        ready: false
        restartCount: 5
        state: {waiting: {reason: "{{ reason }}"}}
---
fixture: slice
args: {name: postgres-a, namespace: default, service: postgres, ready: true}
objects:
  apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  metadata: {name: "{{ name }}", namespace: "{{ namespace }}", labels: {kubernetes.io/service-name: "{{ service }}"}}
  addressType: IPv4
  endpoints:
    - {addresses: [10.0.0.1], conditions: {ready: false}}
    - {addresses: [10.0.0.2], conditions: {ready: "{{ ready }}"}}
---
fixture: endpoints
args: {address: 10.0.0.1, list: addresses}
objects:
  Endpoints/postgres:
    subsets: [{"{{ list }}": [{ip: "{{ address }}"}]}]
