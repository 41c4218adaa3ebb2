setup:
  values:
    original: {endpoint: present, image: "registry.example.com/watchdog:v0.6.1"}
  given:
    - Namespace/garden: {}
    - {crd: autoscaling.k8s.io/v1beta2/VerticalPodAutoscaler}
---
scenario: the endpoint role
covers: [W17, W18, W19, W20, W21, W22]
steps:
  - exactly:
      ConfigMap/garden/dependency-watchdog-endpoint-config-885b78df:
        metadata:
          labels: {app: dependency-watchdog-endpoint, resources.gardener.cloud/garbage-collectable-reference: "true"}
        immutable: true
        data: {dep-config.yaml: "namespace: \"\"\nservices: null\n"}
  - expect:
      ServiceAccount/garden/dependency-watchdog-endpoint: {}
      ClusterRole/gardener.cloud:dependency-watchdog-endpoint:cluster-role:
        rules:
          - {apiGroups: [""], resources: [endpoints], verbs: [get, list, watch]}
          - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
      ClusterRoleBinding/gardener.cloud:dependency-watchdog-endpoint:cluster-role-binding:
        roleRef: {kind: ClusterRole, name: "gardener.cloud:dependency-watchdog-endpoint:cluster-role"}
        subjects: &account [{kind: ServiceAccount, namespace: garden, name: dependency-watchdog-endpoint}]
      Role/garden/gardener.cloud:dependency-watchdog-endpoint:role:
        rules: [{apiGroups: [""], resources: [endpoints, events], verbs: [create, get, update, patch]}]
      RoleBinding/garden/gardener.cloud:dependency-watchdog-endpoint:role-binding:
        roleRef: {kind: Role, name: "gardener.cloud:dependency-watchdog-endpoint:role"}
        subjects: *account
      Deployment/garden/dependency-watchdog-endpoint:
        metadata:
          labels: {role: dependency-watchdog-endpoint}
          annotations: &reference
            reference.resources.gardener.cloud/configmap-5b3cabbd: dependency-watchdog-endpoint-config-885b78df
        spec:
          replicas: 1
          revisionHistoryLimit: 2
          selector: {matchLabels: {role: dependency-watchdog-endpoint}}
          template:
            metadata:
              annotations: *reference
              labels:
                $exactly:
                  role: dependency-watchdog-endpoint
                  networking.gardener.cloud/to-dns: allowed
                  networking.gardener.cloud/to-seed-apiserver: allowed
            spec:
              serviceAccountName: dependency-watchdog-endpoint
              terminationGracePeriodSeconds: 5
              containers:
                - name: dependency-watchdog
                  image: registry.example.com/watchdog:v0.6.1
                  imagePullPolicy: IfNotPresent
                  command:
                    - /usr/local/bin/dependency-watchdog
                    - --config-file=/etc/dependency-watchdog/config/dep-config.yaml
                    - --deployed-namespace=garden
                    - --watch-duration=5m
                  ports: [{name: metrics, containerPort: 9643}]
                  resources: {requests: {cpu: 200m, memory: 256Mi}, limits: {cpu: 500m, memory: 512Mi}}
                  volumeMounts: [{name: config, mountPath: /etc/dependency-watchdog/config, readOnly: true}]
              volumes: [{name: config, configMap: {name: dependency-watchdog-endpoint-config-885b78df}}]
      VerticalPodAutoscaler/garden/dependency-watchdog-endpoint-vpa:
        spec:
          targetRef: {apiVersion: apps/v1, kind: Deployment, name: dependency-watchdog-endpoint}
          updatePolicy: {updateMode: Auto}
          resourcePolicy: {containerPolicies: [{containerName: "*", minAllowed: {cpu: 25m, memory: 25Mi}}]}
  - absent: Deployment/garden/dependency-watchdog-probe
  - restart
  - writes: 0
---
scenario: the probe role, beside the other
covers: [W17, W18, W20, W21, W22]
values: {original: {probe: present}}
steps:
  - count: {kind: Deployment, is: 2}
  - count: {kind: ConfigMap, labels: app=dependency-watchdog-probe, matching: {data: {dep-config.yaml: "namespace: \"\"\nprobes: null\n"}}, is: 1}
  - expect:
      ClusterRole/gardener.cloud:dependency-watchdog-probe:cluster-role:
        rules:
          - {apiGroups: [extensions.gardener.cloud], resources: [clusters], verbs: [get, list, watch]}
          - {apiGroups: [""], resources: [namespaces, secrets], verbs: [get, list, watch]}
          - {apiGroups: [apps], resources: [deployments, deployments/scale], verbs: [get, list, watch, update]}
      Deployment/garden/dependency-watchdog-probe:
        spec:
          template:
            metadata:
              labels:
                networking.gardener.cloud/to-all-shoot-apiservers: allowed
                networking.gardener.cloud/to-public-networks: allowed
                networking.gardener.cloud/to-private-networks: allowed
            spec:
              containers:
                - command:
                    - /usr/local/bin/dependency-watchdog
                    - probe
                    - --config-file=/etc/dependency-watchdog/config/dep-config.yaml
                    - --deployed-namespace=garden
                    - --qps=20.0
                    - --burst=100
                    - --v=4
      VerticalPodAutoscaler/garden/dependency-watchdog-probe-vpa:
        spec: {resourcePolicy: {containerPolicies: [{minAllowed: {memory: 50Mi}}]}}
