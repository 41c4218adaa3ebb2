//! The commands that need no cluster, on small and large inputs. `render` is set against `kubectl patch --local`.

use std::{fs, path::Path, process::Command};

use kuberule::{diagnostic::Source, yaml};
use serde_json::Value;

use crate::{
    measure::{Scale, heading, quantile, row, timed},
    support::{Scratch, control_plane::kubernetes_program, kuberule},
};

const SIDECAR: &str = r#"{"spec": {"template": {"spec": {"containers": [{"name": "proxy", "image": "envoy:1.31"}]}}}}"#;

fn rule(name: &str) -> String {
    format!("rule: {name}\nwatch: {{kind: Deployment}}\nactions:\n  - patch: {SIDECAR}\n")
}

fn deployment(name: &str) -> String {
    format!(
        "apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
  namespace: shop
  labels:
    app: {name}
spec:
  replicas: 2
  selector:
    matchLabels:
      app: {name}
  template:
    metadata:
      labels:
        app: {name}
    spec:
      containers:
      - name: app
        image: registry.example.com/shop/{name}:1.0
        ports:
        - containerPort: 8080
        env:
        - name: MODE
          value: production
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
"
    )
}

fn scenario(name: &str) -> String {
    format!(
        "scenario: {name}
given: testdata/web.yaml
steps:
  - expect:
      Deployment/shop/web: {{spec: {{template: {{spec: {{containers: [{{name: app}}, {{name: proxy}}]}}}}}}}}
  - change:
      Deployment/shop/web: {{spec: {{replicas: 3}}}}
  - restart
  - writes: 0
"
    )
}

fn write_stream(path: &Path, count: usize, document: fn(&str) -> String) {
    let documents: Vec<String> = (0..count).map(|at| document(&format!("item-{at}"))).collect();
    fs::write(path, documents.join("---\n")).unwrap();
}

/// What the command printed, and the median of its times in seconds.
fn measured(command: &mut Command) -> (String, f64) {
    let (outputs, mut times): (Vec<_>, Vec<_>) = (0..3).map(|_| timed(|| command.output().unwrap())).unzip();
    let output = &outputs[0];
    assert!(output.status.success(), "{command:?}: {output:?}");
    // `check` has no data to print.
    let printed = String::from_utf8_lossy(if output.stdout.is_empty() { &output.stderr } else { &output.stdout });
    (printed.into_owned(), quantile(&mut times, 0.5))
}

fn count_with_sidecar(printed: &str) -> usize {
    let has_both = |object: &&Value| {
        let containers = object["spec"]["template"]["spec"]["containers"].as_array().unwrap();
        ["app", "proxy"].iter().all(|name| containers.iter().any(|container| container["name"] == *name))
    };
    // kubectl prints nothing between its documents.
    let stream = printed.replace("\napiVersion:", "\n---\napiVersion:");
    yaml::read_objects(&Source::new("output", stream)).unwrap().iter().filter(has_both).count()
}

pub fn run(scale: Scale) {
    let scratch = Scratch::new();
    let [bundle, many_rules, objects] = ["sidecar", "rules.yaml", "objects.yaml"].map(|name| scratch.path().join(name));
    fs::create_dir_all(bundle.join("testdata")).unwrap();
    fs::write(bundle.join("rule.yaml"), rule("sidecar")).unwrap();
    fs::write(bundle.join("testdata/web.yaml"), deployment("web")).unwrap();

    heading("A sidecar onto Deployments, ms", "kubectl patch --local");
    for count in [1, scale.of(1_000), scale.of(10_000)] {
        write_stream(&objects, count, deployment);
        let mut kubectl = Command::new(kubernetes_program("kubectl"));
        kubectl
            .env("KUBECONFIG", "/nonexistent")
            .args(["patch", "--local", "-o", "yaml", "-p", SIDECAR, "-f"])
            .arg(&objects);
        let ours = measured(kuberule().arg("render").arg(&bundle).arg("-f").arg(&objects));
        let theirs = measured(&mut kubectl);
        assert_eq!([count_with_sidecar(&ours.0), count_with_sidecar(&theirs.0)], [count; 2]);
        row(&count.to_string(), ours.1 * 1e3, theirs.1 * 1e3);
    }

    println!("\n| Command | ms |\n|---|--:|");
    let show = |what: &str, command: &mut Command, expected: &str| {
        let (printed, seconds) = measured(command);
        assert!(printed.contains(expected), "{printed}");
        println!("| {what} | {:.1} |", seconds * 1e3);
    };
    for count in [1, scale.of(1_000)] {
        write_stream(&many_rules, count, rule);
        show(&format!("`check`, rules: {count}"), kuberule().arg("check").arg(&many_rules), &format!("{count} rule"));
    }
    for count in [1, scale.of(1_000)] {
        write_stream(&bundle.join("rule.test.yaml"), count, scenario);
        show(&format!("`test`, scenarios: {count}"), kuberule().arg("test").arg(&bundle), &format!("{count} passed"));
    }
    show("`test examples`", kuberule().args(["test", "examples"]), " 0 failed");
}
