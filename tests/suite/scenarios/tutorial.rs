//! Follows docs/tutorial.md: saves its files, runs its commands, and compares what they print.

use std::{env, fs, path::Path, process::Command};

use regex::Regex;

use super::outcome;
use crate::support::{ControlPlane, Options, Process, Scratch, control_plane::kubernetes_program};

#[test]
fn the_tutorial_works_as_written() {
    let (plane, scratch) = (ControlPlane::start(Options::default()), Scratch::new());
    let programs = [Path::new(env!("CARGO_BIN_EXE_kuberule")).to_owned(), kubernetes_program("kubectl")];
    let path = env::join_paths(programs.iter().filter_map(|program| program.parent())).unwrap();
    let shell = |line: &str| {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("exec {line}")]).current_dir(scratch.path()).env_clear();
        command.env("PATH", &path).env("HOME", scratch.path()).env("KUBECONFIG", plane.kubeconfig());
        command.env("KUBERULE_LOG_LEVEL", "warn");
        command
    };

    let blocks = Regex::new(r"(?s)(?:this as `([^`]+)`:\s*)?```(\w+)\n(.*?)```").unwrap();
    let (mut background, mut commands) = (Vec::new(), 0);
    for block in blocks.captures_iter(include_str!("../../../docs/tutorial.md")) {
        if &block[2] == "yaml" {
            let file = scratch.path().join(&block[1]);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, &block[3]).unwrap();
            continue;
        }
        for exchange in format!("\n{}", &block[3]).split("\n$ ").skip(1) {
            commands += 1;
            let (line, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
            if let Some(line) = line.strip_suffix(" &") {
                background.push(Process::spawn(shell(line).stderr(std::process::Stdio::null())));
                continue;
            }
            let (succeeded, printed) = outcome(&mut shell(line));
            let parts: Vec<String> =
                shown.trim().split("...").map(|part| regex::escape(part.trim_matches('\n'))).collect();
            assert!(
                Regex::new(&format!("(?s)^{}$", parts.join(".*"))).unwrap().is_match(printed.trim()),
                "{line}\n{printed}"
            );
            assert_eq!(succeeded, !shown.contains("FAIL") && !line.starts_with("kuberule diff"), "{line}\n{printed}");
        }
    }
    assert!(commands >= 10 && background.len() == 1);
}