---
scenario: a new configuration is a new ConfigMap, and the old one goes
covers: [W17, W19]
steps:
  - values: {services: {etcd: {dependantPods: [{selector: {matchLabels: {role: apiserver}}}]}}}
  - absent: ConfigMap/garden/dependency-watchdog-endpoint-config-885b78df
  - expect:
      "ConfigMap/garden/{{ get('Deployment/garden/dependency-watchdog-endpoint').spec.template.spec.volumes[0].configMap.name }}":
        data: {dep-config.yaml: {$contains: "role: apiserver"}}
  - expect:
      Deployment/garden/dependency-watchdog-endpoint:
        spec: {template: {metadata: {annotations: {reference.resources.gardener.cloud/configmap-5b3cabbd: null}}}}
---
scenario: it waits for health, and fails after two minutes without
covers: [W23]
steps:
  - advance: 1m59s
  - waiting: {rule: watchdog-original-endpoint-health}
  - advance: 1s
  - failing: {rule: watchdog-original-endpoint-health, message: not been healthy for two minutes}
  - change:
      Deployment/garden/dependency-watchdog-endpoint:
        status: {observedGeneration: 1, conditions: [{type: Available, status: "True"}]}
  - failing: {count: 0}
  - waiting: {count: 0}
  - change:
      Deployment/garden/dependency-watchdog-endpoint:
        status: {conditions: [{type: Available, status: "True"}, {type: ReplicaFailure, status: "True"}]}
  - waiting: {rule: watchdog-original-endpoint-health}
---
scenario: an absent role leaves nothing behind, and spares the other
covers: [W23]
values: {original: {probe: present}}
steps:
  - values: {original: {endpoint: absent}}
  - absent:
      - ConfigMap/garden/dependency-watchdog-endpoint-config-885b78df
      - ServiceAccount/garden/dependency-watchdog-endpoint
      - ClusterRole/gardener.cloud:dependency-watchdog-endpoint:cluster-role
      - ClusterRoleBinding/gardener.cloud:dependency-watchdog-endpoint:cluster-role-binding
      - Role/garden/gardener.cloud:dependency-watchdog-endpoint:role
      - RoleBinding/garden/gardener.cloud:dependency-watchdog-endpoint:role-binding
      - Deployment/garden/dependency-watchdog-endpoint
      - VerticalPodAutoscaler/garden/dependency-watchdog-endpoint-vpa
  - expect: {Deployment/garden/dependency-watchdog-probe: {}}
---
scenario: delivery through a ManagedResource
covers: [W23]
values: {original: {delivery: managedResource}}
given: {crd: resources.gardener.cloud/v1alpha1/ManagedResource}
steps:
  - absent: Deployment/garden/dependency-watchdog-endpoint
  - expect:
      ManagedResource/garden/dependency-watchdog-endpoint:
        spec: {class: seed, keepObjects: false, secretRefs: [{name: managedresource-dependency-watchdog-endpoint}]}
      Secret/garden/managedresource-dependency-watchdog-endpoint:
        stringData:
          clusterrole____gardener.cloud_dependency-watchdog-endpoint_cluster-role.yaml: {$contains: "kind: ClusterRole"}
          deployment__garden__dependency-watchdog-endpoint.yaml: {$contains: --watch-duration=5m}
  - assert: get('Secret/garden/managedresource-dependency-watchdog-endpoint').data | length == 8
  - change:
      ManagedResource/garden/dependency-watchdog-endpoint:
        status: {conditions: [{type: ResourcesApplied, status: "True"}, {type: ResourcesHealthy, status: "True"}]}
  - waiting: {rule: watchdog-original-endpoint-health}
  - change: {ManagedResource/garden/dependency-watchdog-endpoint: {status: {observedGeneration: 1}}}
  - waiting: {count: 0}
  - values: {original: {endpoint: absent}}
  - absent: [ManagedResource/garden/dependency-watchdog-endpoint, Secret/garden/managedresource-dependency-watchdog-endpoint]
