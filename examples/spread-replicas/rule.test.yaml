fixture: deployment
args: {name: web}
objects:
  Deployment/shop/{{ name }}:
    spec:
      selector: {matchLabels: {app: "{{ name }}"}}
      template:
        metadata: {labels: {app: "{{ name }}"}}
        spec: {containers: [{name: app, image: web}]}
---
scenario: spreads by the app label, unless the Deployment has an affinity
steps:
  - give:
      - {use: deployment}
      - use: deployment
        with: {name: placed}
        merge:
          spec:
            template:
              spec:
                affinity:
                  podAffinity:
                    requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]
  - expect:
      Deployment/shop/web:
        spec:
          template:
            spec:
              affinity:
                podAntiAffinity:
                  preferredDuringSchedulingIgnoredDuringExecution:
                    - podAffinityTerm:
                        labelSelector: {matchExpressions: [{key: app, operator: In, values: [web]}]}
      Deployment/shop/placed: {spec: {template: {spec: {affinity: {podAntiAffinity: null}}}}}
