setup:
  rules: [., testdata/stand-in.yaml]
  values: {namespace: default}
  given: {use: three-zones}
---
scenario: a node reports why it is not ready, and hands over what it owns
covers: [L5, L17, L29, fault-4]
given:
  Orphan/left: {spec: {nodeID: a, parameters: {DiskName: disk, DiskUUID: a-disk, DiskPath: /data}}}
steps:
  - expect:
      Node.longhorn.io/a:
        status: {region: north, zone: one, conditions: [{type: Ready, status: "True"}, {type: Schedulable, status: "True"}]}
      Orphan/left: {status: {ownerID: a, conditions: [{type: DataCleanable, status: "True"}]}}
  - change: {Node.longhorn.io/a: {spec: {disks: {disk: {evictionRequested: true}}}}}
  - expect: {Orphan/left: {status: {conditions: [{reason: DiskEvicted}]}}}
  - change: {Node.longhorn.io/a: {spec: {disks: {disk: {path: /moved}}}}}
  - expect: {Orphan/left: {status: {conditions: [{reason: DiskChanged}]}}}
  - change: {Node.longhorn.io/a: {spec: {disks: null}}}
  - expect: {Orphan/left: {status: {conditions: [{reason: DiskInvalid}]}}}
  - change: {Node.longhorn.io/a: {spec: {evictionRequested: true}}}
  - expect: {Orphan/left: {status: {conditions: [{reason: NodeEvicted}]}}}
  - advance: 1m
  - change: {Node/a: {spec: {unschedulable: true}}}
  - expect:
      Node.longhorn.io/a: {status: {conditions: [{lastTransitionTime: "{{ ago('1m') }}"}, {reason: KubernetesNodeCordoned}]}}
  - change: {Pod/longhorn-manager-a: {status: {conditions: [{type: Ready, status: "False"}]}}}
  - expect:
      Node.longhorn.io/a: {status: {conditions: [{reason: ManagerPodDown}, {}]}}
      Orphan/left: {status: {ownerID: a}}
  - mode: {stand-in-daemons: audit}
  - {delete: Pod/longhorn-manager-a, gracePeriod: 0}
  - expect:
      Node.longhorn.io/a: {status: {conditions: [{reason: ManagerPodMissing}, {}]}}
      Orphan/left: {status: {ownerID: {$matches: "^[bc]$"}, conditions: [{reason: NodeUnavailable}]}}
  - mode: {stand-in-daemons: enforce}
  - expect: {Orphan/left: {status: {ownerID: a}}}
  - change: {Node/a: {status: {conditions: [{type: Ready, status: "True"}, {type: DiskPressure, status: "True"}]}}}
  - expect: {Node.longhorn.io/a: {status: {conditions: [{status: "False", reason: KubernetesNodePressure}, {}]}}}
  - use: silent-after-restart
  - give: {use: volume, with: {replicas: 1}}
  - delete: [Node/b, Node/c]
  - absent: Node.longhorn.io/c
  - expect: {Node.longhorn.io/b: {status: {conditions: [{reason: KubernetesNodeGone}, {}]}}}
  - delete: Volume.longhorn.io/data
  - absent: Node.longhorn.io/b
---
scenario: a node without tags or disks takes them from its Kubernetes Node
covers: [L29]
steps:
  - change:
      Node/a:
        metadata:
          labels: {node.longhorn.io/create-default-disk: "true"}
          annotations: {node.longhorn.io/default-node-tags: '["ssd", "fast", "ssd"]'}
      Node/b:
        metadata:
          labels: {node.longhorn.io/create-default-disk: config}
          annotations: {node.longhorn.io/default-disks-config: '[{"name": "big", "path": "/big", "tags": ["hdd"]}]'}
      Node.longhorn.io/a: {spec: {disks: null}}
      Node.longhorn.io/b: {spec: {disks: null}}
  - expect: {Node.longhorn.io/a: {spec: {tags: [fast, ssd], disks: null}}}
  - {use: set, with: {name: create-default-disk-labeled-nodes, value: true}}
  - expect:
      Node.longhorn.io/a: {spec: {disks: {default-disk: {path: /var/lib/longhorn/, storageReserved: "{{ '30Gi' | quantity }}"}}}}
      Node.longhorn.io/b: {spec: {disks: {big: {path: /big, tags: [hdd], diskType: filesystem}}}}
