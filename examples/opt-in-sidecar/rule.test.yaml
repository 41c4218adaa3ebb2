setup:
  given:
    Deployment/shop/web:
      metadata: {labels: {log-sidecar: "true"}}
      spec:
        selector: {matchLabels: {app: web}}
        template:
          metadata: {labels: {app: web}}
          spec:
            initContainers: [{name: migrate, image: "web:1"}]
            containers: [{name: app, image: "web:1"}]
---
scenario: the sidecar comes and goes with the label
steps:
  - expect:
      Deployment/shop/web:
        spec:
          template:
            spec:
              initContainers: [{name: migrate}, {name: log-setup}]
              containers:
                - {name: app, image: "web:1", volumeMounts: [{name: log-files}]}
                - {name: log-tail, volumeMounts: [{name: log-files}]}
              volumes: [{name: log-files}]
  - writes: 1
  - restart
  - writes: 0
  - change: {Deployment/shop/web: {metadata: {labels: {log-sidecar: null}}}}
  - expect:
      Deployment/shop/web:
        spec:
          template:
            spec:
              initContainers: [{name: migrate}]
              containers: [{name: app, volumeMounts: null}]
              volumes: null
---
scenario: a release that replaces the containers gets the sidecar again
steps:
  - change: {Deployment/shop/web: {spec: {template: {spec: {containers: [{name: app, image: "web:2"}]}}}}}
  - expect:
      Deployment/shop/web:
        spec:
          template:
            spec:
              containers: [{name: app, image: "web:2", volumeMounts: [{name: log-files}]}, {name: log-tail}]
---
scenario: a container of the same name is not taken over
given:
  Deployment/shop/api:
    metadata: {labels: {log-sidecar: "true"}}
    spec:
      selector: {matchLabels: {app: api}}
      template:
        metadata: {labels: {app: api}}
        spec: {containers: [{name: log-tail, image: "api:1"}]}
steps:
  - failing: {object: Deployment/shop/api, message: already uses the name log-tail}
  - expect:
      Deployment/shop/api: {spec: {template: {spec: {containers: [{image: "api:1"}], volumes: null}}}}
