scenario: fills in only the requests that are missing
values:
  requests: {memory: 64Mi}
steps:
  - give:
      Pod/shop/web:
        spec:
          containers:
            - {name: app, image: web, resources: {requests: {cpu: "2"}}}
            - {name: log, image: tail}
  - expect:
      Pod/shop/web:
        spec:
          containers:
            - {name: app, resources: {requests: {cpu: "2", memory: 64Mi}, limits: null}}
            - {name: log, resources: {requests: {cpu: 100m, memory: 64Mi}}}
