setup:
  given:
    - testdata/crd.yaml
    - WebApp/shop/web: {spec: {image: "web:1", replicas: 2, host: shop.example.com}}
---
fixture: rolled-out
steps:
  - change:
      Deployment/shop/web:
        status:
          observedGeneration: "{{ get('Deployment/shop/web').metadata.generation }}"
          replicas: 2
          updatedReplicas: 2
          readyReplicas: 2
          availableReplicas: 2
          conditions: [{type: Available, status: "True"}]
---
scenario: a WebApp is expanded, and is ready when its Deployment is
steps:
  - expect:
      Deployment/shop/web:
        metadata: {ownerReferences: [{kind: WebApp, name: web}]}
        spec: {replicas: 2, template: {spec: {containers: [{image: "web:1", ports: [{containerPort: 8080}]}]}}}
      Service/shop/web: {spec: {selector: {example.com/web-app: web}}}
      Ingress/shop/web: {spec: {rules: [{host: shop.example.com}]}}
      WebApp/shop/web:
        status:
          url: http://shop.example.com
          readyReplicas: 0
          conditions: [{type: Ready, status: "False", reason: Waiting, message: the Deployment is rolling out}]
  - use: rolled-out
  - expect:
      WebApp/shop/web: {status: {readyReplicas: 2, conditions: [{status: "True", observedGeneration: 1}]}}
  - restart
  - writes: 0
  - change: {WebApp/shop/web: {spec: {image: "web:2"}}}
  - expect:
      Deployment/shop/web: {spec: {template: {spec: {containers: [{image: "web:2"}]}}}}
      WebApp/shop/web: {status: {conditions: [{status: "False", observedGeneration: 2}]}}
---
scenario: the Ingress goes with the host, and everything with the WebApp
steps:
  - change: {WebApp/shop/web: {spec: {host: null}}}
  - absent: Ingress/shop/web
  - expect: {WebApp/shop/web: {status: {url: null}}}
  - delete: WebApp/shop/web
  - absent: [Deployment/shop/web, Service/shop/web]
---
scenario: replicas are repaired only where the WebApp sets them
given:
  WebApp/shop/scaled: {spec: {image: "web:1"}}
steps:
  - change:
      Deployment/shop/web: {spec: {replicas: 5}}
      Deployment/shop/scaled: {spec: {replicas: 5}}
  - expect:
      Deployment/shop/web: {spec: {replicas: 2}}
      Deployment/shop/scaled: {spec: {replicas: 5}}
---
scenario: a name that is taken shows in the condition
given:
  Service/shop/web: {spec: {ports: [{port: 443}]}}
steps:
  - failing: {object: WebApp/shop/web}
  - expect:
      Service/shop/web: {spec: {ports: [{port: 443}]}}
      WebApp/shop/web: {status: {conditions: [{status: "False", reason: Failed, message: {$contains: Service}}]}}
