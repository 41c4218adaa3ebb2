setup:
  rules: [deletion.yaml]
  given:
    ConfigMap/ledger: {data: {open: "true", farewells: "0"}}
    ConfigMap/it: {metadata: {labels: {farewell: ""}}}
---
fixture: released
steps:
  - expect:
      ConfigMap/it: {metadata: {finalizers: null}}
      ConfigMap/ledger: {data: {farewells: "0"}}
---
fixture: stuck
steps:
  - change: {ConfigMap/ledger: {data: {open: "false"}}}
  - delete: ConfigMap/it
  - waiting: {message: the ledger is closed}
---
fixture: gone-without-running
steps:
  - absent: ConfigMap/it
  - expect: {ConfigMap/ledger: {data: {farewells: "0"}}}
---
scenario: onDelete runs once, before the object and its outputs go
steps:
  - assert: get('ConfigMap/it').metadata.finalizers | length == 1
  - restart
  - writes: 0
  - delete: ConfigMap/it
  - absent: [ConfigMap/it, Secret/output]
  - expect: {ConfigMap/ledger: {data: {farewells: "1"}}}
  - event: {message: Going., count: 1}
---
scenario: it runs once though another finalizer keeps the object
steps:
  - change: {ConfigMap/it: {metadata: {finalizers: "{{ get('ConfigMap/it').metadata.finalizers + ['example.com/other'] }}"}}}
  - delete: ConfigMap/it
  - restart
  - change: {ConfigMap/it: {data: {late: change}}}
  - expect:
      ConfigMap/it: {metadata: {finalizers: [example.com/other]}}
      ConfigMap/ledger: {data: {farewells: "1"}}
---
scenario: a wait keeps the object and its outputs, across a restart
steps:
  - {use: stuck}
  - restart
  - expect: {ConfigMap/it: {}, Secret/output: {}}
  - change: {ConfigMap/ledger: {data: {open: "true"}}}
  - absent: [ConfigMap/it, Secret/output]
  - expect: {ConfigMap/ledger: {data: {farewells: "1"}}}
---
scenario: a deletion while the engine is stopped is seen to at start-up
steps:
  - stop
  - delete: ConfigMap/it
  - expect: {ConfigMap/it: {}}
  - start
  - absent: ConfigMap/it
  - expect: {ConfigMap/ledger: {data: {farewells: "1"}}}
---
scenario: the finalizer goes when the object stops matching, or `when` is false
steps:
  - change: {ConfigMap/it: {data: {exempt: "true"}}}
  - {use: released}
  - change: {ConfigMap/it: {data: {exempt: null}}}
  - expect: {ConfigMap/it: {metadata: {finalizers: {$not: null}}}}
  - change: {ConfigMap/it: {metadata: {labels: {farewell: null}}}}
  - {use: released}
  - expect: {ConfigMap/it: {metadata: {labels: null, annotations: null}}}
---
scenario: also if it stopped matching while the engine was stopped
steps:
  - stop
  - change: {ConfigMap/it: {metadata: {labels: {farewell: null}}}}
  - start
  - {use: released}
---
scenario: a retired rule lets go, even of an object that waits
covers: [F20]
steps:
  - {use: stuck}
  - mode: {farewell: retire}
  - {use: gone-without-running}
  - absent: Secret/output
---
scenario: a removed rule lets go, and leaves the rest of its work
covers: [F20]
steps:
  - rules: []
  - {use: released}
  - expect: {Secret/output: {}}
---
scenario: also if it was removed while the engine was stopped
covers: [F20]
steps:
  - stop
  - delete: ConfigMap/it
  - rules: [clocks.yaml]
  - start
  - {use: gone-without-running}
---
scenario: a rule that loses its onDelete lets go
steps:
  - {use: stuck}
  - rules: [no-deletion.yaml]
  - {use: gone-without-running}
---
scenario: an audit writes nothing, so the object waits until the rule is enforced again
steps:
  - mode: {farewell: audit}
  - delete: ConfigMap/it
  - writes: 0
  - drifting: {rule: farewell}
  - mode: {farewell: enforce}
  - absent: ConfigMap/it
---
scenario: an object that was going before the rule saw it is not held up
given:
  ConfigMap/late: {metadata: {finalizers: [example.com/other]}}
steps:
  - delete: ConfigMap/late
  - change: {ConfigMap/late: {metadata: {labels: {farewell: ""}}}}
  - expect:
      ConfigMap/late: {metadata: {finalizers: [example.com/other]}}
      ConfigMap/ledger: {data: {farewells: "0"}}
