//! Aliases, comprehensions, and what decides when a rule runs, on the in-memory cluster.

use jiff::Timestamp;
use kuberule::{
    load::Bundle,
    memory::Simulation,
    object::{Instance, ObjectId},
    rule::RuleSet,
};
use serde_json::{Value, json};

fn compile(text: &str) -> Result<RuleSet, String> {
    let bundle = Bundle::from_files("bundle", [("rules.yaml".to_owned(), text.to_owned())].into()).unwrap();
    RuleSet::compile(&[bundle], &Value::Null).map_err(|errors| errors[0].to_string())
}

fn config_map(namespace: &str, name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": data})
}

fn put(simulation: &mut Simulation, objects: impl IntoIterator<Item = Value>) {
    for mut object in objects {
        object["metadata"]["uid"] = ObjectId::of(&object).to_string().into();
        simulation.insert(object).unwrap();
    }
    simulation.settle();
}

fn simulate(rules: &str, objects: impl IntoIterator<Item = Value>) -> Simulation {
    let mut simulation = Simulation::new(Instance::default(), Timestamp::UNIX_EPOCH);
    simulation.set_rules(compile(rules).unwrap());
    put(&mut simulation, objects);
    simulation
}

fn data(simulation: &Simulation, namespace: &str, name: &str) -> Value {
    let id = ObjectId::of(&config_map(namespace, name, Value::Null));
    simulation.memory.store.lock().objects.get(&id).map(|object| object.value()["data"].take()).unwrap_or_default()
}

#[test]
fn an_alias_gives_a_kind_and_a_namespace_that_a_selector_may_override() {
    let rules = "
values: {home: platform}
---
shared: {kinds: {Defaults: {kind: ConfigMap, namespace: '{{ values.home }}'}}}
---
rule: copy
watch: {kind: Defaults, name: target, namespace: shop}
lookup:
  one: {kind: Defaults, name: source}
  all: {kinds: [Defaults]}
actions: [{edit: {data: {from: '{{ one.data.from }}', count: '{{ all | length }}'}}}]
";
    let source = |namespace| config_map(namespace, "source", json!({"from": namespace}));
    let simulation = simulate(rules, [source("platform"), source("shop"), config_map("shop", "target", json!({}))]);
    assert_eq!(data(&simulation, "shop", "target"), json!({"from": "platform", "count": "1"}));

    let mixed = compile(&rules.replace("[Defaults]", "[Defaults, Secret]")).err().unwrap();
    assert!(mixed.contains("not all in the same namespace"), "{mixed}");
}

#[test]
fn the_rules_of_an_each_share_the_values_and_change_with_them() {
    let digests = |items: Value, ballast: &str| {
        let values = json!({"values": {"items": items, "ballast": ballast}});
        let rule = "{rule: 'r{{ values.item.key }}', each: \"values['items']\", actions: [warn: x]}";
        let rules = compile(&format!("{values}\n---\n{rule}")).unwrap();
        rules.rules().map(|rule| rule.digest.clone()).collect::<Vec<_>>()
    };
    // A copy for each rule would exceed the data limit.
    let many = (0..600).map(|number| (number.to_string(), json!(1))).collect();
    assert_eq!(digests(many, &"x".repeat(500_000)).len(), 600);
    assert_ne!(digests(json!({"a": 1}), ""), digests(json!({"a": 2}), ""));
    assert_ne!(digests(json!({"a": 1}), ""), digests(json!({"a": 1}), "x"));
}

