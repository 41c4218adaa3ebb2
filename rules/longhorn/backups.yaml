rule: longhorn-backup-target
description: L8. Without a URL, the target is unavailable and nothing is listed from it. The data plane does every other sync.
watch: {kind: BackupTarget}
when: not object.spec.backupTargetURL
lookup:
  listed: {kinds: [BackupVolume, SystemBackup]}
let:
  is_due: object.spec.syncRequestedAt | timestamp(0) > object.status.lastSyncedAt | timestamp(0)
actions:
  - delete: listed
  - edit:
      status:
        available: false
        lastSyncedAt: "{{ object.spec.syncRequestedAt if is_due }}"
        conditions:
          - type: Unavailable
            status: "True"
            reason: Unavailable
            message: the backup target has no URL
            lastTransitionTime: "{{ now() }}"
---
rule: longhorn-backup-volume
description: L9. Expires failed Backups, and removes all with their BackupVolume. Only the objects go, never the stored data.
watch: {kind: BackupVolume}
lookup:
  backups: {kind: Backup, labels: {backup-volume: "{{ name }}"}}
let:
  minutes: setting('failed-backup-ttl')
actions:
  - delete: backups
    if: minutes > 0 and target.status.state in ['Error', 'Unknown'] and elapsed(target.metadata.creationTimestamp, minutes * 60)
onDelete:
  - delete: backups
---
rule: longhorn-backup
description: L10. Fails a Backup that has no volume, and asks for a sync of its BackupVolume once it is complete.
watch: {kind: Backup}
lookup:
  source: {kind: Volume, name: "{{ volume_name }}"}
  backup_volume: {kind: BackupVolume, name: "{{ volume_name }}"}
let:
  volume_name: object.metadata.labels['backup-volume']
when: object.spec.snapshotName and not object.status.lastSyncedAt
actions:
  - if: object.status.state == 'Completed' and volume_name
    actions:
      - create: {apiVersion: longhorn.io/v1beta2, kind: BackupVolume, metadata: {name: "{{ volume_name }}"}}
      - target: backup_volume
        edit:
          metadata: {annotations: {longhorn.io/last-completed-backup: "{{ name }}"}}
          spec: {syncRequestedAt: "{{ now() }}"}
      - edit: {status: {lastSyncedAt: "{{ now() }}"}}
  - if: object.status.state != 'Completed' and not source
    edit: {status: {state: Error, error: the volume does not exist, lastSyncedAt: "{{ now() }}"}}
  - if: object.status.state == 'Error'
    edit: {status: {lastSyncedAt: "{{ now() }}"}}
---
rule: longhorn-system-restore
description: L21. Starts the Job that rolls out a system backup. The Job reports the later states.
watch: {kind: SystemRestore}
when: not object.status.state and not deleting
actions:
  - {create: longhorn/system-rollout.yaml.j2, owned: true}
  - edit: {status: {state: Pending}}
