//! Mirrors, shared volumes, labels and pools. Each flow returns its stand-in, for the OpenAPI check.

use serde_json::json;

use super::stand_in::{PASSWORD, StandIn};
use super::{claim, create_class, create_node, polls_go_by, run, site};
use crate::support::{Engine, eventually, eventually_eq};

const NODE: &str = "Node.api.storageos.com";
const VOLUME: &str = "Volume.api.storageos.com";
const POOL: &str = "Pool.api.storageos.com";

pub fn mirrors() -> StandIn {
    let (ns, api) = site("mirrors");
    let (node, volume) = (api.add_node(&ns.name, "online"), api.add_volume(&api.add_namespace(&ns.name), &ns.name));
    let mut engine = run(&ns, &api, &["mirrors"], &["api.refreshInterval=300ms"]);
    let capacity = json!({"total": 100, "free": 60, "available": 50});
    eventually_eq(|| ns.field(NODE, "$NS", "/status"), json!({"health": "online", "capacity": capacity}));
    eventually_eq(|| ns.field(VOLUME, "$NS", "/status/master/health"), "online");
    eventually("the token is refreshed", || api.server.count("POST /v2/auth/refresh") > 0);

    api.expire_tokens();
    api.change(&volume, json!({"replicas": [{"id": "r", "health": "syncing", "syncProgress": {"bytesRemaining": 7}}]}));
    eventually_eq(|| ns.field(VOLUME, "$NS", "/status/replicas/0/syncProgress/bytesRemaining"), 7);
    assert_eq!(ns.field(VOLUME, "$NS", "/spec/replicas"), 1);
    assert!(!engine.log().contains(PASSWORD) && !engine.log().contains("stand-in-token"));

    // Neither a failing listing nor a restart during one empties the mirror or writes to it.
    api.fail("/volumes");
    polls_go_by(&api, "/nodes");
    let writes = |engine: &Engine| engine.writes().iter().filter(|write| write.resource != "configmaps").count();
    let before = writes(&engine);
    engine.restart();
    polls_go_by(&api, "/nodes");
    api.recover();
    polls_go_by(&api, "/nodes");
    assert_eq!(writes(&engine), before);

    api.remove(&node);
    ns.wait_until_gone(NODE, "$NS");
    engine.stop();
    api.remove(&volume);
    engine.start();
    ns.wait_until_gone(VOLUME, "$NS");
    api
}

pub fn shared_volume() -> StandIn {
    let (ns, api) = site("nfs");
    let volume = api.add_volume(&api.add_namespace(&ns.name), "pv");
    let labels = json!({
        "csi.storage.k8s.io/pv/name": "pv", "csi.storage.k8s.io/pvc/name": "data", "csi.storage.k8s.io/pvc/namespace": ns.name,
    });
    api.change(&volume, json!({"labels": labels, "nfs": {"serviceEndpoint": "10.1.0.1:40000"}}));
    let uid = ns.create(claim("data", json!({})))["metadata"]["uid"].clone();
    let _engine = run(&ns, &api, &["shared-volumes"], &[]);

    let address = ns.wait_for("Service", "pv")["spec"]["clusterIP"].as_str().unwrap().to_owned();
    eventually_eq(|| api.get(&volume)["labels"]["storageos.com/nfs/mount-endpoint"].clone(), format!("{address}:2049"));
    for kind in ["Service", "Endpoints"] {
        assert_eq!(ns.field(kind, "pv", "/metadata/ownerReferences/0/uid"), uid);
    }

    ns.patch("Service", "pv", "spec: {type: NodePort, selector: {a: b}, ports: [{name: wrong, port: 1}]}");
    eventually_eq(|| ns.field("Service", "pv", "/spec/type"), "ClusterIP");
    api.change(&volume, json!({"nfs": {"serviceEndpoint": "10.1.0.2:40001"}}));
    let ports = json!([{"name": "nfs", "port": 40001, "protocol": "TCP"}]);
    eventually_eq(
        || ns.field("Endpoints", "pv", "/subsets"),
        json!([{"addresses": [{"ip": "10.1.0.2"}], "ports": ports}]),
    );
    let spec = ns.field("Service", "pv", "/spec");
    assert_eq!(spec["ports"], json!([{"name": "nfs", "port": 2049, "protocol": "TCP", "targetPort": 40001}]));
    assert_eq!([&spec["clusterIP"], &spec["selector"]], [&json!(address), &json!(null)]);
    let has_event = |reason: &str| ns.list("Event", "").iter().any(|event| event["reason"] == reason);
    eventually("both events", || has_event("Created") && has_event("Updated"));

    api.remove(&volume);
    polls_go_by(&api, "/namespaces");
    assert!(ns.get("Service", "pv").is_some() && ns.get("Endpoints", "pv").is_some());
    assert_eq!(api.writes(), [format!("PUT {volume}/nfs/mount-endpoint 200")]);
    api
}

