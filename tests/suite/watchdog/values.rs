//! The bundle's values, and the original's configuration files as such.

use std::fs;

use serde_json::{Value, json};

use super::BUNDLE;
use crate::support::{kuberule, run};

const UPSTREAM: &str = "../shared/upstream/watchdog";

/// What `check` prints, as an error if it fails.
fn check(arguments: &[&str]) -> Result<String, String> {
    let output = run(kuberule().args(["check", BUNDLE]).args(arguments), "");
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

#[test]
fn bad_values_are_refused_by_their_path() {
    for (set, expected) in [
        ("watchDuration=soon", "`watchDuration` must be a duration"),
        ("dependencies.db.url=db:5432", "`dependencies.db.url` must match"),
        ("dependencies.db.dependents[0].name=api", "did you mean `dependants`"),
        ("probes[0].probe.periodSeconds=0", "`probes[0].probe.periodSeconds` must be at least 1"),
        ("probes[0].dependantScales[0].replica=2", "`probes[0].dependantScales[0].replica` is unknown"),
        ("kubeConfigSecretName=probe", "`dependentResourceInfos` is required"),
        ("original.probe=present", "`original.image` is required"),
        ("original.probe=true", r#"`original.probe` must be one of ["present","absent"]"#),
    ] {
        let error = check(&["--set", set]).unwrap_err();
        assert!(error.contains(expected), "{set}: {error}");
    }
}

#[test]
fn a_role_that_the_original_plays_is_not_played_twice() {
    let log = |role: &str| {
        let set =
            format!("original.image=x,original.endpoint={role},services.db.dependantPods[0].selector.matchLabels.a=b");
        let output = run(kuberule().args(["render", BUNDLE, "-f", "-", "-o", "json", "--set", &set]), CRASHING);
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(log("absent").contains("deleted: Pod default/client"));
    assert!(!log("present").contains("deleted: Pod"));
}

const CRASHING: &str = "
{apiVersion: v1, kind: Endpoints, metadata: {name: db}, subsets: [{addresses: [{ip: 10.0.0.1}]}]}
---
apiVersion: v1
kind: Pod
metadata: {name: client, labels: {a: b}}
status: {containerStatuses: [{name: main, state: {waiting: {reason: CrashLoopBackOff}}}]}
";

#[test]
#[ignore = "reads ../shared/upstream"]
fn the_originals_invalid_files_get_a_clear_error() {
    for (file, expected) in [
        ("prober-testdata/config_missing_dependent_resource_infos", "`kubeConfigSecretName` is required"),
        ("prober-testdata/config_missing_mandatory_values", "`dependentResourceInfos[2].scaleDown` is required"),
        ("prober-testdata/invalidsyntax", "`dependentResourceInfos[0].scaleUp` must be a map"),
        ("weeder-testdata/config_missing_mandatory_values", "etcd-main-client.podSelectors[0]` is no selector"),
        ("weeder-testdata/config_missing_pod_selectors", "`servicesAndDependantSelectors.etcd-main-client` is blank"),
    ] {
        let error = check(&["--values", &format!("{UPSTREAM}/v1/{file}.yaml")]).unwrap_err();
        assert!(error.contains(expected), "{file}: {error}");
    }
}

/// Runs one scenario over the whole bundle, with a file of the original's as its values.
fn passes(file: &str, given: &Value, steps: &Value) {
    let directory = tempfile::tempdir().unwrap();
    let scenario =
        json!({"scenario": file, "rules": [fs::canonicalize(BUNDLE).unwrap()], "given": given, "steps": steps});
    fs::write(directory.path().join("it.test.yaml"), scenario.to_string()).unwrap();
    let values = format!("{UPSTREAM}/{file}.yaml");
    check(&["--values", &values, "-f", &format!("{UPSTREAM}/crds")]).unwrap();
    let output =
        run(kuberule().arg("test").arg(directory.path()).args(["--values", &values, "--set", "namespace=shoot"]), "");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[test]
#[ignore = "reads ../shared/upstream"]
fn the_originals_files_restart_the_api_server_after_etcd() {
    let pod = |role: &str| {
        let labels =
            json!({"gardener.cloud/role": "controlplane", "garden.sapcloud.io/role": "controlplane", "role": role});
        let status =
            json!({"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]});
        json!({format!("Pod/shoot/{role}"): {"metadata": {"labels": labels}, "status": status}})
    };
    let etcd = json!({
        "Endpoints/shoot/etcd-main-client": {"subsets": [{"addresses": [{"ip": "10.0.0.1"}]}]},
        "EndpointSlice/shoot/etcd": {
            "metadata": {"labels": {"kubernetes.io/service-name": "etcd-main-client"}},
            "endpoints": [{"addresses": ["10.0.0.1"]}],
        },
    });
    for (file, seconds) in [
        ("v0.7.0/config_selector", 120),
        ("v1/02-dwd-weeder-configmap", 300),
        ("v1/weeder-testdata/valid_config", 131),
        ("v1/weeder-testdata/config_missing_optional_values", 300),
    ] {
        let steps = json!([
            {"advance": format!("{}s", seconds - 1)},
            {"give": [pod("apiserver"), pod("scheduler")]},
            {"absent": "Pod/shoot/apiserver"},
            {"advance": "1s"},
            {"give": pod("apiserver")},
            {"count": {"kind": "Pod", "is": 2}},
        ]);
        passes(file, &etcd, &steps);
    }
}

#[test]
#[ignore = "reads ../shared/upstream"]
fn the_originals_files_stop_and_restore_the_controllers() {
    let replicas = |name: &str, count: u32| json!({format!("Deployment/shoot/{name}"): {"spec": {"replicas": count}}});
    let crds = fs::canonicalize(format!("{UPSTREAM}/crds")).unwrap();
    let shoot = json!({"spec": {"provider": {"workers": [{"name": "main"}]}}, "status": {"lastOperation": {"type": "Reconcile"}}});
    let given = json!([
        crds,
        {"Cluster/shoot": {"spec": {"shoot": shoot}}},
        {"Secret/shoot/kubeconfig-internal": {}, "Secret/shoot/kubeconfig-external": {}},
        {"each": "['a', 'b']", "objects": {"Machine/shoot/{{ item }}": {"metadata": {"labels": {"node": "{{ item }}"}}}}},
        replicas("kube-controller-manager", 3),
        replicas("machine-controller-manager", 2),
        replicas("cluster-autoscaler", 0),
    ]);
    let leases = |age: &str| {
        let objects = ["a", "b"].map(|name| {
            json!({"Node/".to_owned() + name: {}, format!("Lease/kube-node-lease/{name}"): {"spec": {"renewTime": format!("{{{{ ago('{age}') }}}}")}}})
        });
        json!({"remote": {"cluster": "shoot-api", "objects": objects}})
    };
    let outside = |status: u16| json!({"probe": {"endpoint": "shoot-api", "with": {"secret": "kubeconfig-external"}, "status": status}});
    let v0 = ["v0.6.1/config-probe", "v0.7.0/config-probe"].map(|file| (file, outside(503), outside(200)));
    let v1 = [
        "v1/01-dwd-prober-configmap",
        "v1/prober-testdata/valid_config",
        "v1/prober-testdata/config_missing_voluntary_values",
    ];
    for (file, outage, recovery) in v0.into_iter().chain(v1.map(|file| (file, leases("1h"), leases("0s")))) {
        let steps = json!([
            {"probe": {"endpoint": "shoot-api", "status": 200}},
            outage,
            {"expect": replicas("kube-controller-manager", 0)},
            recovery,
            {"change": {"Deployment/shoot/kube-controller-manager": {"status": {"readyReplicas": 1, "availableReplicas": 1}}}},
            {"advance": "30s"},
            {"expect": [replicas("kube-controller-manager", 3), replicas("machine-controller-manager", 2)]},
        ]);
        passes(file, &given, &steps);
    }
}
