//! Runs each workload for kuberule and its peers, checks the results, and prints ratios.
//!
//! `cargo bench -- [--quick] [WORKLOAD...]`. With `--quick` the sizes are tiny: it shows that a workload works, and
//! its figures mean nothing. Linux only, since CPU and memory are read from `/proc`.

mod admission;
mod bundles;
mod churn;
mod commands;
mod deadlines;
mod endpoints;
mod estate;
mod growth;
mod layout;
mod measure;
mod namespaces;
mod offline;
mod pods;
mod scale;
#[path = "../tests/suite/support/mod.rs"]
mod support;
mod volumes;

use measure::Scale;

type Workload = (&'static str, fn(Scale));

const WORKLOADS: &[Workload] = &[
    ("admission", admission::run),
    ("bundles", bundles::run),
    ("commands", commands::run),
    ("deadlines", deadlines::run),
    ("namespaces", namespaces::run),
    ("offline", offline::run),
    ("pods", pods::run),
    ("poll", endpoints::poll),
    ("probes", endpoints::probes),
    ("scale", scale::run),
    ("volumes", volumes::run),
    ("churn", churn::run),
    ("layout", layout::run),
];

/// These run only when named: one takes twenty minutes, and the other rewrites a source file.
const ON_REQUEST: [&str; 2] = ["churn", "layout"];

/// As in the program, for the workloads that run in this process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let (flags, names): (Vec<String>, Vec<String>) = std::env::args().skip(1).partition(|word| word.starts_with('-'));
    let scale = Scale { is_quick: flags.iter().any(|flag| flag == "--quick") };
    let known: Vec<&str> = WORKLOADS.iter().map(|(name, _)| *name).collect();
    assert!(names.iter().all(|name| known.contains(&name.as_str())), "the workloads are {}", known.join(", "));
    for (name, run) in WORKLOADS.iter().filter(|(name, _)| {
        (names.is_empty() && !ON_REQUEST.contains(name)) || names.iter().any(|wanted| wanted == name)
    }) {
        println!("\n## {name}");
        run(scale);
    }
}
