setup:
  given:
    Namespace/shop: {metadata: {labels: {team: sales, pod-security.kubernetes.io/enforce: privileged}}}
---
fixture: levels
args: {enforce: null, warn: null, audit: null}
steps:
  - expect:
      Namespace/shop:
        metadata:
          labels:
            pod-security.kubernetes.io/enforce: "{{ enforce }}"
            pod-security.kubernetes.io/warn: "{{ warn }}"
            pod-security.kubernetes.io/audit: "{{ audit }}"
---
scenario: only missing labels are added, and only they are taken back
steps:
  - {use: levels, with: {enforce: privileged, warn: restricted, audit: restricted}}
  - restart
  - writes: 0
  - change: {Namespace/shop: {metadata: {labels: {team: null}}}}
  - {use: levels, with: {enforce: privileged}}
---
scenario: a label that someone sets later is theirs, and one that they remove gets the default
steps:
  - change:
      Namespace/shop:
        metadata: {labels: {pod-security.kubernetes.io/enforce: null, pod-security.kubernetes.io/warn: baseline}}
  - {use: levels, with: {enforce: baseline, warn: baseline, audit: restricted}}
  - values: {levels: {enforce: restricted, warn: privileged}}
  - {use: levels, with: {enforce: restricted, warn: baseline, audit: restricted}}
  - mode: {pod-security-labels: retire}
  - {use: levels, with: {warn: baseline}}
