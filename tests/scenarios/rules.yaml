# Rules for the scenarios beside them, which use every step and must pass both in memory and on a cluster.
values:
  greeting: hello
---
rule: greet
watch: {kind: ConfigMap, labels: greet}
when: values.greeting
actions:
  - if: object.data.name == 'nobody'
    deny: there is nobody to greet
  - wait: object.data.name != 'later'
    message: not yet
  - apply:
      apiVersion: v1
      kind: Secret
      metadata: {name: "{{ object.metadata.name }}", labels: {made: "yes"}}
      stringData: {text: "{{ values.greeting }} {{ object.data.name }}"}
  - event: {reason: Greeted, message: "greeted {{ object.data.name }}"}
---
rule: expire
watch: {kind: Pod, labels: expires}
when: elapsed(object.metadata.creationTimestamp, object.metadata.labels.expires)
actions:
  - delete: object
---
rule: count-parts
watch: {kind: Gadget, apiVersion: scenarios.example.com/v1}
lookup:
  parts: {kind: ConfigMap, ownedBy: object}
actions:
  - patch:
      status: {parts: "{{ parts | length }}"}
  - apply:
      apiVersion: v1
      kind: Service
      metadata: {name: "{{ object.metadata.name }}"}
      spec: {ports: [{port: 80}]}
onDelete:
  - wait: not parts
---
rule: sign
admit: {kind: ConfigMap, labels: sign}
actions:
  - if: request.userInfo.username == 'mallory'
    deny: not you
  - if: not object.data
    warn: it is empty
  - patch:
      metadata: {annotations: {by: "{{ request.userInfo.username }}"}}
