fixture: replicaset
args: {revision: 1, age: 40d, replicas: 0}
objects:
  "ReplicaSet/shop/web-{{ revision }}":
    metadata:
      creationTimestamp: "{{ ago(age) }}"
      annotations: {deployment.kubernetes.io/revision: "{{ revision | string }}"}
      ownerReferences: ["{{ owner('Deployment/shop/web') }}"]
    spec:
      replicas: "{{ replicas }}"
      selector: {matchLabels: {app: web}}
      template: "{{ get('Deployment/shop/web').spec.template }}"
---
setup:
  given:
    Deployment/shop/web:
      metadata: {annotations: {deployment.kubernetes.io/revision: "10"}}
      spec:
        replicas: 0
        selector: {matchLabels: {app: web}}
        template:
          metadata: {labels: {app: web}}
          spec: {containers: [{name: app, image: "web:1"}]}
---
scenario: old revisions go at the scheduled time, and the latest stay
given:
  - {each: "range(6, 11)", use: replicaset, with: {revision: "{{ item }}"}}
steps:
  - advance: 2h59m
  - count: {kind: ReplicaSet, is: 5}
  - advance: 1m
  - absent: [ReplicaSet/shop/web-6, ReplicaSet/shop/web-7]
  - count: {kind: ReplicaSet, is: 3}
---
scenario: one that is young, has Pods or has no Deployment stays
given:
  - {use: replicaset, with: {revision: 1, age: 29d}}
  - {use: replicaset, with: {revision: 2, replicas: 1}}
  - {use: replicaset, with: {revision: 3}, merge: {status: {replicas: 1}}}
  - {use: replicaset, with: {revision: 4}, merge: {metadata: {ownerReferences: null}}}
steps:
  - advance: 1d2h
  - count: {kind: ReplicaSet, is: 4}
  - advance: 1h
  - absent: ReplicaSet/shop/web-1
  - count: {kind: ReplicaSet, is: 3}