---
scenario: an instance manager follows its Pod, its node and the settings
covers: [L5, L7, L11, fault-2, fault-5]
steps:
  - expect:
      InstanceManager/instance-manager-b7a34c3eaaaae71151cd5a7a8ee5f45c: {spec: {nodeID: a, type: aio}, status: {currentState: running, ip: 127.0.0.1}}
      Pod/instance-manager-b7a34c3eaaaae71151cd5a7a8ee5f45c:
        metadata: {labels: {longhorn.io/node: a, longhorn.io/instance-manager-image: imi-a21ea71c}}
        spec: {nodeName: a, restartPolicy: Never, containers: [{resources: {requests: {cpu: 480m}}}]}
  # 12% of 1,375 is 165, and 10% is 137.5.
  - change:
      Node/a: {status: {allocatable: {cpu: 1375m}}}
      Node.longhorn.io/b: {spec: {instanceManagerCPURequest: 1000}}
  - {use: set, with: {name: guaranteed-instance-manager-cpu, value: 10}}
  - count: {kind: Pod, labels: longhorn.io/node=a, matching: {spec: {containers: [{resources: {requests: {cpu: 138m}}}]}}, is: 1}
  - count: {kind: Pod, labels: longhorn.io/node=b, matching: {spec: {containers: [{resources: {requests: {cpu: "1"}}}]}}, is: 1}
  - {use: set, with: {name: guaranteed-instance-manager-cpu, value: 0}}
  - count: {kind: Pod, labels: longhorn.io/node, matching: {spec: {containers: [{resources: {requests: {cpu: {$not: null}}}}]}}, is: 1}
  - {use: set, with: {name: storage-network, value: net/storage}}
  - count: {kind: Pod, matching: {metadata: {annotations: {k8s.v1.cni.cncf.io/networks: net/storage@lhnet1}}}, is: 3}
  - use: silent-after-restart
  - mode: {stand-in-kubelet: audit}
  - change: {Node/a: {spec: {unschedulable: true}}}
  - change: {Pod/instance-manager-b7a34c3eaaaae71151cd5a7a8ee5f45c: {status: {phase: Failed}}}
  - count: {kind: InstanceManager, matching: {status: {currentState: error}}, is: 1}
  - count: {kind: Pod, labels: longhorn.io/node=a, is: 0}
  - change: {Node/a: {spec: {unschedulable: false}}}
  - change: {Pod/instance-manager-b7a34c3eaaaae71151cd5a7a8ee5f45c: {status: {phase: Running}}}
  - count: {kind: InstanceManager, matching: {status: {currentState: starting}}, is: 1}
  - mode: {stand-in-kubelet: enforce}
  - {use: power, with: {node: c, up: false}}
  - count: {kind: InstanceManager, matching: {spec: {nodeID: c}, status: {currentState: unknown}}, is: 1}
  - give: {use: volume, with: {replicas: 1}}
  - {use: ticket, with: {node: b}}
  - {use: set, with: {name: default-instance-manager-image, value: "manager:2"}}
  - count: {kind: InstanceManager, matching: {spec: {image: "manager:2"}}, is: 3}
  - count: {kind: InstanceManager, is: 4}
---
scenario: a drain waits for the last healthy replica to have a sibling
covers: [L11]
steps:
  - give: {use: volume, with: {replicas: 1}}
  - use: ticket
  - change: {Node/a: &cordoned {spec: {unschedulable: true}}, Node/b: *cordoned}
  - count: {kind: PodDisruptionBudget, is: 3}
  - change: {Volume.longhorn.io/data: {spec: {numberOfReplicas: 2}}}
  - count: {kind: PodDisruptionBudget, matching: {spec: {selector: {matchLabels: {longhorn.io/node: b}}}}, is: 0}
  - count: {kind: PodDisruptionBudget, is: 2}
  - change: {Node/c: *cordoned}
  - count: {kind: PodDisruptionBudget, is: 3}
  - {use: set, with: {name: node-drain-policy, value: allow-if-replica-is-stopped}}
  - count: {kind: PodDisruptionBudget, is: 3}
  - {use: set, with: {name: node-drain-policy, value: always-allow}}
  - count: {kind: PodDisruptionBudget, is: 1}
  - {use: set, with: {name: node-drain-policy, value: allow-if-replica-is-stopped}}
  - use: withdraw
  - count: {kind: PodDisruptionBudget, is: 0}
  - change: {Node/a: &open {spec: {unschedulable: false}}, Node/b: *open, Node/c: *open}
  - delete: Setting/node-drain-policy
  - {use: set, with: {name: kubernetes-cluster-autoscaler-enabled, value: true}}
  - count: {kind: PodDisruptionBudget, is: 1}
  - use: silent-after-restart
---
scenario: an engine image is deployed, takes over the volumes, and the old one goes an hour later
covers: [L4, fault-2]
steps:
  - give: [{use: volume, with: {replicas: 1}}]
  - expect:
      EngineImage/ei-74783864: {status: {state: deployed, refCount: 3, noRefSince: "", nodeDeploymentMap: {a: true, b: true, c: true}}}
      DaemonSet/engine-image-ei-74783864: {spec: {updateStrategy: {rollingUpdate: {maxUnavailable: 100%}}}}
  - mode: {stand-in-kubelet: audit}
  - {use: set, with: {name: concurrent-automatic-engine-upgrade-per-node-limit, value: 1}}
  - {use: set, with: {name: default-engine-image, value: "engine:2"}}
  - count:
      kind: EngineImage
      matching: {status: {state: deploying, nodeDeploymentMap: {a: false}, conditions: [{type: ready, reason: daemonSet}]}}
      is: 1
  - expect: {Volume.longhorn.io/data: {spec: {engineImage: "longhornio/longhorn-engine:v1.5.1"}}}
  - mode: {stand-in-kubelet: enforce}
  - expect:
      Volume.longhorn.io/data: {status: {currentImage: "engine:2"}}
      EngineImage/ei-74783864: {status: {refCount: 0, noRefSince: "{{ now() }}"}}
  - advance: 59m
  - count: {kind: EngineImage, is: 2}
  - advance: 1m
  - absent: [EngineImage/ei-74783864, DaemonSet/engine-image-ei-74783864]
  - give: {EngineImage/misnamed: {spec: {image: "engine:3"}}}
  - failing: {rule: longhorn-engine-image, message: must be named ei-}
