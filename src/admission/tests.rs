use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde_json::json;

use super::*;
use crate::endpoint::Feed;
use crate::eval::Halt;
use crate::load::Bundle;
use crate::object::{Query, Stored};
use crate::rule::Operation;
use crate::schema::Catalog;

#[derive(Default)]
struct Objects(Mutex<Vec<Arc<Stored>>>);

impl View for Objects {
    fn kind(&self, kind: &KindRef) -> Result<Arc<Kind>, Halt> {
        Ok(Catalog::builtin().resolve(&kind.kind, None).unwrap())
    }

    fn find(&self, _: &Arc<Kind>, query: &Query) -> Result<Vec<Arc<Stored>>, Halt> {
        Ok(self.0.lock().iter().filter(|object| query.matches(object)).cloned().collect())
    }

    fn feed(&self, _: &Feed) -> Result<Value, Halt> {
        unreachable!("these rules have no endpoints")
    }
}

#[derive(Default)]
struct Bench {
    instance: Instance,
    objects: Arc<Objects>,
    /// The `data` with which another request wins the next `create`.
    rival: Mutex<Option<Value>>,
}

impl World for Bench {
    fn instance(&self) -> &Instance {
        &self.instance
    }

    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH
    }

    fn view(&self, _: &Arc<Rule>, _: &Holder) -> Arc<dyn View> {
        self.objects.clone()
    }

    fn create(&self, _: &Rule, manifest: &Manifest) -> Result<(), String> {
        let mut object = manifest.created(&self.instance);
        self.rival.lock().take().into_iter().for_each(|data| object["data"] = data);
        self.objects.0.lock().push(Stored::whole(&manifest.kind, &object, &self.instance).unwrap().into());
        Ok(())
    }
}

impl Bench {
    fn admit(&self, rules: &str, request: &mut Request) -> Verdict {
        let bundle = Bundle::from_files("test", BTreeMap::from([("r.yaml".into(), rules.into())])).unwrap();
        let rules = RuleSet::compile(&[bundle], &Value::Null).unwrap();
        Admission::new(&rules, "home", |kind| self.objects.kind(kind).ok()).admit(request, self)
    }

    fn created(&self) -> usize {
        self.objects.0.lock().len()
    }
}

fn request(namespace: &str) -> Request {
    Request {
        uid: "u".into(),
        operation: Operation::Create,
        object: json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": namespace}, "data": {"k": "v"}}),
        old: None,
        user_info: json!({"username": "someone"}),
        dry_run: false,
        is_side_effect: false,
    }
}

fn rule(name: &str, actions: &str) -> String {
    format!("---\nrule: {name}\nadmit: {{kind: ConfigMap}}\nactions: [{actions}]\n")
}

const APPEND: &str = r#"{patch: {data: {k: "{{ object.data.k }}NAME"}}}"#;

#[test]
fn rules_mutate_once_each_in_name_order_and_are_then_judged_together() {
    let deny = r#"{deny: "{{ request.userInfo.username }} sent {{ object.data.k }}"}"#;
    let rules = [("z", APPEND), ("b", deny), ("x", APPEND), ("a", deny), ("c", "{warn: careful}")];
    let verdict = Bench::default()
        .admit(&rules.map(|(name, actions)| rule(name, &actions.replace("NAME", name))).concat(), &mut request("ns"));
    assert_eq!(verdict.denials, ["a: someone sent vxz", "b: someone sent vxz"]);
    assert_eq!(verdict.warnings, ["c: careful"]);
}

#[test]
fn a_failing_rule_changes_nothing_and_refuses_only_if_it_fails_closed() {
    let broken = format!("{APPEND}, {{patch: {{data: {{x: '{{{{ object.nope }}}}'}}}}}}");
    let mut request = request("ns");
    let verdict = Bench::default().admit(&rule("a", &broken), &mut request);
    assert!(verdict.denials.is_empty() && verdict.patch.is_empty() && request.object["data"]["k"] == "v");
    assert!(verdict.warnings[0].starts_with("a failed and was skipped: test/r.yaml:4:"), "{verdict:?}");
    for rules in [
        rule("a", &format!("{broken}, {{if: false, deny: never}}")),
        rule("a", &broken).replace("ConfigMap", "ConfigMap, failurePolicy: Fail"),
    ] {
        assert!(Bench::default().admit(&rules, &mut request).denials[0].starts_with("a failed: "));
    }
}

