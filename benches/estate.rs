//! Objects as a company might have them: apps of various shapes, ten to a team.

use serde_json::{Value, json};

pub const APPS_PER_TEAM: usize = 10;

pub fn teams(apps: usize) -> usize {
    apps.div_ceil(APPS_PER_TEAM)
}

/// The namespace of an app.
pub fn team_of(app: usize) -> String {
    format!("team-{}", app / APPS_PER_TEAM)
}

/// `kind` is `APIVERSION KIND`, and `name` is `NAME` or `NAMESPACE/NAME`.
pub fn object(kind: &str, name: &str, mut rest: Value) -> Value {
    let (api_version, kind) = kind.split_once(' ').unwrap();
    let (namespace, name) = name.split_once('/').map_or((None, name), |(namespace, name)| (Some(namespace), name));
    let metadata = json!({"namespace": namespace, "name": name});
    json_patch::merge(&mut rest, &json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}));
    rest
}

pub fn pod_spec(app: usize) -> Value {
    let container = |at: usize| {
        let env: Value = (0..app % 6).map(|at| json!({"name": format!("OPTION_{at}"), "value": "on"})).collect();
        json!({
            "name": format!("part-{at}"), "image": format!("registry.example.com/app-{app}:{}.{at}", app % 7), "env": env,
            "resources": {"requests": {"cpu": "250m", "memory": "64Mi"}},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": 8000 + at}},
        })
    };
    json!({
        "containers": (0..=app % 3).map(container).collect::<Value>(),
        "volumes": [{"name": "settings", "configMap": {"name": format!("app-{app}")}}],
    })
}

pub fn workload(kind: &str, name: &str, app: usize) -> Value {
    let labels = json!({"app": format!("app-{app}")});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec(app)});
    let spec = json!({"replicas": 1 + app % 3, "selector": {"matchLabels": labels}, "template": template});
    object(&format!("apps/v1 {kind}"), name, json!({"metadata": {"labels": {"reload": "true"}}, "spec": spec}))
}

pub fn namespaces(apps: usize) -> Vec<Value> {
    let namespace = |name: String| object("v1 Namespace", &name, json!({"metadata": {"labels": {"team": name}}}));
    (0..apps).step_by(APPS_PER_TEAM).map(team_of).map(namespace).collect()
}

/// For each app a Deployment, a ConfigMap, a Secret and a Service.
pub fn apps(count: usize) -> Vec<Value> {
    let parts = |app: usize| {
        let (name, labels) = (format!("{}/app-{app}", team_of(app)), json!({"app": format!("app-{app}")}));
        let data = json!({"app.ini": format!("shard = {app}\nlevel = info\n").repeat(1 + app % 5)});
        let password = format!("{:032x}", fastrand::Rng::with_seed(app as u64).u128(..));
        [
            workload("Deployment", &name, app),
            object("v1 ConfigMap", &name, json!({"metadata": {"labels": labels}, "data": data})),
            object("v1 Secret", &name, json!({"stringData": {"password": password}})),
            object("v1 Service", &name, json!({"spec": {"clusterIP": "None", "selector": labels}})),
        ]
    };
    (0..count).flat_map(parts).collect()
}
