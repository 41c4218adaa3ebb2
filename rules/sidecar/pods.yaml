rule: sidecar-pods
description: Adds to a new Pod the containers and volumes of the SidecarTraits that its annotation names.
enabled: values.injectPods
admit: {kind: Pod}
when: wanted
let:
  wanted: object.metadata.annotations[values.annotations.inject] | split(',') | map('trim') | select | unique | list
lookup:
  traits: {kind: SidecarTrait, names: "{{ wanted }}"}
actions:
  - each: range(wanted | length)
    as: position
    let:
      trait: traits[position]
      earlier:
        each: traits[:position] | select
        value: names(additions(item))
      clashes: names(object.spec) | concat(earlier | flatten) | intersect(names(additions(trait)))
    actions:
      - if: not trait
        warn: "SidecarTrait {{ wanted[position] }} not found"
      - if: clashes
        warn: "SidecarTrait {{ wanted[position] }} is left out: the Pod or an earlier trait has a {{ clashes[0] }}"
      - if: trait and not clashes
        patch: sidecar/additions.yaml.j2
