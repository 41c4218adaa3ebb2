setup:
  rules: [clocks.yaml]
---
fixture: flagged
steps:
  - expect: {ConfigMap/it: {metadata: {labels: {flag: up}}}}
---
fixture: unflagged
steps:
  - expect: {ConfigMap/it: {metadata: {labels: {flag: null}}}}
---
scenario: elapsed turns on time, across a restart, and follows its timestamp
given:
  ConfigMap/it: {metadata: {labels: {elapsed: ""}}, data: {since: "{{ ago('1m') }}"}}
steps:
  - advance: 2m
  - restart
  - advance: 1m59s
  - {use: unflagged}
  - advance: 1s
  - {use: flagged}
  - change: {ConfigMap/it: {data: {since: "{{ now() }}"}}}
  - {use: unflagged}
  - advance: 5m
  - {use: flagged}
---
scenario: elapsed is false without a timestamp, and fails on a bad one without taking back
given:
  ConfigMap/it: {metadata: {labels: {elapsed: ""}}}
steps:
  - advance: 1h
  - {use: unflagged}
  - change: {ConfigMap/it: {data: {since: "{{ ago('1h') }}"}}}
  - change: {ConfigMap/it: {data: {since: yesterday}}}
  - failing: {rule: elapsed, message: timestamp}
  - {use: flagged}
---
scenario: held counts from when the condition turned, and starts again after a break
given:
  ConfigMap/it: {metadata: {labels: {held: ""}}}
steps:
  - advance: 1h
  - change: {ConfigMap/it: {data: {a: up}}}
  - advance: 29s
  - change: {ConfigMap/it: {data: {a: down}}}
  - change: {ConfigMap/it: {data: {a: up}}}
  - advance: 15s
  - change: {ConfigMap/it: {data: {unrelated: change}}}
  - advance: 14s
  - {use: unflagged}
  - advance: 1s
  - {use: flagged}
  - change: {ConfigMap/it: {data: {a: down}}}
  - {use: unflagged}
---
scenario: held counts afresh after a restart
given:
  ConfigMap/it: {metadata: {labels: {held: ""}}, data: {a: up}}
steps:
  - advance: 29s
  - restart
  - advance: 29s
  - {use: unflagged}
  - advance: 1s
  - {use: flagged}
---
scenario: nothing is taken back while held counts afresh, unless the condition is false
given:
  ConfigMap/it: {metadata: {labels: {held: ""}}, data: {a: up}}
steps:
  - advance: 30s
  - restart
  - writes: 0
  - advance: 1m
  - writes: 0
  - {use: flagged}
  - restart
  - change: {ConfigMap/it: {data: {a: down}}}
  - {use: unflagged}
---
scenario: nor while a second held, reached only after the first, counts afresh
given:
  ConfigMap/it: {metadata: {labels: {both: ""}}, data: {a: up, b: up}}
steps:
  - advance: 90s
  - {use: flagged}
  - restart
  - advance: 5m
  - writes: 0
---
scenario: an edit of the rule takes nothing back, and a shorter wait counts what has passed
given:
  ConfigMap/it: {metadata: {labels: {held: ""}}, data: {a: up}}
steps:
  - advance: 20s
  - values: {patience: 20s}
  - {use: flagged}
  - rules: [moved.yaml]
  - writes: 0
  - advance: 1m
  - writes: 0
  - {use: flagged}
---
scenario: an object that is made again starts afresh
given:
  ConfigMap/it: &it {metadata: {labels: {held: ""}}, data: {a: up}}
steps:
  - advance: 29s
  - delete: ConfigMap/it
  - give: {ConfigMap/it: *it}
  - advance: 29s
  - {use: unflagged}
---
scenario: two conditions in one expression have a clock each
given:
  ConfigMap/it: {metadata: {labels: {either: ""}}, data: {a: up}}
steps:
  - advance: 20s
  - change: {ConfigMap/it: {data: {a: down, b: up}}}
  - advance: 29s
  - {use: unflagged}
  - advance: 1s
  - {use: flagged}
---
scenario: keys tell apart the rounds of a loop
given:
  ConfigMap/it: {metadata: {labels: {keyed: ""}}, data: {a: up}}
steps:
  - advance: 20s
  - change: {ConfigMap/it: {data: {b: up}}}
  - advance: 10s
  - expect: {ConfigMap/it: {metadata: {labels: {a: up, b: null}}}}
  - advance: 20s
  - change: {ConfigMap/it: {data: {a: down}}}
  - expect: {ConfigMap/it: {metadata: {labels: {a: null, b: up}}}}
---
scenario: a wait for health holds later actions, and takes nothing back when health is lost
given:
  ConfigMap/it: {metadata: {labels: {gated: ""}}}
steps:
  - waiting: {rule: gated}
  - give:
      Deployment/database:
        spec:
          selector: {matchLabels: {app: database}}
          template: {metadata: {labels: {app: database}}, spec: {containers: [{name: main, image: example}]}}
  - {use: unflagged}
  - change:
      Deployment/database:
        status:
          {observedGeneration: 1, replicas: 1, updatedReplicas: 1, readyReplicas: 1, availableReplicas: 1, conditions: [{type: Available, status: "True"}]}
  - {use: flagged}
  - waiting: {count: 0}
  - change: {Deployment/database: {spec: {replicas: 2}}}
  - waiting: {rule: gated}
  - {use: flagged}
