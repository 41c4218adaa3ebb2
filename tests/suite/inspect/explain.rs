use super::{Files, ask, stopped};
use crate::support::{ControlPlane, Engine, eventually_eq};

const RULES: &str = "
rule: copy
watch: {kind: ConfigMap, namespace: $NS, labels: copy}
lookup:
  login: {kind: Secret, name: login}
  partner: {kind: ServiceAccount, name: partner}
actions:
  - apply: {kind: Secret, metadata: {name: '{{ object.metadata.name }}'}, data: '{{ login.data }}'}
  - {patch: {metadata: {labels: {seen: 'yes'}}}, target: partner}
  - {if: object.data.extra, event: extra}
onDelete: [{warn: gone}]
---
rule: gold
watch: {kind: ConfigMap, namespace: $NS, labels: tier=gold}
actions: [{warn: gold}]
---
rule: idle
watch: {kind: ConfigMap, namespace: $NS, labels: copy}
when: object.data.active
actions: [{warn: active}]
---
rule: patient
watch: {kind: ConfigMap, namespace: $NS, labels: copy}
actions: [{wait: object.data.ready, message: not ready yet}]
---
rule: rude
watch: {kind: ConfigMap, namespace: $NS, labels: copy}
lookup: {login: {kind: Secret, name: login}}
actions: [{deny: 'bad password {{ login.data.password | b64dec }}'}]
---
rule: unrelated
watch: {kind: Service, namespace: $NS}
actions: [{warn: x}]
";

const OBJECTS: &str = "
{apiVersion: v1, kind: ConfigMap, metadata: {name: app, namespace: $NS, labels: {copy: 'yes'}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: $NS}, stringData: {password: hunter2-old}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: partner, namespace: $NS}}
";

fn files(rules: &str, objects: &str) -> Files {
    Files::new(&[("r.yaml", &rules.replace("$NS", "shop")), ("o.yaml", &objects.replace("$NS", "shop"))])
}

#[test]
fn a_watched_object_an_output_and_a_target_are_explained_in_a_cluster() {
    let ns = ControlPlane::shared().namespace("explain");
    ns.apply(OBJECTS);
    let mut engine = stopped(&ns, RULES);
    ask(&ns, &engine, "explain secret/app rules")
        .exits(0)
        .says("does not exist")
        .says(&ns.expand("create Secret $NS/app"));
    engine.start();
    eventually_eq(|| ns.field("ServiceAccount", "partner", "/metadata/labels/seen"), "yes");

    let watched = ask(&ns, &engine, "explain cm/app rules");
    for line in [
        "rule copy (rules/rules.yaml:2): matches",
        "reads    login, Secret named login in $NS: found $NS/login",
        "applies  Secret $NS/app: data.password",
        "patches  ServiceAccount $NS/partner: metadata.labels.seen",
        "skips    `event` at line 10, for `if: object.data.extra`",
        "holds    the finalizer $NS.kuberule.dev/copy",
        "does not match: its labels do not match `tier=gold`",
        "matches, but `when: object.data.active` is false",
        "waits    not ready yet",
        "bad password <hidden>",
        "ask nothing of it: unrelated\n",
    ] {
        watched.says(&ns.expand(line));
    }
    watched.exits(0).omits("hunter2").omits("pending");
    let output = ask(&ns, &engine, "explain secrets/$NS/app rules");
    output
        .says(&ns.expand("rule copy for ConfigMap $NS/app"))
        .says("holds    data.password")
        .omits("aHVudGVy")
        .omits("patches");
    ask(&ns, &engine, "explain sa/partner rules").says("writes it").says("holds    metadata.labels.seen");

    engine.stop();
    engine.set_rules("{rule: other, actions: [{warn: x}]}");
    ask(&ns, &engine, "explain sa/partner rules")
        .says("is not among these rules")
        .says("holds    metadata.labels.seen");
    ask(&ns, &engine, "explain sa/absent rules").exits(1).says("no rule asks for it");
    ask(&ns, &engine, "explain secrte/app rules").exits(1).says("did you mean `Secret`");
}

