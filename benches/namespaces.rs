//! One 2 KB ConfigMap in each of 2,000 namespaces: from a cold start, then one namespace at a time, then at rest.

use std::{
    fs,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use kuberule::{
    live::{
        api,
        watch::{Event, Source},
    },
    object::Query,
};
use serde_json::{Value, json};

use crate::{
    measure::{Scale, Usage, heading, kopf, quantile, row, send_all, start_go, start_kuberule, timed},
    support::{ControlPlane, Options, PATIENCE, Process, block_on},
};

const NAME: &str = "kube-root-ca.crt";
const BUILT_IN_NAMESPACES: usize = 4;

/// A control plane with the namespaces, and the times at which ConfigMaps appear in it.
struct Stage {
    plane: ControlPlane,
    content: String,
    count: usize,
    appeared: mpsc::Receiver<Instant>,
}

struct Figures {
    seconds: f64,
    usage: Usage,
    latencies: Vec<f64>,
    idle_cpu: f64,
}

fn namespace(name: String) -> (&'static str, String, Value) {
    ("POST", "/api/v1/namespaces".into(), json!({"metadata": {"name": name}}))
}

impl Stage {
    fn new(count: usize) -> Self {
        let plane = ControlPlane::start(Options::default());
        send_all(&plane, (BUILT_IN_NAMESPACES..count).map(|at| namespace(format!("team-{at}"))));
        let certificate = fs::read_to_string(plane.dir().join("tls.crt")).unwrap();
        let content = certificate.repeat(2048usize.div_ceil(certificate.len()));
        fs::write(plane.dir().join("bundle.crt"), &content).unwrap();

        let (sender, appeared) = mpsc::channel();
        let (kind, scope) =
            (api::core_kind("ConfigMap", "configmaps").into(), Query { name: Some(NAME.into()), ..Query::default() });
        let source =
            Source { client: plane.client(), kind, scope, metadata_only: true, timeout: Duration::from_secs(600) };
        let report = move |event: Event| {
            _ = matches!(event, Event::Changed(_) | Event::ListingEnded(_)).then(|| sender.send(Instant::now()))
        };
        thread::spawn(move || block_on(source.follow(report)));
        appeared.recv_timeout(PATIENCE).expect("the watch starts");
        Self { plane, content, count, appeared }
    }

    fn wait_for(&self, count: usize) -> Instant {
        (0..count).map(|_| self.appeared.recv_timeout(PATIENCE).expect("a ConfigMap appears")).last().unwrap()
    }

    fn check(&self, count: usize) {
        let list = self.plane.get(&format!("/api/v1/configmaps?fieldSelector=metadata.name%3D{NAME}")).unwrap();
        let is_right = |object: &&Value| object["data"]["ca.crt"] == self.content;
        assert_eq!(list["items"].as_array().unwrap().iter().filter(is_right).count(), count);
    }

    fn measure(&self, scale: Scale, start: impl FnOnce(&Self) -> Process) -> Figures {
        let (process, seconds) = timed(|| {
            let process = start(self);
            self.wait_for(self.count);
            process
        });
        let usage = Usage::once_quiet(&process);
        let one_more = |at| {
            let ((method, path, body), started) = (namespace(format!("late-{at}")), Instant::now());
            self.plane.request(method, &path, "application/json", &body).unwrap();
            let took = self.wait_for(1) - started;
            thread::sleep(Duration::from_millis(20));
            took.as_secs_f64() * 1e3
        };
        let latencies: Vec<f64> = (0..scale.of(500)).map(one_more).collect();
        self.check(self.count + latencies.len());

        let (rested, rest) = (Usage::once_quiet(&process), Duration::from_millis(scale.of(20_000) as u64));
        thread::sleep(rest);
        let idle_cpu = (Usage::of(&process).cpu_seconds - rested.cpu_seconds) / rest.as_secs_f64() * 1e3;
        assert!(self.appeared.try_recv().is_err(), "a converged ConfigMap was written again");
        Figures { seconds, usage, latencies, idle_cpu }
    }

    fn rules(&self) -> String {
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": {"ca.crt": "{{ values.ca }}"}});
        let rule = json!({"rule": "publish-ca", "watch": {"kind": "Namespace"}, "actions": [{"apply": manifest}]});
        format!("{}\n---\n{rule}\n", json!({"values": {"ca": self.content}}))
    }

    /// A client that knows what to write, and only writes it.
    fn floor(&self) -> f64 {
        let list = self.plane.get("/api/v1/namespaces").unwrap();
        let content = &self.content;
        let create = |namespace: &Value| {
            let path = format!("/api/v1/namespaces/{}/configmaps", namespace["metadata"]["name"].as_str().unwrap());
            ("POST", path, json!({"metadata": {"name": NAME}, "data": {"ca.crt": content}}))
        };
        let (_, seconds) = timed(|| {
            send_all(&self.plane, list["items"].as_array().unwrap().iter().map(create));
            self.wait_for(self.count)
        });
        self.check(self.count);
        seconds
    }
}

pub fn run(scale: Scale) {
    let count = scale.of(2000);
    let floor = Stage::new(count).floor();
    let go = Stage::new(count).measure(scale, |stage| {
        start_go(&stage.plane, "root-ca-certificate-publisher-controller", &["--root-ca-file=bundle.crt"])
    });
    let python = {
        let stage = Stage::new(count);
        let start = kopf(&stage.plane, "namespaces");
        stage.measure(scale, |_| start())
    };
    let stage = Stage::new(count);
    let mut ours = stage.measure(scale, |stage| start_kuberule(&stage.plane, &stage.rules()));
    let restarted = Usage::once_quiet(&start_kuberule(&stage.plane, &stage.rules()));
    assert!(stage.appeared.try_recv().is_err(), "a restart wrote a ConfigMap again");

    heading(&format!("{count} namespaces"), "bare client");
    row("cold start: time, s", ours.seconds, floor);
    for (peer, mut theirs) in [("Go", go), ("kopf", python)] {
        heading(&format!("{count} namespaces"), peer);
        row("cold start: time, s", ours.seconds, theirs.seconds);
        row("cold start: CPU, s", ours.usage.cpu_seconds, theirs.usage.cpu_seconds);
        row("cold start: peak memory, MiB", ours.usage.peak_mib, theirs.usage.peak_mib);
        for (what, share) in [("median", 0.5), ("p99", 0.99)] {
            let [ours, theirs] = [&mut ours, &mut theirs].map(|figures| quantile(&mut figures.latencies, share));
            row(&format!("one new namespace: {what}, ms"), ours, theirs);
        }
        row("idle: CPU, ms per s", ours.idle_cpu, theirs.idle_cpu);
    }
    let Usage { cpu_seconds, peak_mib, .. } = restarted;
    println!("\nA restart wrote no ConfigMap, and took {cpu_seconds:.2} s of CPU and {peak_mib:.1} MiB.");
}
