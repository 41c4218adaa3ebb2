fixture: greeting
args: {name: a, who: "{{ name | upper }}"}
objects:
  "ConfigMap/shop/{{ name }}": {metadata: {labels: {greet: "yes"}}, data: {name: "{{ who }}"}}
---
fixture: pod
args: {name: a}
objects:
  "Pod/{{ name }}":
    metadata: {labels: {expires: 1h}}
    spec: {containers: [{name: app, image: app}]}
---
fixture: greets
args: {text: null}
steps:
  - expect:
      Secret/shop/a: {stringData: {text: "{{ text }}"}}
