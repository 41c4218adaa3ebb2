fixture: deployment
args: {colour: blue}
objects:
  "Deployment/shop/web-{{ colour }}":
    spec:
      replicas: 2
      selector: {matchLabels: {app: web, "{{ colour }}": "true"}}
      template:
        metadata: {labels: {app: web, "{{ colour }}": "true"}}
        spec: {containers: [{name: app, image: "web:{{ colour }}"}]}
---
fixture: progress
args: {replicas: 2, updated: 2}
steps:
  - change:
      Deployment/shop/web-green:
        status:
          observedGeneration: "{{ get('Deployment/shop/web-green').metadata.generation }}"
          replicas: "{{ replicas }}"
          readyReplicas: "{{ replicas }}"
          availableReplicas: "{{ replicas }}"
          updatedReplicas: "{{ updated }}"
          conditions: [{type: Available, status: "True"}]
---
fixture: serves
args: {colour: blue}
steps:
  - expect:
      Service/shop/web: {spec: {selector: {$exactly: {app: web, "{{ colour }}": "true"}}}}
---
setup:
  given:
    - use: deployment
    - Service/shop/web:
        metadata: {labels: {blue-green: web-green}}
        spec: {selector: {app: web, blue: "true"}, ports: [{port: 80}]}
---
scenario: traffic moves only when the rollout is over, and then stays
steps:
  - waiting: {message: web-green is not ready}
  - give: {use: deployment, with: {colour: green}}
  - {use: progress, with: {replicas: 3, updated: 1}}
  - {use: progress, with: {replicas: 3, updated: 2}}
  - use: serves
  - use: progress
  - {use: serves, with: {colour: green}}
  - event: {object: Service/shop/web, reason: Switched, message: web-green, count: 1}
  - {use: progress, with: {replicas: 0, updated: 0}}
  - change: {Service/shop/web: {metadata: {labels: {blue-green: null}}}}
  - {use: serves, with: {colour: green}}
---
scenario: a Deployment that is scaled to zero gets no traffic
steps:
  - give: {use: deployment, with: {colour: green}, merge: {spec: {replicas: 0}}}
  - {use: progress, with: {replicas: 0, updated: 0}}
  - waiting: {object: Service/shop/web}
  - use: serves
