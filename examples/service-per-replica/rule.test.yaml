setup:
  given:
    StatefulSet/shop/db:
      metadata: {labels: {service-per-replica: "true"}}
      spec:
        replicas: 2
        selector: {matchLabels: {app: db}}
        template:
          metadata: {labels: {app: db}}
          spec:
            containers:
              - {name: db, image: "db:1", ports: [{name: sql, containerPort: 5432}]}
              - {name: gossip, image: "gossip:1", ports: [{containerPort: 7946, protocol: UDP}]}
---
scenario: the Services follow the replicas
steps:
  - expect:
      Service/shop/db-1:
        spec:
          selector: {statefulset.kubernetes.io/pod-name: db-1}
          ports: [{name: sql, port: 5432, protocol: TCP}, {name: udp-7946, port: 7946, protocol: UDP}]
  - count: {kind: Service, namespace: shop, is: 2}
  - change: {StatefulSet/shop/db: {spec: {replicas: 3}}}
  - writes: 1
  - expect: {Service/shop/db-2: {}}
  - change: {StatefulSet/shop/db: {spec: {replicas: 1, ordinals: {start: 1}}}}
  - expect: {Service/shop/db-1: {}}
  - absent: [Service/shop/db-0, Service/shop/db-2]
---
scenario: they go with the label
steps:
  - change: {StatefulSet/shop/db: {metadata: {labels: {service-per-replica: null}}}}
  - count: {kind: Service, namespace: shop, is: 0}
