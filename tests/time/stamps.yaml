rule: stamp
watch: {kind: ConfigMap, labels: stamp}
actions:
  - patch: {metadata: {annotations: {seen: "{{ object.data.a }}", at: "{{ now() }}"}}}
  - apply:
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: copy}
      data: {a: "{{ object.data.a }}", day: "copied on {{ now() | strftime('%F') }}"}
---
rule: stamp-once
watch: {kind: ConfigMap, labels: once}
actions:
  - edit: {data: {at: "{{ now() }}"}}
---
rule: stamp-afresh
watch: {kind: ConfigMap, labels: fresh}
when: object.data.request == 'touch'
actions:
  - edit: {data: {at: "{{ now(fresh=true) }}"}}
  - edit: {data: {request: null}}
---
rule: hourly
watch: {kind: ConfigMap, labels: hourly}
schedule: "0 * * * *"
actions:
  - patch: {metadata: {labels: {scheduled: "true"}}}
  - edit: {data: {runs: "{{ object.data.runs | int + 1 }}", at: "{{ now() }}"}}
---
rule: nightly
schedule: "30 2 * * *"
lookup:
  scratch: {kind: ConfigMap, namespace: default, labels: scratch}
actions:
  - delete: scratch
