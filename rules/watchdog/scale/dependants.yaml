# Lowers or raises `values.guard.dependants` in the guard's namespace, or else in `home`, as the rule's `verdict` says.
# All progress is in the dependants' annotations, so each pass finds the next move from the cluster alone.
shared:
  let:
    prefix: "'dependency-watchdog.gardener.cloud/'"
    ignore_key: prefix ~ 'ignore-scaling'
    count_key: prefix ~ 'replicas'
    lowered_key: prefix ~ 'meltdown-protection-active'
    # Each guard that wants a dependant down leaves a claim on it, and the last to withdraw raises it.
    claim_key: prefix ~ (('down-for-' ~ values.guard.name) | truncname)
    other_claims:
      args: [workload]
      value: workload.metadata.annotations | pick_prefix(prefix ~ 'down-for-') | omit(claim_key)
    is_lowered:
      args: [workload]
      value: lowered_key in workload.metadata.annotations
    is_ignored:
      args: [workload]
      value: workload.metadata.annotations[ignore_key] | tobool(false)
  actions:
    scale-dependants:
      - let:
          kinds:
            each: values.guard | jsonpath('$..ref')
            key: item.apiVersion ~ '/' ~ item.kind
          by_kind_and_name:
            each: kinds
            lookup:
              # Kinds and names that are known at load keep the watches and the rights narrow.
              candidates:
                apiVersion: "{{ item.value.apiVersion }}"
                kind: "{{ item.value.kind }}"
                kinds: "{{ values.guard | jsonpath('$..ref') }}"
                namespace: "{{ values.guard.namespace or home }}"
                names: "{{ values.guard | jsonpath('$..ref.name') | unique | list }}"
            key: item.key
            value: candidates | index_by('metadata.name')
          find_workload:
            args: [ref]
            value: by_kind_and_name[ref.apiVersion ~ '/' ~ ref.kind][ref.name] | default(none)
          dependants:
            each: values.guard.dependants
            let:
              workload: find_workload(item.ref)
              replicas: workload.spec.replicas | required('a dependant needs spec.replicas')
              has_pods: workload.status.readyReplicas > 0
              earlier_count: workload.metadata.annotations[count_key] | default(1) | toint(-1)
              state:
                cases:
                  - {if: not workload, value: "'done' if item.optional else 'missing'"}
                  - {if: is_ignored(workload), value: "'done'"}
                  - {if: verdict == 'down' and replicas > 0, value: "'to be lowered'"}
                  - {if: verdict == 'down', value: "'stopping' if item.awaited and has_pods else 'done'"}
                  - {if: replicas > 0, value: "'starting' if item.awaited and not has_pods else 'done'"}
                  - {if: not is_lowered(workload), value: "'done'"}
                  - {if: other_claims(workload), value: "'kept down by another guard'"}
                  - {if: earlier_count < 0, value: "'annotated with a bad count'"}
                  - {value: "'to be raised'"}
              prerequisites_met:
                each: item.after
                as: other
                let:
                  available: find_workload(other.ref).status.availableReplicas or 0
                value: available == 0 if verdict == 'down' else available >= item.least
            value:
              name: "{{ item.ref.kind }} {{ item.ref.name }}"
              workload: "{{ workload }}"
              state: "{{ state }}"
              level: "{{ item[verdict].level }}"
              delay: "{{ item[verdict].delay }}"
              is_free: "{{ prerequisites_met | all }}"
              count: "{{ [earlier_count, item.least] | max }}"
          unfinished: dependants | rejectattr('state', 'eq', 'done') | sort(attribute='level')
          current_level: (unfinished | find(is_free=true)).level
          # A delay runs from the dependant's turn, and is dropped if the verdict changes meanwhile.
          due:
            args: [state]
            each: dependants
            let:
              has_turn: item.state == state and not item.level > current_level
            if: held(has_turn, item.delay, [item.name, state]) and item.is_free
          to_lower: due('to be lowered')
          to_raise: due('to be raised')
          workloads: dependants | map(attribute='workload') | list

        actions:
          # The count is written down first, so that no crash can lose it.
          - each: to_lower
            target: item.workload
            edit:
              metadata:
                annotations:
                  "{{ count_key }}": "{{ target.spec.replicas }}"
                  "{{ lowered_key }}": ""
                  "{{ claim_key }}": ""
          - {each: to_lower, target: item.workload, scale: 0}
          - {each: to_raise, target: item.workload, scale: "{{ item.count }}"}

          - target: workloads
            if: verdict == 'down' and is_lowered(target) and not is_ignored(target)
            edit: {metadata: {annotations: {"{{ claim_key }}": ""}}}
          - target: workloads
            if: verdict == 'up' and other_claims(target)
            edit: {metadata: {annotations: {"{{ claim_key }}": null}}}
          - target: workloads
            if: verdict == 'up' and target.spec.replicas > 0 and not other_claims(target)
            edit: {metadata: {annotations: {"{{ count_key }}": null, "{{ lowered_key }}": null, "{{ claim_key }}": null}}}
          - target: workloads
            if: is_ignored(target)
            edit: {metadata: {annotations: {"{{ lowered_key }}": null, "{{ claim_key }}": null}}}

          - each: unfinished
            if: item.state in ['missing', 'annotated with a bad count']
            deny: "{{ item.name }} is {{ item.state }}"
          - wait: unfinished | map(attribute='state') | difference(['starting', 'stopping']) == []
            message: "{{ unfinished[0].name }} is {{ unfinished[0].state }}"
