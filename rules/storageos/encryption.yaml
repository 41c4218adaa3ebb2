rule: storageos-pvc-encryption
description: A claim that asks for encryption is admitted only with a key.
enabled: values.encryption.enabled
admit: {kind: PersistentVolumeClaim, namespace: "*", failurePolicy: Fail}
lookup:
  namespace_key: {kind: Secret, name: storageos-namespace-key}
  existing: {kind: Secret, name: "{{ chosen_name }}"}
let:
  class: class_of(object)
  asked: (class.parameters | merge(object.metadata.labels))['storageos.com/encryption'] | default(false)
  is_encrypted: asked | tobool(default=none)
  chosen_name: object.metadata.annotations['storageos.com/encryption-secret-name']
  chosen_namespace: object.metadata.annotations['storageos.com/encryption-secret-namespace']
  secret_name: chosen_name or 'storageos-volume-key-' ~ uuid()
  labels:
    value:
      app.kubernetes.io/name: storageos
      app.kubernetes.io/component: storageos-api-manager
      app.kubernetes.io/part-of: storageos
      app.kubernetes.io/managed-by: storageos-operator
  key: random_bytes(64)
  salt: random_bytes(32)
  cbc_iv: random_bytes(16)
  wrapping_key: namespace_key.data.key | b64bytes | hkdf_sha256(salt=salt)
# A class that does not exist yet may turn out to be ours, and a claim cannot be given a key later.
when: (not class or class.provisioner == values.driver) and is_encrypted != false
actions:
  - if: is_encrypted is none
    deny: storageos.com/encryption must be true or false
  - if: chosen_namespace is defined and chosen_namespace != request.namespace
    deny: the encryption secret must be in the claim's own namespace
  - if: not existing
    actions:
      - if: not namespace_key
        create:
          apiVersion: v1
          kind: Secret
          metadata: {name: storageos-namespace-key, labels: "{{ labels }}"}
          type: Opaque
          data: {key: "{{ random_bytes(32) }}"}
      - if: not namespace_key.data.key
        deny: the Secret storageos-namespace-key has no `key`
      - create:
          apiVersion: v1
          kind: Secret
          metadata:
            name: "{{ secret_name }}"
            labels: "{{ labels | merge({'storageos.com/pvc': object.metadata.name | default('') | truncname}) | compact }}"
          type: Opaque
          data:
            key: "{{ key }}"
            iv: "{{ salt }}"
            vuk: "{{ cbc_iv | concat(key | aes_cbc(wrapping_key, cbc_iv, padding=false)) }}"
            hmac: "{{ key | hmac_sha256(salt) }}"
  - patch:
      metadata:
        annotations:
          storageos.com/encryption-secret-name: "{{ secret_name }}"
          storageos.com/encryption-secret-namespace: "{{ request.namespace }}"
