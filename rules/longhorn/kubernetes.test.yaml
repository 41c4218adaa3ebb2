setup:
  rules: [., testdata/stand-in.yaml]
  values: {namespace: default}
  given: {use: one-node}
---
fixture: deployment
args: {name: csi-attacher}
objects:
  Deployment/{{ name }}:
    metadata: {labels: {longhorn.io/managed-by: longhorn-manager}}
    spec:
      selector: {matchLabels: {app: "{{ name }}"}}
      template:
        metadata: {labels: {app: "{{ name }}"}}
        spec: {tolerations: [{key: theirs, operator: Exists}], containers: [{name: csi, image: csi}]}
---
scenario: placement settings reach managed workloads, and wait for volumes to detach
covers: [L7, L33, fault-9]
given: [{use: deployment}, {use: volume, with: {replicas: 1}}]
steps:
  - {use: set, with: {name: taint-toleration, value: "role=storage:NoSchedule; spot:NoExecute"}}
  - {use: set, with: {name: system-managed-components-node-selector, value: "disk:ssd;rack:1"}}
  - expect:
      Deployment/csi-attacher:
        spec:
          template:
            spec:
              nodeSelector: {disk: ssd, rack: "1"}
              tolerations:
                - {key: theirs}
                - {key: role, operator: Equal, value: storage, effect: NoSchedule}
                - {key: spot, operator: Exists, effect: NoExecute}
      DaemonSet/engine-image-ei-74783864: {spec: {template: {spec: {nodeSelector: {disk: ssd}}}}}
  - count: {kind: Pod, labels: longhorn.io/node, matching: {spec: {nodeSelector: {disk: ssd}, tolerations: {$contains: [{key: role}]}}}, is: 1}
  - {use: set, with: {name: taint-toleration, value: ""}}
  - expect: {Deployment/csi-attacher: {spec: {template: {spec: {tolerations: [{key: theirs}]}}}}}
  - absent: PodDisruptionBudget/csi-attacher
  - use: ticket
  - give: {Setting/priority-class: {value: high}}
    denied: only while every volume is detached
  - change: {PodDisruptionBudget/csi-attacher: {spec: {minAvailable: 0}}}
  - expect: {PodDisruptionBudget/csi-attacher: {spec: {minAvailable: 1, selector: {matchLabels: {app: csi-attacher}}}}}
  - use: withdraw
  - absent: PodDisruptionBudget/csi-attacher
---
scenario: ConfigMaps give the StorageClass and the default settings
covers: [L31, fault-9, fault-14]
given:
  ConfigMap/longhorn-storageclass:
    data:
      storageclass.yaml: |
        apiVersion: storage.k8s.io/v1
        kind: StorageClass
        provisioner: driver.longhorn.io
        allowVolumeExpansion: true
        parameters: {numberOfReplicas: "3"}
  ConfigMap/longhorn-default-setting:
    data:
      default-setting.yaml: |
        default-replica-count: 2
        no-such-setting: 1
        auto-salvage: perhaps
        priority-class: [unclosed
        backup-target:
        replica-soft-anti-affinity: true
steps:
  - expect:
      Setting/default-replica-count: {value: "2"}
      Setting/replica-soft-anti-affinity: {value: "true"}
      Setting/auto-salvage: {value: "true"}
      Setting/priority-class: {value: ""}
  - event: {reason: BadDefaultSetting, count: 3}
  - change:
      Setting/default-replica-count: {value: "5"}
      StorageClass/longhorn: {allowVolumeExpansion: false}
  - expect:
      Setting/default-replica-count: {value: "5"}
      StorageClass/longhorn: {allowVolumeExpansion: true}
  - use: silent-after-restart
  - change:
      ConfigMap/longhorn-default-setting: {data: {default-setting.yaml: "default-replica-count: 1"}}
      ConfigMap/longhorn-storageclass:
        data: {storageclass.yaml: "{kind: StorageClass, provisioner: driver.longhorn.io, parameters: {numberOfReplicas: '1'}}"}
  - expect:
      Setting/default-replica-count: {value: "1"}
      StorageClass/longhorn: {parameters: {numberOfReplicas: "1"}}
---
scenario: a volume remembers who used it last
covers: [L28, fault-12]
given: [{use: volume, with: {replicas: 1}}, {use: claim}, {use: workload}]
steps:
  - expect:
      Volume.longhorn.io/data:
        status:
          kubernetesStatus: &used
            pvName: pv-data
            pvStatus: Bound
            namespace: shop
            pvcName: data
            workloadsStatus: [{podName: db-0, podStatus: Running, workloadName: db, workloadType: StatefulSet}]
            lastPodRefAt: ""
            lastPVCRefAt: ""
  - {delete: Pod/shop/db-0, gracePeriod: 0}
  - advance: 1m
  - expect: {Volume.longhorn.io/data: {status: {kubernetesStatus: {<<: *used, lastPodRefAt: "{{ ago('1m') }}"}}}}
  - give: {use: workload}
  - expect: {Volume.longhorn.io/data: {status: {kubernetesStatus: *used}}}
  - stop
  - delete: PersistentVolume/pv-data
  - start
  - expect:
      Volume.longhorn.io/data:
        status: {kubernetesStatus: {<<: *used, pvName: "", pvStatus: "", lastPodRefAt: "{{ now() }}", lastPVCRefAt: "{{ now() }}"}}
  - give:
      PersistentVolume/other:
        spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: io.rancher.longhorn, volumeHandle: data}}
  - expect: {Volume.longhorn.io/data: {status: {kubernetesStatus: {pvName: other, pvcName: "", workloadsStatus: null, lastPVCRefAt: ""}}}}
