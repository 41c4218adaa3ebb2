//! There are never two writers.

use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::support::ControlPlane;

const QUICK: [&str; 3] = ["--lease-duration=4s", "--renew-deadline=3s", "--retry-period=300ms"];

/// Replicas with different names want different copies, so each writes whenever it believes that it may.
fn replica<'a>(home: &'a Namespace<'a>, name: &str, timing: &[&str]) -> Engine<'a> {
    let mut engine =
        Engine::new(home).with_args(&["--leader-elect", ANY_PORT, "--set", &format!("by={name}")]).with_args(timing);
    engine.set_rules(COPY);
    engine.start();
    wait_until_ready(&engine);
    engine
}

fn signal(engine: &mut Engine, signal: Signal) {
    kill_process(Pid::from_raw(engine.process().id().try_into().unwrap()).unwrap(), signal).unwrap();
}

fn work(engine: &Engine) -> usize {
    engine.writes().iter().filter(|write| write.resource != "leases").count()
}

#[track_caller]
fn wait_for_writer(home: &Namespace, name: &str) {
    eventually_eq(|| home.field("ConfigMap", "one-copy", "/data/by"), name);
}

#[test]
fn a_leader_that_is_paused_past_its_lease_writes_no_more_and_a_killed_one_is_replaced() {
    let home = ControlPlane::shared().namespace("pause");
    set_source(&home, "one", "first");
    let mut first = replica(&home, "first", &QUICK);
    wait_for_writer(&home, "first");
    let mut second = replica(&home, "second", &QUICK);
    second.wait_for_log("standing by");
    assert_eq!(work(&second), 0);

    signal(&mut first, Signal::STOP);
    // Work that the sleeper will find in its watch, and that no resourceVersion guards.
    set_source(&home, "two", "meanwhile");
    wait_for_writer(&home, "second");
    wait_for_copy(&home, "two", "meanwhile");
    let before = work(&first);
    signal(&mut first, Signal::CONT);
    first.wait_for_log("standing by");
    set_source(&home, "one", "after");
    wait_for_copy(&home, "one", "after");
    assert_eq!((work(&first), metric(&first, "kuberule_leader")), (before, Some(0.0)));

    second.kill();
    wait_for_writer(&home, "first");
}

#[test]
fn sigterm_hands_over_to_a_standby_whose_cache_is_warm() {
    let home = ControlPlane::shared().namespace("handover");
    // The Lease outlasts the test, so only a release can explain the takeover.
    let slow = ["--lease-duration=1h", "--renew-deadline=50m", "--retry-period=40m"];
    set_source(&home, "one", "first");
    let mut first = replica(&home, "first", &slow);
    wait_for_writer(&home, "first");
    let mut second = replica(&home, "second", &slow);
    eventually_eq(|| metric(&second, "kuberule_cache_objects"), Some(2.0));
    assert_eq!(second.writes(), []);

    assert!(first.stop().success());
    wait_for_writer(&home, "second");
    assert_eq!(home.field("Lease", "kuberule-$NS", "/spec/leaseTransitions"), 1);

    assert!(second.stop().success());
    assert!(String::from_utf8_lossy(&ask(&home, &["status"]).stderr).contains("no replica holds the Lease"));
}

#[test]
fn a_leader_that_cannot_renew_stops_writing_until_it_can() {
    let home = ControlPlane::shared().namespace("renew");
    let mut engine = install(&home).with_args(&["--leader-elect", ANY_PORT]).with_args(&QUICK);
    apply_output("pack", &home, &engine, "copier", COPY);
    set_source(&home, "one", "first");
    engine.start();
    wait_for_copy(&home, "one", "first");

    let rules = home.field("Role", "kuberule-$NS", "/rules");
    let others: Vec<_> = rules.as_array().unwrap().iter().filter(|rule| rule["resources"][0] != "leases").collect();
    home.patch("Role", "kuberule-$NS", json!({"rules": others}));
    engine.wait_for_log("cannot take part in the election");
    eventually_eq(|| metric(&engine, "kuberule_leader"), Some(0.0));
    set_source(&home, "one", "second");
    eventually_eq(|| metric(&engine, r#"kuberule_rule_queue_depth{rule="copy"}"#), Some(1.0));
    assert_eq!(home.field("ConfigMap", "one-copy", "/data/text"), "first");

    home.patch("Role", "kuberule-$NS", json!({"rules": rules}));
    wait_for_copy(&home, "one", "second");
}

#[test]
fn deleting_the_lease_does_not_let_a_standby_in() {
    let home = ControlPlane::shared().namespace("deleted");
    let patient = ["--lease-duration=1h", "--renew-deadline=50m", "--retry-period=500ms"];
    set_source(&home, "one", "first");
    let _first = replica(&home, "first", &patient);
    wait_for_writer(&home, "first");
    let second = replica(&home, "second", &patient);
    second.wait_for_log("standing by");

    let holder = || home.field("Lease", "kuberule-$NS", "/spec/holderIdentity");
    let before = holder();
    home.delete("Lease", "kuberule-$NS");
    eventually_eq(holder, before);
    assert_eq!(second.writes(), []);
}

#[test]
fn unsafe_timing_is_refused() {
    let output = run(kuberule().args(["run", "--configmaps", "--leader-elect", "--lease-duration=10s"]), "");
    assert!(refusal(output).contains("shorter than --lease-duration"));
}
