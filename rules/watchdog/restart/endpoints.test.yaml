setup:
  values:
    services:
      postgres:
        dependantPods: [{name: clients, selector: {matchLabels: {needs: postgres}}}]
---
scenario: an address opens a window of two minutes
covers: [W1, W3]
given: [{use: endpoints, with: {list: notReadyAddresses}}, {use: pod}]
steps:
  - expect: {Pod/api: {}}
  - give: {use: endpoints}
  - absent: Pod/api
  - advance: 1m59s
  - give: {use: pod}
  - absent: Pod/api
  - advance: 1s
  - give: {use: pod}
  - expect: {Pod/api: {}}
---
scenario: any change renews the window, and the end of the old one does not close it
covers: [W1, fault-1]
given: {use: endpoints}
steps:
  - advance: 90s
  - give: {use: endpoints, with: {address: 10.0.0.2}}
  - advance: 90s
  - give: {use: pod}
  - absent: Pod/api
  - advance: 30s
  - give: {use: pod}
  - expect: {Pod/api: {}}
  - change: {Endpoints/postgres: {metadata: {annotations: {touched: "yes"}}}}
  - absent: Pod/api
---
scenario: losing the addresses, or the Endpoints, closes the window
covers: [W1, fault-1]
given: {use: endpoints}
steps:
  - give: [{use: endpoints, with: {list: notReadyAddresses}}, {use: pod}]
  - expect: {Pod/api: {}}
  - give: {use: endpoints}
  - absent: Pod/api
  - delete: Endpoints/postgres
  - give: {use: pod}
  - expect: {Pod/api: {}}
