rule: service-per-replica
description: Each Pod of a StatefulSet gets a Service of its own.
watch: {kind: StatefulSet, labels: service-per-replica=true}
let:
  first: object.spec.ordinals.start | default(0)
  ports:
    each: object | jsonpath("$.spec.template.spec.containers[*].ports[*]")
    let:
      protocol: item.protocol | default('TCP')
    value:
      name: "{{ item.name | default(protocol | lower ~ '-' ~ item.containerPort) }}"
      port: "{{ item.containerPort }}"
      protocol: "{{ protocol }}"
when: ports
actions:
  - each: range(first, first + object.spec.replicas | default(1))
    let:
      pod: object.metadata.name ~ '-' ~ item
    owned: true
    apply:
      apiVersion: v1
      kind: Service
      metadata: {name: "{{ pod }}"}
      spec:
        selector: {statefulset.kubernetes.io/pod-name: "{{ pod }}"}
        ports: "{{ ports }}"
