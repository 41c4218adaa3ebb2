scenario: adds the secret once, after the Pod's own, and only for the private registry
steps:
  - give:
      Pod/shop/private:
        spec:
          imagePullSecrets: [{name: own}]
          containers: [{name: log, image: tail}, {name: app, image: registry.example.com/web}]
      Pod/shop/has-it:
        spec:
          imagePullSecrets: [{name: registry}]
          containers: [{name: app, image: registry.example.com/web}]
      Pod/shop/look-alike:
        spec:
          containers: [{name: app, image: registry.example.com.example.org/web}]
  - expect:
      Pod/shop/private: {spec: {imagePullSecrets: [{name: own}, {name: registry}]}}
      Pod/shop/has-it: {spec: {imagePullSecrets: [{name: registry}]}}
      Pod/shop/look-alike: {spec: {imagePullSecrets: null}}
