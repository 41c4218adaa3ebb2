setup:
  given:
    ConfigMap/shop/settings: {data: {colour: blue}}
    ConfigMap/shop/empty: {}
    ConfigMap/shop/unused: {data: {colour: blue}}
    Secret/shop/password: {data: {value: b25l}}
    Secret/shop/certificate: {data: {value: b25l}}
    Deployment/shop/web:
      metadata: {labels: {reload: "true"}}
      spec:
        selector: {matchLabels: {app: web}}
        template:
          metadata: {labels: {app: web}}
          spec:
            containers:
              - name: app
                image: web:1
                envFrom: [{configMapRef: {name: later, optional: true}}]
                env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: password, key: value}}}]
            volumes:
              - {name: settings, configMap: {name: settings}}
              - {name: empty, configMap: {name: empty}}
              - {name: certificate, secret: {secretName: certificate}}
---
fixture: rolled
args: {times: 0}
steps:
  # The hash is first written at generation 2.
  - expect:
      Deployment/shop/web:
        metadata: {generation: "{{ 2 + times }}"}
        spec: {template: {metadata: {annotations: {config-hash: {$matches: "^[0-9a-f]{64}$"}}}}}
---
scenario: each change to what the Pods use rolls them once
steps:
  - use: rolled
  - change: {ConfigMap/shop/settings: {data: {colour: green}}}
  - {use: rolled, with: {times: 1}}
  - change: {Secret/shop/password: {data: {value: dHdv}}}
  - {use: rolled, with: {times: 2}}
  - change: {Secret/shop/certificate: {data: {value: dHdv}}}
  - {use: rolled, with: {times: 3}}
  - change: {ConfigMap/shop/empty: {binaryData: {icon: /wA=}}}
  - {use: rolled, with: {times: 4}}
  - give: {ConfigMap/shop/later: {data: {DEBUG: "1"}}}
  - {use: rolled, with: {times: 5}}
---
scenario: nothing else rolls them
steps:
  - change: {ConfigMap/shop/unused: {data: {colour: green}}}
  - change: {ConfigMap/shop/settings: {metadata: {labels: {owner: sales}}}}
  - restart
  - use: rolled
---
scenario: a change while the engine is down is not missed
steps:
  - stop
  - change: {ConfigMap/shop/settings: {data: {colour: green}}}
  - start
  - {use: rolled, with: {times: 1}}
---
scenario: the annotation goes with the label
steps:
  - change: {Deployment/shop/web: {metadata: {labels: {reload: null}}}}
  - expect:
      Deployment/shop/web: {spec: {template: {metadata: {annotations: null}}}}
