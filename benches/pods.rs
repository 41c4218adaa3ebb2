//! 10,000 Pods in view of a rule that has next to nothing to do, and updates to them that call for no action.

use std::{cell::Cell, fs};

use serde_json::{Value, json};

use crate::{
    measure::{ROUNDS, Scale, Usage, heading, kopf, medians, row, send_all, start_go, start_kuberule},
    support::{ControlPlane, Options, Process, eventually},
};

const RULE: &str = "
rule: flag-failed-pods
watch: {kind: Pod}
when: object.status.phase == 'Failed'
actions:
  - patch: {metadata: {labels: {LABEL: 'true'}}}
";

const PODS: &str = "/api/v1/namespaces/default/pods";

pub fn pod(at: usize) -> Value {
    let container = |name: &str, port: u16| {
        json!({
            "name": name,
            "image": format!("example.org/shop/{name}:1.{}.0", at % 20),
            "ports": [{"name": name, "containerPort": port}],
            "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "SHARD", "value": at.to_string()}],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": port}},
            "volumeMounts": [{"name": "config", "mountPath": "/etc/config"}],
        })
    };
    json!({
        "metadata": {"name": format!("shop-{at}"), "labels": {"app": format!("shop-{}", at / 10), "tier": "web"}},
        "spec": {
            "containers": [container("app", 8080), container("proxy", 9090)],
            "volumes": [{"name": "config", "configMap": {"name": "shop"}}],
        },
    })
}

fn status(at: usize, phase: &str, restarts: usize) -> (&'static str, String, Value) {
    let since = "2025-01-01T00:00:00Z";
    let container = |name: &str| json!({"name": name, "image": name, "imageID": name, "ready": true, "restartCount": restarts, "state": {"running": {"startedAt": since}}});
    let conditions = ["Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|name| json!({"type": name, "status": "True", "lastTransitionTime": since}));
    let status = json!({"phase": phase, "startTime": since, "conditions": conditions, "containerStatuses": [container("app"), container("proxy")]});
    ("PATCH", format!("{PODS}/shop-{at}/status"), json!({"status": status}))
}

/// Its peak memory and CPU once it has synced, and the microseconds of CPU that each later update costs it.
fn measure(plane: &ControlPlane, process: Process, updates: usize, restarts: usize) -> [f64; 3] {
    let synced = Usage::once_quiet(&process);
    send_all(plane, (1..=updates).map(|at| status(at, "Running", restarts)));
    let update = (Usage::once_quiet(&process).cpu_seconds - synced.cpu_seconds) / updates as f64 * 1e6;
    [synced.peak_mib, synced.cpu_seconds, update]
}

pub fn run(scale: Scale) {
    let (plane, count, updates) = (ControlPlane::start(Options::default()), scale.of(10_000), scale.of(3000));
    send_all(&plane, (0..count).map(|at| ("POST", PODS.into(), pod(at))));
    send_all(&plane, (0..count).map(|at| status(at, if at == 0 { "Failed" } else { "Running" }, 0)));

    let (ns, restarts) = (plane.within("default"), Cell::new(0));
    let measured = |process| measure(&plane, process, updates, restarts.replace(restarts.get() + 1) + 1);
    let collector = || {
        let process = start_go(&plane, "pod-garbage-collector-controller", &[]);
        let has_synced = |line: &str| line.contains("Caches are synced") && line.contains("GC");
        eventually("the Go controller syncs", || {
            fs::read_to_string(plane.dir().join("go.log")).unwrap().lines().any(has_synced)
        });
        measured(process)
    };
    let flagged_by = |label: &str, process: Process| {
        eventually("the failed Pod is flagged", || {
            ns.field("Pod", "shop-0", &format!("/metadata/labels/{label}")).is_string()
        });
        let figures = measured(process);
        assert_eq!(ns.list("Pod", label).len(), 1);
        figures
    };
    let ours = |round| {
        let label = format!("failed{round}");
        flagged_by(&label, start_kuberule(&plane, &RULE.replace("LABEL", &label)))
    };
    let (go, ours): (Vec<_>, Vec<_>) = (0..scale.of(ROUNDS)).map(|round| (collector(), ours(round))).unzip();
    let python = flagged_by("kopf", kopf(&plane, "pods")());

    let names = ["peak memory, MiB", "CPU to sync, s", "CPU for an update that calls for no action, µs"];
    for (peer, theirs) in [("Go", medians(&go)), ("kopf", python)] {
        heading(&format!("{count} Pods in view"), peer);
        names.iter().zip(medians(&ours)).zip(theirs).for_each(|((name, ours), theirs)| row(name, ours, theirs));
    }
}
