scenario: the ConfigMap follows the team label
given:
  Namespace/shop: {metadata: {labels: {team: sales}}}
  Namespace/sandbox: {}
steps:
  - expect:
      ConfigMap/shop/team-info: {data: {team: sales}}
  - absent: ConfigMap/sandbox/team-info

  - change:
      Namespace/shop: {metadata: {labels: {team: support}}}
  - expect:
      ConfigMap/shop/team-info: {data: {team: support}}

  - change:
      Namespace/shop: {metadata: {labels: {team: null}}}
  - absent: ConfigMap/shop/team-info
