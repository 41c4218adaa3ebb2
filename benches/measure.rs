//! What the workloads share: sizes, readings of a process, load, and tables.

use std::{
    fs::{self, File},
    path::Path,
    process::{Command, Output},
    thread,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use kube::client::Body;
use serde_json::Value;

use crate::support::{ControlPlane, Process, block_on, control_plane::kubernetes_program, kuberule, tool};

#[derive(Clone, Copy)]
pub struct Scale {
    pub is_quick: bool,
}

impl Scale {
    /// `full`, or a hundredth of it in a quick run.
    pub fn of(self, full: usize) -> usize {
        if self.is_quick { full.div_ceil(100) } else { full }
    }
}

/// What a process has used so far.
#[derive(Clone, Copy)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub peak_mib: f64,
    pub resident_mib: f64,
}

impl Usage {
    pub fn of(process: &Process) -> Self {
        let root = format!("/proc/{}", process.id());
        let status = fs::read_to_string(format!("{root}/status")).unwrap();
        let mib = |key: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(key)).expect("the process is running");
            line.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
        };
        // Nanoseconds on a CPU, for each thread. `stat` counts only in hundredths of a second.
        let threads = fs::read_dir(format!("{root}/task")).unwrap().flatten();
        let times = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        let nanoseconds: f64 = times.filter_map(|line| line.split(' ').next()?.parse::<f64>().ok()).sum();
        Self { cpu_seconds: nanoseconds / 1e9, peak_mib: mib("VmHWM:"), resident_mib: mib("VmRSS:") }
    }

    /// Waits until the process has next to nothing left to do.
    pub fn once_quiet(process: &Process) -> Self {
        let mut last = Self::of(process);
        loop {
            thread::sleep(Duration::from_secs(1));
            let now = Self::of(process);
            if now.cpu_seconds - std::mem::replace(&mut last, now).cpu_seconds < 0.005 {
                return now;
            }
        }
    }
}

pub fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let started = Instant::now();
    (work(), started.elapsed().as_secs_f64())
}

/// What a command took from start to end.
#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub peak_mib: f64,
}

/// Runs a command under GNU time, since `/proc` forgets a process's memory as it ends.
pub fn measured(command: &Command) -> (Output, Cost) {
    let (mut timer, report) = (Command::new(tool("time", "time")), tempfile::NamedTempFile::new().unwrap());
    timer.args(["--quiet", "--format=%M", "--output"]).arg(report.path());
    timer.arg(command.get_program()).args(command.get_args());
    timer.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => timer.env(name, value),
            None => timer.env_remove(name),
        };
    }
    let (output, seconds) = timed(|| timer.output().unwrap());
    let peak_kib: f64 = fs::read_to_string(report).unwrap().trim().parse().unwrap();
    (output, Cost { seconds, peak_mib: peak_kib / 1024.0 })
}

/// The value below which this share of the samples lies.
pub fn quantile(samples: &mut [f64], share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * share).round() as usize]
}

/// How often a measurement that varies from run to run is made.
pub const ROUNDS: usize = 3;

/// The median of each figure over the rounds.
pub fn medians<const N: usize>(rounds: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|figure| quantile(&mut rounds.iter().map(|round| round[figure]).collect::<Vec<_>>(), 0.5))
}

/// Starts a Markdown table of kuberule against a peer.
pub fn heading(title: &str, peer: &str) {
    println!("\n| {title} | kuberule | {peer} | ratio |\n|---|--:|--:|--:|");
}

/// The ratio is ours over theirs.
pub fn row(what: &str, ours: f64, theirs: f64) {
    let shown = |value: f64| {
        format!(
            "{value:.*}",
            if value >= 100.0 {
                0
            } else if value >= 10.0 {
                1
            } else {
                2
            }
        )
    };
    println!("| {what} | {} | {} | {:.2} |", shown(ours), shown(theirs), ours / theirs);
}

/// Sends `(method, path, body)` requests over eight connections. A `PATCH` is a merge patch.
pub fn send_all(plane: &ControlPlane, requests: impl Iterator<Item = (&'static str, String, Value)> + Send) {
    let client = crate::support::control_plane::client(&plane.dir().join(UNAUDITED));
    block_on(stream::iter(requests).for_each_concurrent(8, |(method, path, body)| {
        let form = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(&path).header("content-type", form);
        let (client, request) = (client.clone(), request.body(Body::from(body.to_string().into_bytes())).unwrap());
        async move {
            let (reply, body) = client.send(request).await.unwrap().into_parts();
            let body = body.collect_bytes().await.unwrap();
            assert!(reply.status.is_success(), "{method} {path}: {}", String::from_utf8_lossy(&body));
        }
    }));
}

/// The credentials of every contestant. The API server keeps no audit log of them.
pub const UNAUDITED: &str = "controllers.kubeconfig";

pub fn spawn(plane: &ControlPlane, command: &mut Command, log: &str) -> Process {
    let log = File::create(plane.dir().join(log)).unwrap();
    Process::spawn(command.arg("--kubeconfig").arg(UNAUDITED).current_dir(plane.dir()).stderr(log))
}

/// `kuberule run` with its default settings, but for the rate limit.
pub fn start_kuberule(plane: &ControlPlane, rules: &str) -> Process {
    start_kuberule_with(plane, rules, &[])
}

pub fn start_kuberule_with(plane: &ControlPlane, rules: &str, flags: &[&str]) -> Process {
    let dir = plane.dir().join("rules");
    fs::create_dir_all(&dir).unwrap();
    fs::write(dir.join("rules.yaml"), rules).unwrap();
    start_bundle(plane, &dir, flags)
}

pub fn start_bundle(plane: &ControlPlane, path: &Path, flags: &[&str]) -> Process {
    spawn(plane, kuberule().args(["run", "--qps=0"]).args(flags).arg(path), "kuberule.log")
}

/// kube-controller-manager with one controller, and its rate limit lifted.
pub fn start_go(plane: &ControlPlane, controller: &str, flags: &[&str]) -> Process {
    let mut command = Command::new(kubernetes_program("kube-controller-manager"));
    command.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=100000", "--kube-api-burst=100000"]);
    spawn(plane, command.arg(format!("--controllers={controller}")).args(flags), "go.log")
}

/// One workload of `kopf_peer.py`. kopf is installed from PyPI on first use.
pub fn kopf(plane: &ControlPlane, workload: &str) -> impl FnOnce() -> Process + use<> {
    let python = tool("python3", "python=3.12");
    let installed =
        Command::new(&python).args(["-m", "pip", "install", "--quiet", "--root-user-action=ignore", "kopf"]).status();
    assert!(installed.unwrap().success(), "kopf installs");
    let mut command = Command::new(python);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/kopf_peer.py");
    command
        .args(["-B", "-m", "kopf", "run", "--standalone", "--all-namespaces", "--quiet", script])
        .current_dir(plane.dir());
    command.env("WORKLOAD", workload).env("KUBECONFIG", plane.dir().join(UNAUDITED));
    command.stderr(File::create(plane.dir().join("kopf.log")).unwrap());
    move || Process::spawn(&mut command)
}
