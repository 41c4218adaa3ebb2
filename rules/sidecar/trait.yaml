rule: sidecar-trait
description: Keeps a SidecarTrait's container and volumes in its workload, or in the workload's children.
watch: {apiVersion: core.oam.dev/v1alpha2, kind: SidecarTrait}
condition: Synced
when: object.spec.workloadRef or object.metadata.annotations[values.annotations.forPods] != "true"
lookup:
  workload:
    apiVersion: "{{ ref.apiVersion }}"
    kind: "{{ ref.kind }}"
    kinds: "{{ values.workloadKinds }}"
    name: "{{ ref.name }}"
  definition:
    apiVersion: core.oam.dev/v1alpha2
    kind: WorkloadDefinition
    name: "{{ resource_name(ref) }}"
    optional: true
  application:
    apiVersion: core.oam.dev/v1alpha2
    kind: ApplicationConfiguration
    name: "{{ (object.metadata.ownerReferences | where(kind='ApplicationConfiguration') | last).name }}"
    optional: true
let:
  ref: object.spec.workloadRef
  title: ref.kind ~ ' ' ~ ref.name
  is_built_in: ref.apiVersion in ['apps/v1', 'batch/v1']
  child_kinds:
    each: definition.spec.childResourceKinds
    if: values.workloadKinds | where(apiVersion=item.apiVersion, kind=item.kind)
  children:
    each: child_kinds
    lookup:
      owned:
        apiVersion: "{{ item.apiVersion }}"
        kind: "{{ item.kind }}"
        kinds: "{{ values.workloadKinds }}"
        ownedBy: workload
    let:
      selected:
        each: owned
        as: child
        if: child.metadata.labels is matches(item.selector or {})
    value: selected
  # A workload that is to have children never gets the sidecar itself, even before they exist.
  candidates: children | flatten if definition.spec.childResourceKinds else [workload]
  targets:
    each: candidates
    if: pod_path(item)
actions:
  - if: not (ref.apiVersion and ref.kind and ref.name and workload)
    let:
      problem: title ~ ' not found' if ref.apiVersion and ref.kind and ref.name else 'no workload reference'
    actions:
      - target: application or object
        event:
          type: Warning
          reason: cannot find the workload that the trait is referencing to
          source: SidecarTrait
          message: "{{ problem }}"
      - {deny: "{{ problem }}", takeBack: true}

  - if: not definition and not is_built_in
    let:
      problem: "'WorkloadDefinition ' ~ resource_name(ref) ~ ' not found'"
    actions:
      - target: application or object
        event:
          type: Warning
          reason: failed to fetch workload child resources
          source: SidecarTrait
          message: "{{ problem }}"
      - deny: "failed to fetch workload child resources: {{ problem }}"

  - wait: candidates or not child_kinds
    message: "waiting for the children of {{ title }}"
    takeBack: true
  - if: not targets
    deny: "cannot sidecar the resource: found no containers in {{ title }} or its children"
    takeBack: true

  - each: targets
    as: resource
    lookup:
      # Unlike a patch's target, this shows what every other trait has added, so whoever had a name first keeps it.
      current:
        apiVersion: "{{ resource.apiVersion }}"
        kind: "{{ resource.kind }}"
        kinds: "{{ values.workloadKinds }}"
        name: "{{ resource.metadata.name }}"
    let:
      clashes: names(current | dig(pod_path(resource))) | intersect(names(additions(object)))
    if: clashes
    deny: "cannot sidecar the resource: {{ resource.kind }} {{ resource.metadata.name }} already has a {{ clashes[0] }}"

  - target: targets
    let: {trait: object}
    patch: sidecar/additions.yaml.j2
  - target: application or object
    event:
      reason: Sidecar containers applied
      source: SidecarTrait
      message: "SidecarTrait {{ object.metadata.name }} is applied to {{ title }}"
