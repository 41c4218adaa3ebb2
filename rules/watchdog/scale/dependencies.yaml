endpoint: dependency
parameters: [scheme, address]
url: "{{ scheme }}://{{ address }}"
---
rule: "{{ ('watchdog-scale-' ~ values.guard.name) | truncname }}"
description: While a dependency fails its health check its dependants are scaled to zero, and afterwards they return.
each: watchdog/dependencies.yaml.j2
as: guard
lookup:
  health:
    probe: dependency
    with: {scheme: "{{ values.guard.scheme }}", address: "{{ values.guard.address }}"}
    # A value in a path is percent-encoded, so the slashes are written here.
    path: "/{% for folder in values.guard.folders %}{{ folder }}/{% endfor %}{% if values.guard.leaf %}{{ values.guard.leaf }}{% endif %}"
    every: "{{ values.guard.every }}"
    timeout: "{{ values.guard.timeout }}"
    successThreshold: "{{ values.guard.successThreshold }}"
    failureThreshold: "{{ values.guard.failureThreshold }}"
let:
  verdict: "'down' if health.unhealthy else 'up' if health.healthy else none"
when: verdict
actions: scale-dependants
