groups:
  - name: kuberule
    rules:
      - alert: KuberuleDown
        expr: absent(kuberule_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No kuberule process reports metrics.
      - alert: KuberuleNoLeader
        expr: max by (job) (kuberule_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.job }} holds the Lease, so no rule acts."
      - alert: KuberuleBundleBroken
        expr: max by (job, bundle) (kuberule_bundle_broken) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The latest edit of bundle {{ $labels.bundle }} was refused. `kuberule status` says why."
      - alert: KuberuleRuleFailing
        expr: max by (job, rule) (kuberule_rule_objects{state="failing"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Rule {{ $labels.rule }} fails for {{ $value }} objects. `kuberule status` shows the last error."
      - alert: KuberuleRuleBlocked
        expr: max by (job, rule) (kuberule_rule_blocked) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Rule {{ $labels.rule }} cannot start: it lacks a kind or a permission."
      - alert: KuberuleRemovalHeldBack
        expr: max by (job, rule) (kuberule_rule_objects{state="held_back"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Rule {{ $labels.rule }} would take back its work for {{ $value }} objects, and waits for consent."
      - alert: KuberuleQueueBacklog
        expr: (min_over_time(kuberule_rule_queue_depth[15m]) > 100) and on (job, instance) kuberule_leader == 1
        labels: {severity: warning}
        annotations:
          summary: "Rule {{ $labels.rule }} has had over 100 objects queued for 15 minutes."