---
scenario: Pods are freed from a down node, and restarted after a remount request
covers: [L30, fault-1, fault-13]
given:
  - {use: volume, with: {replicas: 1}}
  - {use: claim}
  - {use: workload}
  - {use: workload, with: {name: stuck, node: gone}}
  - {use: workload, with: {name: web, node: gone, owner: ReplicaSet}}
  - VolumeAttachment.storage.k8s.io/data-on-gone:
      metadata: {finalizers: [example.com/attacher]}
      spec: {attacher: driver.longhorn.io, nodeName: gone, source: {persistentVolumeName: pv-data}}
steps:
  - {delete: [Pod/shop/stuck, Pod/shop/web], gracePeriod: 1}
  - expect: {VolumeAttachment.storage.k8s.io/data-on-gone: {metadata: {deletionTimestamp: null}}}
  - {use: set, with: {name: node-down-pod-deletion-policy, value: delete-statefulset-pod}}
  - advance: 1m
  - expect:
      VolumeAttachment.storage.k8s.io/data-on-gone: {metadata: {deletionTimestamp: {$not: null}}}
      Pod/shop/stuck: {}
  - change: {VolumeAttachment.storage.k8s.io/data-on-gone: {metadata: {finalizers: null}}}
  - absent: Pod/shop/stuck
  - expect: {Pod/shop/web: {}}
  - change: {Volume.longhorn.io/data: {status: {remountRequestedAt: "{{ now() }}"}}}
  - give: {use: workload, with: {name: later}}
  - advance: 4s
  - expect: {Pod/shop/db-0: {metadata: {deletionTimestamp: null}}}
  - advance: 1s
  - expect:
      Pod/shop/db-0: {metadata: {deletionGracePeriodSeconds: 30}}
      Pod/shop/later: {metadata: {deletionTimestamp: null}}
---
scenario: a recurring job keeps its CronJob, and takes its labels with it
covers: [L16, fault-8, fault-9]
given:
  - {use: volume, with: {replicas: 1}}
  - {use: claim}
  - RecurringJob/nightly: {spec: {cron: "0 2 * * *", task: backup, groups: [own, common]}}
    RecurringJob/weekly: {spec: {cron: "0 2 * * 0", task: backup, groups: [common]}}
steps:
  - change:
      CronJob/nightly: {spec: {schedule: "* * * * *"}}
      Volume.longhorn.io/data: &labelled
        metadata:
          labels: {recurring-job.longhorn.io/nightly: enabled, recurring-job-group.longhorn.io/own: enabled, recurring-job-group.longhorn.io/common: enabled}
      PersistentVolumeClaim/shop/data: *labelled
  - expect:
      CronJob/nightly:
        metadata: {labels: {recurring-job.longhorn.io: nightly}}
        spec: {schedule: "0 2 * * *", concurrencyPolicy: Forbid, failedJobsHistoryLimit: 1, jobTemplate: {spec: {backoffLimit: 3}}}
  - stop
  - delete: RecurringJob/nightly
  - start
  - absent: [RecurringJob/nightly, CronJob/nightly]
  - expect:
      Volume.longhorn.io/data: &stripped
        metadata:
          labels: {recurring-job.longhorn.io/nightly: null, recurring-job-group.longhorn.io/own: null, recurring-job-group.longhorn.io/common: enabled}
      PersistentVolumeClaim/shop/data: *stripped
---
scenario: the upgrade checker records the versions that it hears of, until it is turned off
covers: [L7]
values: {upgradeChecker: {enabled: true, url: "http://127.0.0.1"}}
steps:
  - probe:
      endpoint: upgrade-responder
      status: 200
      body: {versions: [{name: v1.6.0, tags: [latest]}, {name: v1.5.3, tags: [stable]}, {name: v1.4.4, tags: [stable]}]}
  - probe: {endpoint: upgrade-responder, error: timed out}
  - expect:
      Setting/latest-longhorn-version: {value: v1.6.0}
      Setting/stable-longhorn-versions: {value: "v1.4.4,v1.5.3"}
  - {use: set, with: {name: upgrade-checker, value: false}}
  - absent: Setting/latest-longhorn-version
