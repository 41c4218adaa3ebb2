values:
  # The kinds that a trait may refer to, and the kinds of children that get the sidecar.
  workloadKinds:
    - {apiVersion: apps/v1, kind: Deployment}
    - {apiVersion: apps/v1, kind: StatefulSet}
    - {apiVersion: apps/v1, kind: DaemonSet}
    - {apiVersion: batch/v1, kind: CronJob}
    - {apiVersion: core.oam.dev/v1alpha2, kind: ContainerizedWorkload}
  # Adds sidecars as init containers with `restartPolicy: Always`. A trait's annotation overrides it.
  native: false
  # Adds sidecars to new Pods that name traits in an annotation. This takes a webhook.
  injectPods: false
  annotations:
    # On a Pod: the names of traits, separated by commas.
    inject: kuberule.dev/sidecars
    # On a trait, "true" or "false".
    native: kuberule.dev/native-sidecar
    # On a trait, "true": it serves Pods, and needs no `workloadRef`.
    forPods: kuberule.dev/for-pods
require:
  - that: values.native is boolean and values.injectPods is boolean
    message: native and injectPods are true or false
  - each: values.workloadKinds
    that: item.apiVersion and item.kind
    message: each of workloadKinds needs an apiVersion and a kind
  - each: values.workloadKinds
    that: "item | pick('apiVersion', 'kind') != {'apiVersion': 'v1', 'kind': 'Pod'}"
    message: a running Pod cannot gain a container; set injectPods instead