#[test]
fn system_namespaces_are_left_out_unless_named() {
    let denied = |selector: &str, namespace| {
        let rules = rule("a", "{deny: never}").replace("ConfigMap", &format!("ConfigMap{selector}"));
        !Bench::default().admit(&rules, &mut request(namespace)).denials.is_empty()
    };
    assert_eq!(["ns", "kube-system", "home"].map(|namespace| denied("", namespace)), [true, false, false]);
    assert_eq!(
        ["ns", "kube-system", "home"].map(|namespace| denied(", namespace: home", namespace)),
        [false, false, true]
    );
    assert_eq!(["ns", "kube-system", "home"].map(|namespace| denied(", namespace: '*'", namespace)), [true; 3]);
}

const KEYED: &str = r#"
rule: keyed
admit: {kind: ConfigMap}
lookup:
  key: {kind: ConfigMap, name: key}
let:
  own: uuid()
actions:
  - create: {apiVersion: v1, kind: ConfigMap, metadata: {name: key}, data: {key: "{{ uuid() }}"}}
  - create: {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ own }}"}, data: {key: "{{ key.data.key }}"}}
  - patch: {data: {own: "{{ own }}", key: "{{ key.data.key }}"}}
"#;

#[test]
fn the_loser_of_a_race_to_create_goes_on_with_the_winners_object() {
    let bench = Bench { rival: Some(json!({"key": "theirs"})).into(), ..Bench::default() };
    let mut request = request("ns");
    assert_eq!(bench.admit(KEYED, &mut request).ran, [("keyed".into(), Outcome::Allowed)]);
    let own = bench.objects.0.lock()[1].value();
    assert_eq!((bench.created(), &own["data"]["key"]), (2, &json!("theirs")));
    assert_eq!(request.object["data"], json!({"k": "v", "key": "theirs", "own": own["metadata"]["name"]}));
}

#[test]
fn nothing_is_created_for_a_request_that_will_not_be_stored() {
    let bench = Bench::default();
    let mut dry = Request { dry_run: true, ..request("ns") };
    assert!(bench.admit(KEYED, &mut dry).denials.is_empty() && dry.object["data"]["key"].is_string());

    let earlier = rule("a", "{deny: never}, {patch: {}}");
    assert_eq!(bench.admit(&format!("{KEYED}{earlier}"), &mut request("ns")).denials, ["a: never"]);

    let audit = bench.admit(&format!("{KEYED}mode: audit"), &mut request("ns"));
    assert!(audit.patch.is_empty() && audit.warnings.contains(&"keyed would change /data/key".into()), "{audit:?}");

    let chained = bench.admit(KEYED, &mut Request { is_side_effect: true, ..request("ns") });
    assert!(chained.denials[0].contains("could be endless"), "{chained:?}");
    assert_eq!(bench.created(), 0);
}

#[test]
fn a_record_sent_with_the_object_hides_nothing_from_the_rules() {
    use crate::merge::{Layered, Style, Tier, Want};
    let (bench, mut request) = (Bench::default(), request("ns"));
    let schema = &Catalog::builtin().resolve("ConfigMap", None).unwrap().schema;
    let mut forged = Layered::open(request.object, &bench.instance).unwrap();
    let want = Want::new(&json!({"data": {"k": "forbidden"}}), None, schema, Style::Add);
    forged.hold(Tier::Patched, &Holder::from("a/ConfigMap/ns/a".to_owned()), want, None, schema);
    request.object = forged.close(&bench.instance);
    assert_eq!(bench.admit(&rule("a", "{deny: '{{ object.data.k }}'}"), &mut request).denials, ["a: forbidden"]);
}

#[test]
fn messages_hide_the_values_of_a_secret_that_is_being_admitted() {
    let mut request = request("ns");
    (request.object["kind"], request.object["data"]["k"]) = ("Secret".into(), "aHVudGVyMg==".into());
    let rules = rule("a", "{deny: 'weak: {{ object.data.k | b64dec }}'}").replace("ConfigMap", "Secret");
    assert_eq!(Bench::default().admit(&rules, &mut request).denials, ["a: weak: <hidden>"]);
}
