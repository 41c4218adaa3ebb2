scenario: objects of several kinds go on time
given:
  ConfigMap/shop/preview: {metadata: {labels: {kuberule.dev/ttl: 2h}}}
  ConfigMap/shop/settings: {}
  Service/shop/preview: {metadata: {labels: {kuberule.dev/ttl: 1d}}, spec: {ports: [{port: 80}]}}
  Secret/shop/not-listed: {metadata: {labels: {kuberule.dev/ttl: 1m}}}
steps:
  - advance: 1h59m
  - expect: {ConfigMap/shop/preview: {}}
  - advance: 1m
  - absent: ConfigMap/shop/preview
  - expect: {Service/shop/preview: {}}
  - stop
  - advance: 2d
  - start
  - absent: Service/shop/preview
  - expect: {ConfigMap/shop/settings: {}, Secret/shop/not-listed: {}}
---
scenario: changing or removing the label is a reprieve
given:
  ConfigMap/shop/longer: {metadata: {labels: {kuberule.dev/ttl: 1h}}}
  ConfigMap/shop/kept: {metadata: {labels: {kuberule.dev/ttl: 1h}}}
steps:
  - change:
      ConfigMap/shop/longer: {metadata: {labels: {kuberule.dev/ttl: 3h}}}
      ConfigMap/shop/kept: {metadata: {labels: {kuberule.dev/ttl: null}}}
  - advance: 2h
  - expect: {ConfigMap/shop/longer: {}}
  - advance: 1h
  - absent: ConfigMap/shop/longer
  - expect: {ConfigMap/shop/kept: {}}
---
scenario: a label that is not a duration deletes nothing
given:
  ConfigMap/shop/word: {metadata: {labels: {kuberule.dev/ttl: soon}}}
  ConfigMap/shop/blank: {metadata: {labels: {kuberule.dev/ttl: ""}}}
  ConfigMap/shop/no-unit: {metadata: {labels: {kuberule.dev/ttl: "7"}}}
steps:
  - failing: {message: duration, count: 3}
  - advance: 30d
  - count: {kind: ConfigMap, namespace: shop, labels: kuberule.dev/ttl, is: 3}
