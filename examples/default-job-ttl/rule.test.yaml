fixture: job
args: {name: shop/report}
objects:
  "Job/{{ name }}":
    spec:
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: "report:1"}]
---
setup:
  given:
    - Namespace/shop: {metadata: {labels: {team: sales}}}
    - use: job
---
scenario: a Job gets the default, which follows the values and goes with the team label
steps:
  - expect: {Job/shop/report: {spec: {ttlSecondsAfterFinished: 604800}}}
  - values: {ttl: 1h}
  - expect: {Job/shop/report: {spec: {ttlSecondsAfterFinished: 3600}}}
  - change: {Namespace/shop: {metadata: {labels: {team: null}}}}
  - expect: {Job/shop/report: {spec: {ttlSecondsAfterFinished: null}}}
---
scenario: a Job's own time to live stands, even zero, and even when set later
given:
  - {use: job, with: {name: shop/instant}, merge: {spec: {ttlSecondsAfterFinished: 0}}}
steps:
  - change: {Job/shop/report: {spec: {ttlSecondsAfterFinished: 60}}}
  - expect:
      Job/shop/report: {spec: {ttlSecondsAfterFinished: 60}}
      Job/shop/instant: {spec: {ttlSecondsAfterFinished: 0}}
---
scenario: owned Jobs and other namespaces are left alone
given:
  - ConfigMap/shop/pipeline: {}
  - use: job
    with: {name: shop/owned}
    merge: {metadata: {ownerReferences: ["{{ owner('ConfigMap/shop/pipeline') }}"]}}
  - {use: job, with: {name: scratch/report}}
steps:
  - expect:
      Job/shop/owned: {spec: {ttlSecondsAfterFinished: null}}
      Job/scratch/report: {spec: {ttlSecondsAfterFinished: null}}
