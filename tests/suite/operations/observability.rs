//! Metrics, logs and traces.

use std::{collections::BTreeSet, fs};

use super::*;
use crate::support::{
    ControlPlane,
    http_server::{Answer, HttpServer},
};

const DENY: &str = r#"
---
rule: picky
watch: {kind: ConfigMap, namespace: $NS, name: one}
actions: [{deny: "{{ object.data.text }}"}]
"#;

fn metric_names(text: &str) -> BTreeSet<String> {
    regex::Regex::new(r"\bkuberule_[a-z_]+").unwrap().find_iter(text).map(|name| name.as_str().to_owned()).collect()
}

#[test]
fn metrics_count_the_work_and_have_the_names_that_alerts_dashboard_and_manual_use() {
    let home = ControlPlane::shared().namespace("metrics");
    let mut engine = Engine::new(&home).with_args(&[ANY_PORT]);
    engine.set_rules(&format!("{COPY}{DENY}"));
    set_source(&home, "one", "first");
    engine.start();
    let series = || {
        http_get(&engine, "/metrics")
            .1
            .lines()
            .filter(|line| !line.starts_with('#'))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    eventually_eq(|| metric(&engine, r#"kuberule_rule_writes_total{rule="copy"}"#), Some(1.0));
    let count = series().len();

    set_source(&home, "two", "first");
    engine.set_rules("rule: [unclosed");
    for (series, value) in [
        (r#"kuberule_rule_writes_total{rule="copy"}"#, 2.0),
        (r#"kuberule_rule_objects{rule="copy",state="matched"}"#, 2.0),
        (r#"kuberule_rule_objects{rule="picky",state="failing"}"#, 1.0),
        (r#"kuberule_rule_errors_total{rule="copy"}"#, 0.0),
        (r#"kuberule_rule_errors_total{rule="picky"}"#, 1.0),
        (r#"kuberule_rule_evaluations_total{rule="picky"}"#, 1.0),
        (r#"kuberule_rule_duration_seconds_bucket{le="+Inf",rule="picky"}"#, 1.0),
        (r#"kuberule_reloads_total{outcome="accepted"}"#, 1.0),
        (r#"kuberule_reloads_total{outcome="refused"}"#, 1.0),
        ("kuberule_cache_objects", 4.0),
        ("kuberule_leader", 1.0),
    ] {
        eventually_eq(|| (series, metric(&engine, series)), (series, Some(value)));
    }
    assert_eq!(series().len(), count, "more objects make no more series");

    let served = metric_names(&series().join("\n"));
    let named_in = |path: &str| metric_names(&fs::read_to_string(repository(path)).unwrap());
    for path in ["deploy/chart/alerts.yaml", "deploy/dashboard.json"] {
        assert!(
            named_in(path).len() > 3 && named_in(path).is_subset(&served),
            "{path}: {:?}",
            &named_in(path) - &served
        );
    }
    let undocumented = &served - &named_in("docs/operations.md");
    assert!(undocumented.iter().all(|name| name.ends_with("_sum") || name.ends_with("_count")), "{undocumented:?}");
    assert_eq!(http_get(&engine, "/other").0, 404);
}

#[test]
fn text_from_an_object_cannot_forge_a_log_line() {
    let home = ControlPlane::shared().namespace("logs");
    set_source(&home, "one", "begin\nERROR forged \u{1b}[2J \"end\"");
    let mut engine = Engine::run(&home, DENY);
    engine.wait_for_log("forged");
    assert!(engine.log().lines().all(|line| line.starts_with("20") && !line.contains('\u{1b}')), "{}", engine.log());

    engine.env.push(("KUBERULE_LOG_FORMAT".into(), "json".into()));
    engine.restart();
    engine.wait_for_log("forged");
    engine.stop();
    let records: Vec<Value> = engine.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let warning = records.iter().find(|record| record["level"] == "WARN").unwrap();
    assert!(warning["message"].as_str().unwrap().ends_with("\"end\""), "{warning}");
    assert_eq!(warning["holder"], home.expand("rule picky for ConfigMap $NS/one"));
}

#[test]
fn traces_reach_an_otlp_receiver_by_the_time_the_process_ends() {
    let (home, receiver) = (ControlPlane::shared().namespace("traces"), HttpServer::start(|_| Answer::new(200, "")));
    let mut engine = Engine::new(&home);
    engine.env.push(("OTEL_EXPORTER_OTLP_ENDPOINT".into(), receiver.url.clone()));
    engine.env.push(("OTEL_SERVICE_NAME".into(), "rules-under-test".into()));
    engine.set_rules(COPY);
    set_source(&home, "one", "first");
    engine.start();
    wait_for_copy(&home, "one", "first");
    assert!(engine.stop().success());

    let export = receiver.asked().into_iter().next().expect("an export");
    assert_eq!((export.line().as_str(), export.header("content-type")), ("POST /v1/traces", "application/x-protobuf"));
    // Protobuf holds strings as they are.
    for text in ["rules-under-test", "evaluate", "rule copy for ConfigMap $NS/one", "create ConfigMap $NS/one-copy"] {
        assert!(String::from_utf8_lossy(&export.bytes).contains(&home.expand(text)), "{text}");
    }
}