pub fn node_labels() -> StandIn {
    let (ns, api) = site("labels");
    let node = api.add_node(&ns.name, "online");
    create_node(&ns, "$NS");
    let label = |labels| ns.patch("Node", "$NS", json!({"metadata": {"labels": labels}}));
    label(json!({"zone": "a", "storageos.com/computeonly": "true"}));
    let _engine = run(&ns, &api, &["node-labels"], &["api.pollInterval=1h"]);
    eventually_eq(|| api.get(&node)["labels"].clone(), json!({"zone": "a", "storageos.com/computeonly": "true"}));

    // The next poll is an hour away, so only the fresh read can notice this.
    api.change(&node, json!({"labels": {"storageos.com/other": "kept"}}));
    label(json!({"zone": null, "storageos.com/computeonly": null}));
    eventually_eq(
        || api.get(&node)["labels"].clone(),
        json!({"storageos.com/computeonly": "false", "storageos.com/other": "kept"}),
    );
    assert!(api.writes().iter().all(|write| write.ends_with(" 200")), "{:?}", api.writes());
    ns.delete("Node", "$NS");
    api
}

pub fn claim_labels() -> StandIn {
    let (ns, api) = site("labels");
    let volume = api.add_volume(&api.add_namespace(&ns.name), &ns.expand("$NS-data"));
    create_class(&ns, json!({"storageos.com/replicas": "2", "storageos.com/nocache": "true"}));
    ns.create(claim("data", json!({"app": "db", "storageos.com/failure-mode": "0"})));
    api.fail("/replicas");
    let _engine = run(&ns, &api, &["pvc-labels"], &[]);
    let labels = || api.get(&volume)["labels"].clone();
    eventually_eq(labels, json!({"app": "db", "storageos.com/failure-mode": "0"}));
    api.recover();
    eventually_eq(|| labels()["storageos.com/replicas"].clone(), "2");

    let changed = json!({"app": null, "storageos.com/failure-mode": null, "storageos.com/replicas": "0"});
    ns.patch("PersistentVolumeClaim", "data", json!({"metadata": {"labels": changed}}));
    eventually_eq(labels, json!({"storageos.com/failure-mode": "hard", "storageos.com/replicas": "0"}));
    assert_eq!(
        api.writes()[3..],
        ["/replicas 202", "/failure-mode 200", " 200"].map(|end| format!("PUT {volume}{end}"))
    );
    assert_eq!(api.get(&volume)["description"], "kept");
    api
}

pub fn pool() -> StandIn {
    let (ns, api) = site("pool");
    let _engine = run(&ns, &api, &["pools"], &[]);
    let set = |drives| {
        ns.apply(json!({"apiVersion": "api.storageos.com/v1", "kind": "Pool", "metadata": {"name": "fast"}, "spec": {"nodeDriveMap": drives}}))
    };
    let drives = || api.list("/pools").first().map(|pool| pool["nodeToDriveMapping"].clone());
    set(json!({"a": ["/d1"]}));
    assert_eq!(
        ns.wait_for("StorageClass", "storageos-$NS-fast")["parameters"]["storageos.com/pool"],
        ns.expand("$NS.fast")
    );
    set(json!({"a": ["/d1", "/d2"], "b": []}));
    eventually_eq(drives, Some(json!({"a": ["/d1", "/d2"], "b": []})));
    set(json!({"a": ["/d2"], "b": []}));
    let says = |text: &str| ns.field(POOL, "fast", "/status/conditions/0/message").to_string().contains(text);
    eventually("the removal is refused", || says("drives can only be added"));

    ns.create(
        "{kind: PersistentVolume, metadata: {name: $NS}, spec: {storageClassName: storageos-$NS-fast, \
         capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: csi.storageos.com, volumeHandle: h}}}",
    );
    ns.patch("PersistentVolume", "$NS", "metadata: {finalizers: null}");
    polls_go_by(&api, "/pools");
    ns.delete(POOL, "fast");
    eventually("the deletion waits", || says("1 PersistentVolumes still use"));
    assert!(drives().is_some() && ns.get("StorageClass", "storageos-$NS-fast").is_some());
    ns.delete("PersistentVolume", "$NS");
    ns.wait_until_gone(POOL, "fast");
    assert_eq!(drives(), None);
    ns.wait_until_gone("StorageClass", "storageos-$NS-fast");
    assert_eq!(api.writes().len(), 3, "{:?}", api.writes());
    api
}

#[test]
fn mirrors_follow_the_api_through_expiry_failures_and_restarts() {
    mirrors();
}

#[test]
fn a_shared_volume_keeps_its_address_through_a_failover() {
    shared_volume();
}

#[test]
fn node_labels_are_written_with_a_fresh_version() {
    node_labels();
}

#[test]
fn claim_labels_are_applied_in_order_and_past_errors() {
    claim_labels();
}

#[test]
fn a_pool_grows_and_is_deleted_only_when_unused() {
    pool();
}
