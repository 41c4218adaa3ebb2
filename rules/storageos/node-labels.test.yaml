setup:
  values: {mirrors: {enabled: false}, pools: {enabled: false}}
---
scenario: unreserved labels are copied, and the API's reserved ones sent back
covers: [O6, fault-2]
given: {use: node, with: {labels: {zone: a, storageos.com/computeonly: "True"}}}
steps:
  - {use: api-node, with: {labels: {old: x, storageos.com/computeonly: "true"}}}
  - calls:
      - {put: /nodes/n1, body: {labels: {zone: a, storageos.com/computeonly: "true"}, version: "1"}}
  - {use: api-node, with: {labels: {zone: a, storageos.com/computeonly: "true"}, version: "2"}}
  - change:
      Node/a: {metadata: {labels: {storageos.com/computeonly: null}}}
  - calls:
      - {put: /nodes/n1/compute-only, body: {computeOnly: false, version: "2"}}
---
scenario: unreadable and reserved labels are reported once and stop nothing
covers: [O6, fault-3, fault-4]
given: {use: node, with: {labels: {zone: a, storageos.com/computeonly: perhaps, storageos.com/other: x}}}
steps:
  - {use: api-node, with: {labels: {storageos.com/computeonly: "true"}}}
  - advance: 1h
  - calls:
      - {put: /nodes/n1, body: {labels: {zone: a, storageos.com/computeonly: "true"}, version: "1"}}
  - event: {object: Node/a, reason: InvalidLabel, count: 1}
  - event: {object: Node/a, reason: ReservedLabel, message: storageos.com/other, count: 1}
---
scenario: a node that the API does not know is left alone
covers: [O6]
given: {use: node, with: {labels: {zone: a}}}
steps:
  - collection: {kind: StorageOSNode, items: []}
  - calls: []
