//! `kuberule test`: the command itself, and every shipped scenario both in memory and on a real API server.

mod command;
mod live;
mod tutorial;

use std::{fs, path::PathBuf, process::Command};

use crate::support::{Scratch, kuberule, run};

/// Every directory with scenarios that must pass.
const SHIPPED: [&str; 3] = ["tests", "examples", "rules"];

/// Whether the command succeeded, and all that it printed.
fn outcome(command: &mut Command) -> (bool, String) {
    let output = run(command, "");
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_passes(command: &mut Command) -> String {
    let (passed, printed) = outcome(command);
    let news: Vec<&str> = printed.lines().filter(|line| !line.starts_with("ok ")).collect();
    assert!(passed, "{}", news.join("\n"));
    printed
}

#[track_caller]
fn assert_fails(command: &mut Command, expected: &str) {
    let (passed, printed) = outcome(command);
    assert!(!passed && printed.contains(expected), "expected a failure with `{expected}`:\n{printed}");
}

/// A bundle in a directory of its own.
struct Bundle(Scratch);

impl Bundle {
    fn new(rules: &str, tests: &str) -> Self {
        let bundle = Self(Scratch::new());
        bundle.write("rule.yaml", rules);
        bundle.write("rule.test.yaml", tests);
        bundle
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn test(&self) -> Command {
        let mut command = kuberule();
        command.current_dir(self.0.path()).args(["test", "."]);
        command
    }
}

#[test]
fn shipped_scenarios_pass_in_memory() {
    assert_passes(kuberule().arg("test").args(SHIPPED));
}
