rule: farewell
watch: {kind: ConfigMap, labels: farewell}
lookup:
  ledger: {kind: ConfigMap, name: ledger}
when: not object.data.exempt
actions:
  - apply: {apiVersion: v1, kind: Secret, metadata: {name: output}}
onDelete:
  - event: Going.
  - wait: ledger.data.open == 'true'
    message: the ledger is closed
  - target: ledger
    edit: {data: {farewells: "{{ ledger.data.farewells | int + 1 }}"}}
