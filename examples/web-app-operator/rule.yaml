rule: web-app-operator
description: A WebApp becomes a Deployment, a Service and, if it has a host, an Ingress.
watch: {apiVersion: example.com/v1, kind: WebApp}
condition: Ready
lookup:
  deployment: {kind: Deployment, name: "{{ object.metadata.name }}"}
actions:
  - apply: web-app.yaml.j2
    owned: true
  - patch:
      status:
        readyReplicas: "{{ deployment.status.readyReplicas | default(0) }}"
        url: "{{ 'http://' ~ object.spec.host if object.spec.host }}"
  - wait: healthy(deployment)
    message: the Deployment is rolling out
    # An Ingress that is no longer wanted goes at once, healthy or not.
    takeBack: true
