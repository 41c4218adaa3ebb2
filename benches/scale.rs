//! Ten times the size, on the in-memory cluster, where the API server's own cost does not hide the engine's.

use jiff::Timestamp;
use kuberule::{load::Bundle, memory::Simulation, rule::RuleSet};
use serde_json::{Value, json};

use crate::measure::{Scale, timed};

/// Each input gets an output made from itself and the source that it names.
fn rule(at: usize, edition: &str) -> String {
    format!(
        r#"---
rule: r{at}
watch: {{kind: ConfigMap, labels: rule=r{at}}}
lookup:
  source: {{kind: Secret, name: "{{{{ object.data.source }}}}"}}
  siblings: {{kind: ConfigMap, labels: {{rule: r{at}, family: "{{{{ object.metadata.labels.family }}}}"}}}}
actions:
  - apply:
      kind: ServiceAccount
      metadata:
        name: "{{{{ object.metadata.name }}}}"
        annotations: {{seen: "{edition} {{{{ object.data.k }}}} {{{{ source.type }}}} {{{{ siblings | length }}}}"}}
"#
    )
}

fn rules(count: usize, first_edition: &str) -> RuleSet {
    let text: String = (0..count).map(|at| rule(at, if at == 0 { first_edition } else { "old" })).collect();
    RuleSet::compile(&[Bundle::from_files("scale", [("rules.yaml".into(), text)].into()).unwrap()], &Value::Null)
        .unwrap()
}

struct World {
    simulation: Simulation,
    rules: usize,
    inputs: usize,
}

impl World {
    /// A tenth of the inputs share the source `s0`.
    fn input(&self, at: usize, value: &str) -> Value {
        let labels = json!({"rule": format!("r{}", at % self.rules), "family": format!("f{}", at / self.rules / 4)});
        let data = json!({"source": format!("s{}", if at < self.inputs / 10 { 0 } else { at }), "k": value});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("in-{at}"), "uid": at.to_string(), "labels": labels}, "data": data})
    }

    fn source(at: usize, value: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("s{at}"), "uid": "source"}, "type": value})
    }

    /// The time that the engine takes to follow a change, which must cause this many writes.
    fn follow(&mut self, writes: usize, change: impl FnOnce(&mut Self)) -> f64 {
        let before = self.simulation.memory.writes.lock().len();
        change(self);
        let (_, seconds) = timed(|| self.simulation.settle());
        assert_eq!(self.simulation.memory.writes.lock().len() - before, writes);
        seconds * 1e3
    }
}

fn measure(inputs: usize, count: usize) -> Vec<(&'static str, f64)> {
    let mut world = World { simulation: Simulation::new(Default::default(), Timestamp::now()), rules: count, inputs };
    let (compiled, compile) = timed(|| rules(count, "old"));
    let converge = world.follow(inputs, |world| {
        for at in 0..inputs {
            [world.input(at, "old"), World::source(at, "old")]
                .into_iter()
                .for_each(|object| drop(world.simulation.insert(object).unwrap()));
        }
        world.simulation.set_rules(compiled);
    });
    let cached = world.simulation.engine.status().cached_bytes as f64 / f64::from(1 << 20);
    let changes = inputs.min(1000);
    let one = world.follow(changes, |world| {
        (0..changes).for_each(|at| drop(world.simulation.insert(world.input(at, "new")).unwrap()))
    });
    let shared = world.follow(inputs / 10, |world| drop(world.simulation.insert(World::source(0, "new")).unwrap()));
    let edited = rules(count, "new");
    let (_, swap) = timed(|| world.simulation.set_rules(edited));
    let edit = swap * 1e3 + world.follow(inputs.div_ceil(count), |_| ());
    let restart = world.follow(0, |world| world.simulation.restart());
    vec![
        ("compile the rules, ms (10 times the work)", compile * 1e3),
        ("converge, ms (10)", converge),
        ("cached text, MiB (10)", cached),
        ("restart, ms (10)", restart),
        ("change a source that a tenth depend on, ms (10)", shared),
        ("change one object, µs (1)", one / changes as f64 * 1e3),
        ("edit one rule, ms (1)", edit),
    ]
}

pub fn run(scale: Scale) {
    let sizes = [1, 10].map(|factor| (scale.of(10_000) * factor, scale.of(50) * factor));
    let [small, large] = sizes.map(|(inputs, rules)| measure(inputs, rules));
    let [first, second] = sizes.map(|(inputs, rules)| format!("{inputs} objects, {rules} rules"));
    println!("\n| In memory | {first} | {second} | ratio |\n|---|--:|--:|--:|");
    small.iter().zip(large).for_each(|((what, small), (_, large))| {
        println!("| {what} | {small:.1} | {large:.1} | {:.1} |", large / small)
    });
}
