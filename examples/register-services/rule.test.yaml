setup:
  given:
    Service/shop/web:
      metadata: {labels: {register: "true"}}
      spec: {clusterIP: 10.96.0.77, ports: [{port: 80}]}
---
scenario: registers a Service, follows its port, and removes it
steps:
  - collection: {kind: RegistryEntry, items: [{name: by-hand.shop, address: "10.0.0.9:80"}]}
  - calls:
      - {put: /services/web.shop, body: {address: "10.96.0.77:80", labels: {managed-by: kuberule}}}
  - collection:
      kind: RegistryEntry
      items: [{name: web.shop, address: "10.96.0.77:80", labels: {managed-by: kuberule}}]
  - restart
  - calls: []
  - change:
      Service/shop/web: {spec: {ports: [{port: 8080}]}}
  - calls:
      - {put: /services/web.shop, body: {address: "10.96.0.77:8080", labels: {managed-by: kuberule}}}
  - delete: Service/shop/web
  - calls: [{delete: /services/web.shop}]
---
scenario: waits while the registry cannot be listed, and retries a failed call
steps:
  - collection: {kind: RegistryEntry, error: status 503}
  - failing: {message: status 503}
  - calls: []
  - reply: {put: /services/web.shop, status: 503, times: 1}
  - collection: {kind: RegistryEntry, items: []}
  - failing: {rule: register-service, message: PUT /services/web.shop}
  - advance: 1m
  - calls: [{put: /services/web.shop}, {put: /services/web.shop}]
  - failing: {count: 0}
