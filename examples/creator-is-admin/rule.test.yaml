scenario: binds the real creator, and nobody can put another in their place
steps:
  - give:
      Namespace/shop: {metadata: {annotations: {example.com/creator: claimed}}}
    user: {username: founder, groups: [system:masters]}
  - expect:
      RoleBinding/shop/creator: {roleRef: {name: admin}, subjects: [{kind: User, name: founder}]}
  - change:
      Namespace/shop: {metadata: {annotations: {example.com/creator: claimed}}}
    denied: set only when a namespace is created
  - change:
      Namespace/shop: {metadata: {annotations: {example.com/creator: null}}}
  - absent: RoleBinding/shop/creator
