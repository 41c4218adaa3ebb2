fixture: definition
args:
  name: containerizedworkloads.core.oam.dev
  children: [{apiVersion: apps/v1, kind: Deployment}, {apiVersion: v1, kind: Service}]
objects:
  "WorkloadDefinition/{{ name }}":
    spec: {definitionRef: {name: "{{ name }}"}, childResourceKinds: "{{ children }}"}
---
fixture: child
args: {name: redis, labels: {}}
objects:
  use: workload
  with: {ref: "Deployment/shop/{{ name }}"}
  merge:
    metadata:
      labels: "{{ labels }}"
      ownerReferences: ["{{ owner('ContainerizedWorkload/shop/redis') | omit('controller') }}"]
---
fixture: untouched-workload
steps:
  - expect: {ContainerizedWorkload/shop/redis: {spec: {containers: [{name: main}]}}}
---
setup:
  given:
    - ../../deploy/crds/sidecar.yaml
    - ../../deploy/crds/workload-definition.yaml
    - {crd: core.oam.dev/v1alpha2/ContainerizedWorkload}
    - {crd: core.oam.dev/v1alpha2/ApplicationConfiguration}
    - {crd: example.com/v1/Cactus, plural: cacti}
    - ContainerizedWorkload/shop/redis: {spec: {containers: [{name: main, image: "redis:7"}]}}
    - {use: trait, with: {apiVersion: core.oam.dev/v1alpha2, kind: ContainerizedWorkload, workload: redis}}
---
scenario: the sidecar waits for the workload's children, and follows them
covers: [S5, S6, S7, S9, fault-3, fault-4]
given:
  - use: definition
  - use: workload
  - Service/shop/redis:
      metadata: {ownerReferences: ["{{ owner('ContainerizedWorkload/shop/redis') }}"]}
      spec: {ports: [{port: 6379}]}
steps:
  - expect:
      SidecarTrait/shop/logs:
        status: {conditions: [{status: "False", reason: Waiting, message: {$contains: children of ContainerizedWorkload}}]}
  - give: {use: child}
  - give: {use: child, with: {name: replica}}
  - {use: pods-have, with: {ref: Deployment/shop/redis, containers: [{name: app}, {name: tail}]}}
  - {use: pods-have, with: {ref: Deployment/shop/replica, containers: [{name: app}, {name: tail}]}}
  - use: synced
  - use: pods-have
  - use: untouched-workload
  - expect: {Service/shop/redis: {metadata: {labels: null, annotations: null}}}
  - change:
      Deployment/shop/redis: {metadata: {ownerReferences: null}}
      Deployment/shop/replica: {metadata: {ownerReferences: null}}
  - {use: pods-have, with: {ref: Deployment/shop/redis}}
  - {use: pods-have, with: {ref: Deployment/shop/replica}}
---
scenario: a definition's selector narrows the children
covers: [S6]
given:
  - {use: definition, with: {children: [{apiVersion: apps/v1, kind: Deployment, selector: {role: main}}]}}
  - {use: child, with: {labels: {role: main}}}
  - {use: child, with: {name: replica}}
steps:
  - {use: pods-have, with: {ref: Deployment/shop/redis, containers: [{name: app}, {name: tail}]}}
  - {use: pods-have, with: {ref: Deployment/shop/replica}}
---
scenario: a custom workload needs its definition, and losing it removes nothing
covers: [S8]
given: {use: child}
steps:
  - {use: fails, with: {message: failed to fetch workload child resources}}
  - event: {type: Warning, reason: failed to fetch workload child resources, message: containerizedworkloads.core.oam.dev}
  - use: untouched-workload
  - give: {use: definition}
  - use: synced
  - delete: WorkloadDefinition/containerizedworkloads.core.oam.dev
  - {use: fails, with: {message: failed to fetch workload child resources}}
  - {use: pods-have, with: {ref: Deployment/shop/redis, containers: [{name: app}, {name: tail}]}}
---
scenario: a workload without child kinds gets the sidecar itself, wherever its containers are
covers: [S5, S7, S9, S16, fault-11]
values:
  workloadKinds:
    - {apiVersion: example.com/v1, kind: Cactus}
    - {apiVersion: core.oam.dev/v1alpha2, kind: ContainerizedWorkload}
given:
  - {use: definition, with: {children: []}}
  - {use: definition, with: {name: cacti.example.com, children: []}}
  - {use: workload, with: {ref: Cactus/shop/web}}
  - {use: trait, with: {name: spines, apiVersion: example.com/v1, kind: Cactus, volumes: [{name: a, emptyDir: {}}]}}
steps:
  - expect: {ContainerizedWorkload/shop/redis: {spec: {containers: [{name: main}, {name: tail}]}}}
  - change: {SidecarTrait/shop/spines: {spec: {container: {image: "tail:2"}}}}
  - use: pods-have
    with: {ref: Cactus/shop/web, containers: [{name: app}, {name: tail, image: "tail:2"}], volumes: [{name: a}]}
  - change:
      Cactus/shop/web: {spec: {template: {spec: {containers: [{name: app}, {name: tail, image: "other:1"}]}}}}
  - use: pods-have
    with: {ref: Cactus/shop/web, containers: [{name: app}, {name: tail, image: "tail:2"}], volumes: [{name: a}]}
  - delete: [SidecarTrait/shop/logs, SidecarTrait/shop/spines]
  - use: untouched-workload
  - {use: pods-have, with: {ref: Cactus/shop/web}}
---
scenario: having nowhere to put the sidecar is a failure
covers: [S14, fault-1]
given: {use: definition, with: {children: [{apiVersion: v1, kind: Service}]}}
steps:
  - {use: fails, with: {message: cannot sidecar the resource}}
  - use: untouched-workload
  - change: {ContainerizedWorkload/shop/redis: {spec: {containers: none}}}
  - give: {use: definition, with: {children: []}}
  - {use: fails, with: {message: cannot sidecar the resource}}
  - event: {reason: Sidecar containers applied, count: 0}
---
scenario: Events go to the last ApplicationConfiguration that owns the trait, if it exists
covers: [S2]
given:
  - use: definition
  - use: workload
  - {ApplicationConfiguration/shop/first: {}, ApplicationConfiguration/shop/last: {}}
steps:
  - give:
      use: trait
      with: {name: owned}
      merge:
        metadata:
          ownerReferences:
            - "{{ owner('ApplicationConfiguration/shop/first') | omit('controller') }}"
            - "{{ owner('ApplicationConfiguration/shop/last') }}"
            - "{{ owner('Deployment/shop/web') | omit('controller') }}"
  - event: {object: ApplicationConfiguration/shop/last, message: SidecarTrait owned, count: 1}
  - event: {message: SidecarTrait owned, count: 1}
  - delete: [ApplicationConfiguration/shop/first, ApplicationConfiguration/shop/last]
  - event: {object: SidecarTrait/shop/owned, reason: Sidecar containers applied}
