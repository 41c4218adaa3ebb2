shared:
  let:
    # Where an object keeps its Pod spec, as a list of keys; none if it has none.
    pod_path:
      args: [resource]
      cases:
        - {if: resource.spec.containers is sequence, value: [spec]}
        - {if: resource.spec.template.spec.containers is sequence, value: [spec, template, spec]}
        - if: resource.spec.jobTemplate.spec.template.spec.containers is sequence
          value: [spec, jobTemplate, spec, template, spec]

    # What a trait adds to a Pod spec.
    additions:
      args: [trait]
      let:
        # A custom workload's schema may not say that these lists are keyed.
        keyed: {value: {$key: name}}
        container: trait.spec.container and trait.spec.container | merge(keyed)
        native: container and trait.metadata.annotations[values.annotations.native] | default(values.native) | tobool
        volumes:
          each: trait.spec.volumes | map(attribute='name') | unique
          value: (trait.spec.volumes | index_by('name'))[item] | merge(keyed)
      value:
        containers: "{{ [container] if container and not native }}"
        initContainers: "{{ [container | merge({'restartPolicy': 'Always'})] if native }}"
        volumes: "{{ volumes if volumes }}"

    # The names in a Pod spec. Init containers share theirs with the others.
    names:
      args: [pod]
      let:
        containers:
          each: pod.containers | concat(pod.initContainers)
          value: "'container named ' ~ item.name"
        volumes:
          each: pod.volumes
          value: "'volume named ' ~ item.name"
      value: containers + volumes
