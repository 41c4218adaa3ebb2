setup:
  values:
    servicesAndDependantSelectors:
      postgres:
        podSelectors:
          - matchLabels: {needs: postgres}
          - matchExpressions: [{key: tier, operator: In, values: [reports]}]
---
scenario: crash-looping clients restart when the database turns ready, and nothing else does
covers: [W2, W3]
given:
  - {use: slice, with: {ready: false}}
  - {use: pod}
  - {use: pod, with: {name: report, labels: {tier: reports}}}
  - {use: pod, with: {name: both, labels: {tier: reports, needs: postgres}}}
  - {use: pod, with: {name: unrelated, labels: {}}}
  - {use: pod, with: {name: pulling, reason: ImagePullBackOff}}
  - {use: pod, with: {name: initialising, statuses: initContainerStatuses}}
  - {use: pod, with: {namespace: elsewhere}}
steps:
  - give: {use: slice, with: {name: cache, service: cache}}
  - count: {kind: Pod, is: 7}
  - give: {use: slice}
  - absent: [Pod/api, Pod/report, Pod/both]
  - writes: 3
  - count: {kind: Pod, is: 4}
---
scenario: start-up opens the window, which lasts five minutes
covers: [W2, W3]
given: [{use: slice}, {use: pod}]
steps:
  - absent: Pod/api
  - advance: 4m59s
  - give: {use: pod}
  - absent: Pod/api
  - advance: 1s
  - give: {use: pod}
  - expect: {Pod/api: {}}
  - restart
  - absent: Pod/api
---
scenario: a Pod that starts to crash during the window is restarted
covers: [W3]
values: {watchDuration: 30s}
given: [{use: slice}, {use: pod, with: {reason: ContainerCreating}}]
steps:
  - advance: 29s
  - expect: {Pod/api: {}}
  - give: {use: pod}
  - absent: Pod/api
  - advance: 1s
  - give: {use: pod}
  - expect: {Pod/api: {}}
---
scenario: a Pod that is terminating is not deleted again
covers: [W3]
given:
  - {use: slice, with: {ready: false}}
  - {use: pod, merge: {spec: {nodeName: a}}}
steps:
  - delete: Pod/api
  - give: {use: slice}
  - writes: 0
---
scenario: losing readiness closes the window, and regaining it opens a whole new one
covers: [W2, fault-2]
given: {use: slice}
steps:
  - advance: 4m
  - give: [{use: slice, with: {ready: false}}, {use: pod}]
  - expect: {Pod/api: {}}
  - give: {use: slice}
  - absent: Pod/api
  - advance: 4m
  - give: {use: pod}
  - absent: Pod/api
---
scenario: an empty slice is not ready, and an unset condition is
covers: [W2, fault-2]
given: [{use: slice, merge: {endpoints: []}}, {use: pod}]
steps:
  - expect: {Pod/api: {}}
  - change: {EndpointSlice/postgres-a: {endpoints: [{addresses: [10.0.0.1]}]}}
  - absent: Pod/api
---
scenario: readiness belongs to the service, whichever of its slices has it
covers: [W2, fault-2]
given: [{use: slice, with: {ready: false}}, {use: pod}]
steps:
  - give: {use: slice, with: {name: postgres-b}}
  - absent: Pod/api
  - advance: 5m
  - give: [{use: pod}, {use: slice, with: {name: postgres-c}}, {use: slice}]
  - expect: {Pod/api: {}}
---
scenario: a namespace in the values confines it
covers: [W3]
values: {namespace: shop}
given:
  - {use: slice}
  - {use: pod}
  - {use: slice, with: {namespace: shop}}
  - {use: pod, with: {namespace: shop}}
steps:
  - absent: Pod/shop/api
  - expect: {Pod/api: {}}
---
scenario: an empty selector takes in every Pod of the namespace
covers: [W3]
values:
  servicesAndDependantSelectors: {postgres: {podSelectors: [{}]}}
given: [{use: slice}, {use: pod, with: {labels: {}}}, {use: pod, with: {namespace: elsewhere}}]
steps:
  - absent: Pod/api
  - expect: {Pod/elsewhere/api: {}}
