setup:
  given:
    - ../../deploy/crds/sidecar.yaml
    - use: workload
---
scenario: a trait adds its container and volumes in one write, with no WorkloadDefinition
covers: [S1, S3, S7, S10, S11, S12, S13, fault-7]
steps:
  - change:
      Deployment/shop/web:
        spec: {template: {spec: {initContainers: [{name: setup, image: "web:1"}], volumes: [{name: own, emptyDir: {}}]}}}
  - give:
      use: trait
      with:
        container: {name: tail, image: "tail:1", volumeMounts: [{name: logs, mountPath: /logs}]}
        volumes: [{name: logs, emptyDir: {}}]
  - use: pods-have
    with:
      initContainers: [{name: setup}]
      containers: [{name: app, volumeMounts: null}, {name: tail, image: "tail:1", volumeMounts: [{name: logs}]}]
      volumes: [{name: own}, {name: logs}]
  - use: synced
  - event: {object: SidecarTrait/shop/logs, type: Normal, reason: Sidecar containers applied, message: logs, count: 1}
  - count: {kind: Event, namespace: shop, matching: {source: {component: SidecarTrait}}, is: 1}
  - restart
  - writes: 0
  - expect: {Deployment/shop/web: {metadata: {generation: 3}}}
---
scenario: StatefulSets, DaemonSets and CronJobs get sidecars, and lose them
covers: [S3, S9]
given:
  - {use: workload, with: {ref: StatefulSet/shop/web}}
  - {use: workload, with: {ref: DaemonSet/shop/web}}
  - CronJob/shop/web:
      spec:
        schedule: "@daily"
        jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: "web:1"}]}}}}
  - {use: trait, with: {name: a, kind: StatefulSet}}
  - {use: trait, with: {name: b, kind: DaemonSet}}
  - {use: trait, with: {name: c, kind: CronJob, apiVersion: batch/v1}}
steps:
  - {use: pods-have, with: {ref: StatefulSet/shop/web, containers: [{name: app}, {name: tail}]}}
  - {use: pods-have, with: {ref: DaemonSet/shop/web, containers: [{name: app}, {name: tail}]}}
  - expect:
      CronJob/shop/web: {spec: {jobTemplate: {spec: {template: {spec: {containers: [{name: app}, {name: tail}]}}}}}}
  - use: pods-have
  - delete: [SidecarTrait/shop/a, SidecarTrait/shop/b, SidecarTrait/shop/c]
  - {use: pods-have, with: {ref: StatefulSet/shop/web}}
  - {use: pods-have, with: {ref: DaemonSet/shop/web}}
  - expect:
      CronJob/shop/web: {spec: {jobTemplate: {spec: {template: {spec: {containers: [{name: app}]}}}}}}
---
scenario: traits accumulate, and an edit replaces its entries in place
covers: [S10, S11, S16, S17]
given:
  - use: trait
    with:
      container: {name: tail, image: "tail:1", args: [-v], env: [{name: A, value: a}], ports: [{containerPort: 81}]}
      volumes: [{name: logs, configMap: {name: logs}}]
steps:
  - give:
      use: trait
      with: {name: agent, container: {name: proxy, image: "proxy:1"}, volumes: [{name: socket, emptyDir: {}}]}
  - give:
      use: trait
      with: {container: {name: tail, image: "tail:2"}, volumes: [{name: logs, emptyDir: {}}]}
  - use: pods-have
    with:
      containers: [{name: app}, {name: tail, image: "tail:2", args: null, env: null, ports: null}, {name: proxy}]
      volumes: [{name: logs, configMap: null, emptyDir: {$not: null}}, {name: socket}]
  - use: synced
  - delete: SidecarTrait/shop/logs
  - {use: pods-have, with: {containers: [{name: app}, {name: proxy}], volumes: [{name: socket}]}}
---
scenario: a trait may have only volumes, and of two with one name the last counts
covers: [S11, fault-9]
given:
  - use: trait
    with:
      container: null
      volumes: [{name: a, emptyDir: {}}, {name: b, emptyDir: {}}, {name: a, configMap: {name: a}}]
steps:
  - {use: pods-have, with: {volumes: [{name: a, emptyDir: null, configMap: {name: a}}, {name: b}]}}
  - use: synced
---
scenario: what a trait no longer asks for goes
covers: [fault-2]
given:
  - {use: workload, with: {ref: Deployment/shop/api}}
  - {use: trait, with: {volumes: [{name: a, emptyDir: {}}, {name: b, emptyDir: {}}]}}
steps:
  - change: {SidecarTrait/shop/logs: {spec: {container: {name: ship}, volumes: [{name: b, emptyDir: {}}]}}}
  - {use: pods-have, with: {containers: [{name: app}, {name: ship}], volumes: [{name: b}]}}
  - change: {SidecarTrait/shop/logs: {spec: {workloadRef: {name: api}, volumes: null}}}
  - use: pods-have
  - {use: pods-have, with: {ref: Deployment/shop/api, containers: [{name: app}, {name: ship}]}}
  - change: {SidecarTrait/shop/logs: {spec: {workloadRef: {name: gone}}}}
  - {use: fails, with: {message: Deployment gone not found}}
  - {use: pods-have, with: {ref: Deployment/shop/api}}
---
scenario: a trait that is deleted while the engine is down takes its sidecar along
covers: [S1, fault-2]
given: {use: trait, with: {volumes: [{name: a, emptyDir: {}}]}}
steps:
  - stop
  - delete: SidecarTrait/shop/logs
  - start
  - use: pods-have
---
scenario: drift is repaired, and other changes are kept
covers: [fault-3, fault-5]
given: {use: trait}
steps:
  - change:
      Deployment/shop/web:
        spec: {template: {spec: {containers: [{name: app, image: "web:2"}, {name: tail, image: "other:1"}]}}}
  - {use: pods-have, with: {containers: [{image: "web:2"}, {image: "tail:1"}]}}
  - change:
      Deployment/shop/web:
        spec: {template: {spec: {containers: [{name: app, image: "web:3"}, {name: cache, image: "cache:1"}]}}}
  - {use: pods-have, with: {containers: [{image: "web:3"}, {name: cache}, {name: tail}]}}
  - delete: Deployment/shop/web
  - {use: fails, with: {message: not found}}
  - give: {use: workload}
  - {use: pods-have, with: {containers: [{name: app}, {name: tail}]}}
  - use: synced
---
scenario: a native sidecar is an init container that keeps running
values: {native: true}
given: {use: trait}
steps:
  - {use: pods-have, with: {initContainers: [{name: tail, restartPolicy: Always}]}}
  - change: {SidecarTrait/shop/logs: {metadata: {annotations: {kuberule.dev/native-sidecar: "false"}}}}
  - {use: pods-have, with: {containers: [{name: app}, {name: tail, restartPolicy: null}]}}
