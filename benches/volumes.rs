//! 2,000 Longhorn volumes created at once on 20 nodes: 6,000 replicas to make and place. There is no peer to compare.

use std::{collections::BTreeMap, path::Path, thread, time::Duration};

use kuberule::load;
use serde_json::{Value, json};

use crate::{
    measure::{Scale, Usage, send_all, start_bundle, timed},
    support::{ControlPlane, Options, eventually},
};

const NODES: usize = 20;
const VOLUME_SIZE: u64 = 256 << 20;
const DISK_SIZE: u64 = 100 << 30;

fn longhorn(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "longhorn.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn run(scale: Scale) {
    let (plane, count) = (ControlPlane::start(Options::default()), scale.of(2000));
    let (root, ns) = (Path::new(env!("CARGO_MANIFEST_DIR")), plane.within("longhorn-system"));
    ns.create("{kind: Namespace, metadata: {name: $NS}}");
    load::objects(root.join("deploy/crds/longhorn.yaml")).unwrap().iter().for_each(|crd| drop(ns.create(crd)));
    for at in 0..NODES {
        let name = format!("node-{at}");
        let metadata = json!({"name": name, "labels": {"topology.kubernetes.io/zone": format!("zone-{}", at % 4)}});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        ns.create(json!({"kind": "Node", "metadata": metadata, "status": status}));
        let disks = json!({"disk": {"path": "/data", "allowScheduling": true}});
        ns.create(longhorn("Node", &name, json!({"allowScheduling": true, "disks": disks})));
    }

    let start = || start_bundle(&plane, &root.join("rules/longhorn"), &["--set=admission=false"]);
    let process = start();
    let stand_in = start_bundle(&plane, &root.join("rules/longhorn/testdata/stand-in.yaml"), &["--instance=stand-in"]);
    eventually("the engine image is on every node", || {
        let deployed = ns.list("EngineImage", "").pop().map(|mut image| image["status"]["nodeDeploymentMap"].take());
        deployed.is_some_and(|nodes| (0..NODES).all(|at| nodes[format!("node-{at}")] == true))
    });
    Usage::once_quiet(&stand_in);
    drop(stand_in);
    let idle = Usage::once_quiet(&process);

    let volume = |at| longhorn("Volume", &format!("volume-{at}"), json!({"size": VOLUME_SIZE.to_string()}));
    let path = ns.path("Volume.longhorn.io", "");
    let (done, seconds) = timed(|| {
        send_all(&plane, (0..count).map(|at| ("POST", path.clone(), volume(at))));
        // Listing them costs the server too, so it waits for the engine to fall quiet first.
        loop {
            let usage = Usage::once_quiet(&process);
            if ns.list("Volume.longhorn.io", "").iter().all(|volume| volume["status"]["state"] == "detached") {
                break usage;
            }
            thread::sleep(Duration::from_secs(1));
        }
    });

    let mut booked = BTreeMap::<String, u64>::new();
    for replica in ns.list("Replica", "") {
        *booked.entry(replica["spec"]["diskID"].as_str().expect("it is placed").into()).or_default() += VOLUME_SIZE;
    }
    assert_eq!(booked.values().sum::<u64>(), 3 * count as u64 * VOLUME_SIZE);
    assert!(booked.values().all(|bytes| *bytes <= DISK_SIZE));
    drop(process);
    let restarted = Usage::once_quiet(&start());

    println!("\n| {count} volumes of three replicas on {NODES} nodes | kuberule |\n|---|--:|");
    println!("| until all are placed, s | {seconds:.1} |");
    println!("| CPU for that, s | {:.1} |", done.cpu_seconds - idle.cpu_seconds);
    println!("| peak memory, MiB | {:.0} |", done.peak_mib);
    println!("| CPU to start again, s | {:.1} |", restarted.cpu_seconds);
    println!("| memory after that, MiB | {:.0} |", restarted.resident_mib);
}
