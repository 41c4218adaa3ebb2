rule: add-services
description: Every virtual machine can be reached over SSH.
watch: {apiVersion: kubevirt.io/v1, kind: VirtualMachineInstance}
actions:
  - apply:
      apiVersion: v1
      kind: Service
      metadata:
        name: "{{ object.metadata.name }}"
        ownerReferences:
          - apiVersion: kubevirt.io/v1
            kind: VirtualMachineInstance
            name: "{{ object.metadata.name }}"
            uid: "{{ object.metadata.uid }}"
      spec:
        type: ClusterIP
        ports: [{protocol: TCP, port: 22}]
        selector: {kubevirt.io/domain: "{{ object.metadata.name }}"}
