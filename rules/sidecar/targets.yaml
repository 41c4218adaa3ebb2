# From a SidecarTrait, bound to `object`, to the objects that get its sidecar.
shared:
  kinds:
    SidecarTrait: {apiVersion: core.oam.dev/v1alpha2, kind: SidecarTrait}
    WorkloadDefinition: {apiVersion: core.oam.dev/v1alpha2, kind: WorkloadDefinition}
  lookup:
    workload:
      apiVersion: "{{ ref.apiVersion }}"
      kind: "{{ ref.kind }}"
      kinds: "{{ values.workloadKinds }}"
      name: "{{ ref.name }}"
    definition: {kind: WorkloadDefinition, name: "{{ resource_name(workload) }}", optional: true}
  let:
    ref: object.spec.workloadRef
    title: ref.kind ~ ' ' ~ ref.name
    bad_reference:
      cases:
        - {if: not (ref.apiVersion and ref.kind and ref.name), value: "'no workload reference'"}
        - {if: not values.workloadKinds | where(kind=ref.kind), value: "ref.kind ~ ' is not among the workloadKinds'"}
        - {if: not workload, value: "title ~ ' not found'"}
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
      value: owned | selectattr('metadata.labels', 'matches', item.selector or {})
    # A workload that is to have children never gets the sidecar itself, even before they exist.
    candidates: children | flatten if definition.spec.childResourceKinds else [workload]
    targets:
      each: candidates
      if: pod_path(item)