#[test]
fn a_comprehension_gives_a_map_or_stops_at_its_first_item() {
    let rules = "
rule: gather
watch: {kind: ConfigMap}
let:
  squares: {each: [2, 3], key: item, value: item * item}
  found: {each: ['1', '7', not a number], first: true, if: item | toint > 5}
  missing: {each: [], first: true}
actions: [{edit: {data: \"{{ squares | merge({'found': found, 'missing': missing is none}) }}\"}}]
";
    let simulation = simulate(rules, [config_map("shop", "a", json!({}))]);
    assert_eq!(data(&simulation, "shop", "a"), json!({"2": "4", "3": "9", "found": "7", "missing": "true"}));

    let lone = compile(&rules.replace("each: [], first", "value: 1, first")).err().unwrap();
    assert!(lone.contains("need an `each`"), "{lone}");
}

#[test]
fn a_change_wakes_only_the_rules_that_read_the_field() {
    let rule = |key: &str| {
        let lookup = json!({"source": {"kind": "ConfigMap", "namespace": "shop", "name": "source"}});
        json!({"rule": key, "lookup": lookup, "actions": [{"warn": format!("{{{{ source.data.{key} }}}}")}]})
    };
    let source = |size| config_map("shop", "source", json!({"size": size, "colour": "red"}));
    let mut simulation = simulate(&format!("{}\n---\n{}", rule("size"), rule("colour")), [source("1")]);
    let evaluations = |simulation: &Simulation| {
        let status = simulation.engine.status();
        ["size", "colour"].map(|rule| status.rules[rule].counters.evaluations)
    };
    let [size, colour] = evaluations(&simulation);
    put(&mut simulation, [source("2")]);
    assert_eq!(evaluations(&simulation), [size + 1, colour]);
}

#[test]
fn a_rule_can_do_without_consent() {
    for (consent, left) in [(true, json!({"a": "b"})), (false, Value::Null)] {
        let rules = format!(
            "
rule: many
watch: {{kind: ConfigMap, name: count}}
consent: {consent}
actions:
  - each: range(object.data.count | toint)
    apply: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: 'copy-{{{{ item }}}}'}}, data: {{a: b}}}}
"
        );
        let count = |count| [config_map("shop", "count", json!({"count": count}))];
        let mut simulation = simulate(&rules, count("20"));
        put(&mut simulation, count("0"));
        assert_eq!(data(&simulation, "shop", "copy-0"), left);
    }
}

#[test]
fn a_rule_can_say_that_its_lists_are_its_own() {
    let rules = "{rule: a, watch: {kind: Node}, lookup: {pods: {kind: Pod}}, actions: [{delete: pods}]}";
    let is_serial = |rules: &str| compile(rules).unwrap().rules().all(|rule| rule.is_serial());
    assert!(is_serial(rules));
    assert!(!is_serial(&rules.replace("rule: a,", "rule: a, serial: false,")));
}

#[test]
fn finalizers_do_not_make_a_mass_removal_look_small() {
    let rules = "
rule: mirror
watch: {kind: ConfigMap}
actions: [{if: true, apply: {kind: Secret, metadata: {name: '{{ object.metadata.name }}'}}}]
onDelete: [{event: gone}]
";
    let mut simulation = simulate(rules, (0..12).map(|at| config_map("shop", &format!("c{at}"), json!({}))));
    simulation.set_rules(compile(&rules.replace("if: true", "if: false")).unwrap());
    simulation.settle();
    assert_eq!(simulation.engine.rule_statuses()["mirror"].held_back, 12);
}

#[test]
fn an_object_nested_too_deeply_to_read_is_an_error_and_not_an_empty_one() {
    let deep = (0..130).fold(json!(1), |inner, _| json!([inner]));
    for rule in ["when: not object.data.deep\nactions: [{delete: object}]", "actions: [{patch: {data: {deep: x}}}]"] {
        let rules = format!("rule: r\nwatch: {{kind: ConfigMap}}\n{rule}");
        let simulation = simulate(&rules, [config_map("shop", "a", json!({"deep": deep}))]);
        let troubles = simulation.engine.troubles();
        assert!(troubles.values().any(|trouble| trouble.text().contains("nesting depth limit")), "{troubles:?}");
        assert_eq!(simulation.memory.writes.lock().len(), 0);
    }
}
