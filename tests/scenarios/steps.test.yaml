setup:
  values: {greeting: hi}
  given: {crd: scenarios.example.com/v1/Gadget}
---
scenario: objects are given, changed, replaced and deleted
given: [testdata, {use: greeting}]
steps:
  - {use: greets, with: {text: hi A}}
  - expect:
      Secret/shop/file: {stringData: {text: "{% raw %}hi {{ as written }}{% endraw %}"}}
  - change:
      ConfigMap/shop/a: {data: {name: B, other: x}}
  - {use: greets, with: {text: hi B}}
  - give: {use: greeting, with: {who: C}}
  - exactly:
      ConfigMap/shop/a: {metadata: {labels: {greet: "yes"}}, data: {name: C}}
      Secret/shop/a: {metadata: {labels: {made: "yes"}}, stringData: {text: hi C}}
  - event: {object: ConfigMap/shop/a, reason: Greeted, count: 3}
  - event: {type: Warning, count: 0}
  - delete: [ConfigMap/shop/a]
  - writes: 1
  - absent: Secret/shop/a
---
scenario: values, modes and rules are edited
given: {use: greeting}
steps:
  - values: {greeting: hey}
  - {use: greets, with: {text: "{{ values.greeting }} A"}}
  - mode: {greet: audit}
  - values: {greeting: ho}
  - drifting: {rule: greet, object: ConfigMap/shop/a}
  - writes: 0
  - rules: []
  - {use: greets, with: {text: hey A}}
  - rules: [.]
  - mode: {greet: retire}
  - absent: Secret/shop/a
---
scenario: the engine catches up with what happened while it was stopped
given: {use: greeting}
steps:
  - restart
  - writes: 0
  - stop
  - delete: ConfigMap/shop/a
  - give: {ConfigMap/shop/unsigned: {metadata: {labels: {sign: "yes"}}}}
  - advance: 1h
  - {use: greets, with: {text: hi A}}
  - start
  - absent: Secret/shop/a
  - expect:
      ConfigMap/shop/unsigned: {metadata: {annotations: null}}
---
scenario: rules fail and wait
given: [{use: greeting, with: {who: nobody}}, {use: greeting, with: {name: b, who: later}}]
steps:
  - failing: {rule: greet, object: ConfigMap/shop/a, message: nobody to greet, count: 1}
  - waiting: {object: ConfigMap/shop/b, message: not yet}
  - advance: 1m
  - change: {use: greeting}
  - failing: {count: 0}
---
scenario: a mass removal is held back until it is confirmed
given: {use: greeting, each: range(12), with: {name: "n{{ item }}"}}
steps:
  - count: {kind: Secret, namespace: shop, labels: made=yes, matching: {data: {text: {$not: null}}}, is: 12}
  - values: {greeting: ""}
  - heldBack: {greet: 12}
  - confirm: greet
  - count: {kind: Secret, is: 0}
---
scenario: the timestamps of objects are on the virtual clock
clock: 2001-02-03T04:00:00Z
given: {use: pod, with: {name: old}, merge: {metadata: {creationTimestamp: "{{ ago('50m') }}"}}}
steps:
  - advance: 9m59s
  - give: {use: pod, with: {name: new}, merge: {spec: {nodeName: a}, status: {phase: Running}}}
  - expect:
      Pod/old: {metadata: {creationTimestamp: "2001-02-03T03:10:00Z"}}
      Pod/new: {metadata: {creationTimestamp: "{{ now() }}"}, status: {phase: Running}}
  - advance: 1s
  - absent: Pod/old
  - advance: 30d
  - expect:
      Pod/new: {metadata: {deletionTimestamp: "2001-02-03T05:10:29Z"}}
  - {delete: Pod/new, gracePeriod: 0}
  - absent: Pod/new
---
scenario: objects refer to each other, and finalizers are left for the clearing up
given:
  - Gadget/shop/g: {spec: {size: 1}, status: {phase: Up}}
  - ConfigMap/shop/part: {metadata: {finalizers: [example.com/hold], ownerReferences: ["{{ owner('Gadget/shop/g') }}"]}}
steps:
  - assert: get('ConfigMap/shop/part').metadata.ownerReferences[0].uid == uid('Gadget/shop/g')
  - exactly:
      Gadget/shop/g: {spec: {size: 1}, status: {phase: Up, parts: 1}}
      Service/shop/g: {spec: {ports: [{port: 80}]}}
  - delete: Gadget/shop/g
  - expect:
      Gadget/shop/g: {metadata: {finalizers: {$contains: [{$matches: count-parts$}]}}}
  - delete: Namespace/shop
  - absent: Namespace/shop
---
scenario: writes pass through admission
steps:
  - give: {ConfigMap/shop/a: {metadata: {labels: {sign: "yes"}}}}
    user: {username: alice}
    warnings: [it is empty]
  - expect:
      ConfigMap/shop/a: {metadata: {annotations: {by: alice}}}
  - give: {ConfigMap/shop/b: {metadata: {labels: {sign: "yes"}}}}
    user: {username: mallory}
    denied: not you
  - give: {ConfigMap/shop/c: {metadata: {labels: {sign: "yes"}}, data: {a: b}}}
    dryRun: true
    warnings: []
  - absent: [ConfigMap/shop/b, ConfigMap/shop/c]