#[test]
fn what_only_the_server_knows_is_explained_with_rules_from_config_maps() {
    let ns = ControlPlane::shared().namespace("explain");
    ns.apply(OBJECTS);
    let engine = Engine::new(&ns);
    ask(&ns, &engine, "explain cm/app").exits(1).says("no rule ConfigMaps");
    let rules = "
rule: invalid
watch: {kind: ConfigMap, namespace: $NS, labels: copy}
actions: [{apply: {kind: Service, metadata: {name: a}, spec: {ports: [{port: 99999}]}}}]
---
rule: gate
admit: {kind: ConfigMap}
actions: [{deny: closed}]
---
rule: stranger
actions: [{apply: {kind: ServiceAccount, metadata: {name: partner, namespace: $NS}}}, {wait: false}]
";
    for (name, rules) in [("good", rules), ("broken", "rule: [")] {
        let metadata = serde_json::json!({"name": name, "labels": {"kuberule.dev/rules": "true"}});
        ns.apply(serde_json::json!({"kind": "ConfigMap", "metadata": metadata, "data": {"r.yaml": rules}}));
    }
    let answer = ask(&ns, &engine, "explain cm/app");
    answer
        .exits(0)
        .says("rule invalid (good/r.yaml:2)")
        .says("fails    the server would refuse Service")
        .says("left out: broken/r.yaml");
    answer.says("is left out unless the rule names it");
    ask(&ns, &engine, "explain sa/partner").says("rule stranger").says("this instance did not apply it");
}

#[test]
fn an_object_in_files_is_explained_as_it_is_given() {
    let rules = "
rule: a
watch: {kind: Secret}
actions: [{patch: {metadata: {labels: {owner: a}}}}, {delete: object}]
---
rule: b
watch: {kind: Secret, namespace: elsewhere}
actions: [{warn: x}]
---
rule: c
watch: {kind: Secrett}
actions: [{warn: x}]
";
    let answer = files(rules, OBJECTS).run("explain secret/login r.yaml -f o.yaml");
    answer
        .exits(0)
        .says("deletes  Secret shop/login")
        .says("would patch Secret shop/login (metadata.labels.owner), delete");
    answer.says("it is not in the namespace elsewhere").says("rule c: cannot run: waiting for a CRD");
}

#[test]
fn a_missing_output_is_traced_to_the_rule_that_stopped_short() {
    let rules = "rule: a\nwatch: {kind: ConfigMap}\nactions: [{apply: {kind: Service, metadata: {name: '{{ object.data.name }}'}}}]";
    let answer = files(rules, OBJECTS).run("explain svc/shop/web r.yaml -f o.yaml");
    answer
        .exits(0)
        .says("Service shop/web does not exist")
        .says("rule a for ConfigMap shop/app")
        .says("fails    r.yaml:3");
}

#[test]
fn admission_rules_are_explained_in_their_order() {
    let rules = "
rule: add-team
admit: {kind: ConfigMap}
actions: [{patch: {metadata: {labels: {team: web}}}}]
---
rule: broken
admit: {kind: ConfigMap}
actions: [{warn: '{{ object.data.missing }}'}]
---
rule: gold-only
admit: {kind: ConfigMap, labels: tier=gold}
actions: [{deny: never}]
---
rule: keep
admit: {kind: ConfigMap, operations: [DELETE]}
actions: [{deny: 'it is kept'}]
---
rule: need-team
admit: {kind: ConfigMap}
actions: [{if: not object.metadata.labels.team, deny: no team}]
";
    let answer = files(rules, OBJECTS).run("explain cm/app r.yaml -f o.yaml");
    answer.exits(0).says("matches a CREATE\n  patches  ConfigMap shop/app: metadata.labels.team");
    answer.says("so       the rule is skipped").says("does not match a CREATE: its labels");
    answer.says("matches a DELETE\n  denies   it is kept").says("skips    `deny`").omits("denies   no team");
}

#[test]
fn a_name_must_pick_one_object() {
    let twice = format!("{OBJECTS}---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: app, namespace: other}}}}");
    let files = files(RULES, &twice);
    files.run("explain cm/app r.yaml -f o.yaml").exits(1).says("give KIND/NAMESPACE/NAME");
    files.run("explain cm/app r.yaml -f o.yaml -n other").exits(0).says("ConfigMap other/app\n");
    files.run("explain app r.yaml -f o.yaml").exits(2).says("expected KIND/NAME");
    files.run("explain cm/app -f o.yaml").exits(2).says("<PATH>");
}
