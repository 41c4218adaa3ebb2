values:
  registry: mirror.example.com
---
rule: mirror-images
description: Every image is pulled from the mirror, under the same path.
admit: {kind: Pod}
actions:
  - each: "['initContainers', 'containers']"
    as: group
    actions:
      - each: object.spec[group]
        as: container
        let:
          parts: container.image | image
          mirrored:
            value:
              registry: "{{ values.registry }}"
              tag: "{{ 'latest' if not parts.tag and not parts.digest }}"
        patch:
          spec:
            "{{ group }}":
              - name: "{{ container.name }}"
                image: "{{ parts | merge(mirrored) | toimage }}"
