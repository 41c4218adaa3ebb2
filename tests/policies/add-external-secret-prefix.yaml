rule: add-external-secret-prefix
description: An ExternalSecret reads only keys under a prefix.
admit: {apiVersion: external-secrets.io/v1beta1, kind: ExternalSecret, operations: [CREATE, UPDATE]}
actions:
  - each: range(object.spec.data | length)
    as: index
    edit:
      - op: replace
        path: /spec/data/{{ index }}/remoteRef/key
        value: prefix-{{ object.spec.data[index].remoteRef.key | trimprefix('prefix-') }}
