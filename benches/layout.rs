//! Rewrites the list of functions that the linker keeps together, by running the controller under callgrind.

use std::{collections::BTreeSet, fs, net::TcpStream, process::Command};

use serde_json::json;

use crate::{
    estate,
    measure::{Scale, Usage, send_all, spawn},
    support::{ControlPlane, Options, eventually, free_port, http_get, repository, tool},
};

/// A symbol as a pattern, without the hashes that change from one build to the next.
fn pattern(symbol: &str) -> Option<String> {
    let symbol = symbol.split('\'').next()?;
    match symbol.rsplit_once("17h") {
        Some((path, _)) if symbol.starts_with("_ZN") => Some(format!("{path}17h*")),
        // The standard library's own code, which is small.
        _ if symbol.starts_with("_R") => Some("_R*".into()),
        _ => symbol.chars().all(|char| char.is_ascii_alphanumeric() || char == '_').then(|| format!("{symbol}*")),
    }
}

/// The functions that run for some recipes of the cookbook, at a first start and at a second.
fn functions(recipes: &[&str], flags: &[&str]) -> BTreeSet<String> {
    let (plane, program) = (ControlPlane::start(Options::default()), env!("CARGO_BIN_EXE_kuberule"));
    let ns = plane.within("platform");
    ns.create("{kind: Namespace, metadata: {name: $NS}}");
    ns.create("{kind: Secret, metadata: {name: registry}, stringData: {token: one}}");
    let mut found = BTreeSet::new();
    for round in 0..2 {
        let (mut command, address) = (Command::new(tool("valgrind", "valgrind")), format!("127.0.0.1:{}", free_port()));
        command.args(["--tool=callgrind", "--demangle=no", "--compress-strings=no", "--callgrind-out-file=calls"]);
        command.args([program, "run", "--metrics-addr", &address]).args(flags);
        command.args(recipes.iter().map(|recipe| repository("examples").join(recipe)));
        let mut process = spawn(&plane, &mut command, "kuberule.log");
        eventually("the controller listens", || TcpStream::connect(&address).ok());
        eventually("the controller is ready", || http_get(&address, "/readyz").0 == 200);

        let team = |at| json!({"metadata": {"name": format!("team-{round}-{at}"), "labels": {"team": "shop"}}});
        send_all(&plane, (0..200).map(|at| ("POST", "/api/v1/namespaces".into(), team(at))));
        for at in 0..5 {
            let mut deployment = estate::workload("Deployment", &format!("app-{round}-{at}"), at);
            json_patch::merge(&mut deployment["metadata"], &json!({"namespace": null, "labels": {"reload": "true"}}));
            ns.create(deployment);
            plane.request("POST", &ns.path("Pod", ""), "application/json", &crate::pods::pod(round * 5 + at)).unwrap();
        }
        let copies = || plane.get("/api/v1/secrets").unwrap()["items"].as_array().unwrap().len();
        eventually("every namespace has its copy", || copies() > 200 * (round + 1));
        http_get(&address, "/metrics");
        Usage::once_quiet(&process);
        process.terminate();
        eventually("callgrind has written its counts", || process.exit_status());

        let mut is_ours = false;
        for line in fs::read_to_string(plane.dir().join("calls")).unwrap().lines() {
            is_ours = line.strip_prefix("ob=").map_or(is_ours, |object| object == program);
            found.extend(line.strip_prefix("fn=").filter(|_| is_ours).and_then(pattern));
        }
    }
    found
}

pub fn run(_: Scale) {
    let plain = functions(&["copy-pull-secret", "free-pods-from-dead-node", "label-nodes"], &[]);
    let webhook = format!("--webhook-url=https://127.0.0.1:{}", free_port());
    let recipes = ["copy-pull-secret", "restart-on-config-change", "pdb-per-deployment", "mirror-images"];
    let installed = functions(&recipes, &["--leader-elect", "--configmaps", &webhook]);
    let groups = [plain.iter().collect::<Vec<_>>(), installed.difference(&plain).collect()];
    println!("\n{} functions for a plain run, and {} more for an installed one.", groups[0].len(), groups[1].len());
    let text = groups.map(|group| group.iter().map(|name| format!("{name}\n")).collect::<String>());
    fs::write(repository("src/layout/functions.txt"), text.join("\n")).unwrap();
}
