scenario: overwrites in place, appends the rest, and reaches init containers
values:
  env: {TZ: UTC, RETRIES: 3}
steps:
  - give:
      Pod/shop/web:
        spec:
          initContainers: [{name: setup, image: web}]
          containers:
            - name: app
              image: web
              env:
                - {name: TZ, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
                - {name: PORT, value: "80"}
  - expect:
      Pod/shop/web:
        spec:
          initContainers:
            - env: [{name: RETRIES, value: "3"}, {name: TZ, value: UTC}]
          containers:
            - env: [{name: TZ, value: UTC, valueFrom: null}, {name: PORT, value: "80"}, {name: RETRIES, value: "3"}]
