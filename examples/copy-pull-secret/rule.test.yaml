setup:
  given:
    Namespace/platform: {metadata: {labels: {team: platform}}}
    Namespace/shop: {metadata: {labels: {team: sales}}}
    Namespace/scratch: {}
    Secret/platform/registry:
      type: kubernetes.io/dockerconfigjson
      data: {.dockerconfigjson: "{{ '{}' | b64enc }}"}
---
scenario: team namespaces get a copy that follows the source
steps:
  - expect:
      Secret/shop/registry: {type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: "{}"}}
  - absent: Secret/scratch/registry
  - change:
      Secret/platform/registry: {data: {.dockerconfigjson: "{{ {'auths': {} } | tojson | b64enc }}"}}
  - expect:
      Secret/shop/registry: {data: "{{ get('Secret/platform/registry').data }}"}
  - delete: Secret/shop/registry
  - expect: {Secret/shop/registry: {}}
  - restart
  - writes: 0
---
scenario: a copy goes with the label, and with the source
steps:
  - change: {Namespace/scratch: {metadata: {labels: {team: labs}}}}
  - change: {Namespace/shop: {metadata: {labels: {team: null}}}}
  - expect: {Secret/scratch/registry: {}}
  - absent: Secret/shop/registry
  - delete: Secret/platform/registry
  - absent: Secret/scratch/registry
---
scenario: a team's own Secret of that name is left alone
given:
  Secret/shop/registry: {data: {token: b3Vycw==}}
steps:
  - failing: {object: Namespace/shop, message: did not apply it}
  - expect:
      Secret/shop/registry: {data: {$exactly: {token: b3Vycw==}}}
