//! F19: a Secret's value shows nowhere, even when it is what made something fail.

use base64::{Engine as _, prelude::BASE64_STANDARD};

use super::*;
use crate::support::{
    Scratch, free_port, http_get,
    http_server::{Answer, HttpServer},
    kuberule, run,
};

/// The first is no name, label or number. The second can be a name. The third is spelt differently when quoted.
const VALUES: [(&str, &str); 3] =
    [("odd", "Zq7MARK odd!"), ("name", "zq7mark-name"), ("lines", "Zq7MARK \"é\u{7}<\nZq7MARK\\ two")];

/// The name and the actions of each rule. All but the first few fail on the value.
const WORKING: usize = 7;
const RULES: &[(&str, &str)] = &[
    ("copy", "[{apply: {kind: Secret, metadata: {name: copy}, data: '{{ secret.data }}'}}]"),
    (
        "displace",
        "[{patch: {stringData: {odd: '{{ name }}'}}, target: other, lookup: {other: {kind: Secret, name: other}}}]",
    ),
    ("event", "[{event: '{{ odd }} {{ lines }} {{ secret.data.odd }} {{ [lines] }}'}]"),
    ("warn", "[{warn: '{{ odd }} {{ secret.data }} {{ [lines] }}'}]"),
    (
        "wait",
        "[{wait: not found, message: '{{ odd }}', lookup: {found: {kind: ConfigMap, name: '{{ name }}'}}}, {wait: 'false', message: '{{ odd }}'}]",
    ),
    ("metadata", "[{warn: '{{ other.metadata.annotations }}', lookup: {other: {kind: Secret, name: other}}}]"),
    ("timer", "[{if: \"held(true, '1h', odd)\", warn: never}]"),
    ("deny", "[{deny: '{{ lines }}'}]"),
    ("int", "[{warn: '{{ odd | int }}'}]"),
    ("float", "[{warn: '{{ lines | float }}'}]"),
    ("quantity", "[{warn: '{{ odd | quantity }}'}]"),
    ("yaml", "[{warn: \"{{ ('[' ~ lines) | fromyaml }}\"}]"),
    ("pattern", "[{warn: \"{{ 'a' is matching(lines ~ '(') }}\"}]"),
    ("method", "[{warn: '{{ [1] | map(odd) }}'}]"),
    ("fail", "[{warn: '{{ fail(lines) }}'}]"),
    ("time", "[{warn: \"{{ elapsed(odd, '1s') }}\"}]"),
    ("selector", "[{warn: '{{ found }}', lookup: {found: {kind: ConfigMap, labels: '{{ odd }}'}}}]"),
    ("selector-map", "[{warn: '{{ found }}', lookup: {found: {kind: ConfigMap, labels: {k: '{{ lines }}'}}}}]"),
    ("kind", "[{warn: '{{ found }}', lookup: {found: {kind: '{{ odd }}', kinds: [ConfigMap]}}}]"),
    ("type", "[{apply: {kind: ConfigMap, metadata: {name: a}, immutable: '{{ odd }}'}}]"),
    ("field", "[{apply: {kind: ConfigMap, metadata: {name: a, '{{ odd }}': a}}}]"),
    ("bad-name", "[{apply: {kind: ConfigMap, metadata: {name: '{{ odd }}'}}}]"),
    ("bad-label", "[{apply: {kind: ConfigMap, metadata: {name: b, labels: {k: '{{ lines }}'}}}}]"),
    ("bad-key", "[{apply: {kind: ConfigMap, metadata: {name: c}, data: {'{{ lines }}': a}}}]"),
    ("operation", "[{edit: [{op: replace, path: '/spec/{{ odd }}', value: a}]}]"),
    ("call", "[{call: {endpoint: api, post: '/{{ odd }}', body: {k: '{{ lines }}'}}}]"),
];

const SHARED: &str = r#"
endpoint: api
url: $URL
---
shared:
  lookup:
    secret: {kind: Secret, namespace: $NS, name: source}
  let:
    odd: secret.data.odd | b64dec
    name: secret.data.name | b64dec
    lines: secret.data.lines | b64dec
"#;

/// Left out of the previews, in which this name is as good as any, and so public.
const LIVE_ONLY: &str = r#"
---
rule: namespace
watch: {kind: ResourceQuota, namespace: $NS}
actions:
  - {apply: {kind: ConfigMap, metadata: {name: d, namespace: "{{ name }}"}}, crossNamespace: true}
---
rule: admit-deny
admit: {kind: Secret, namespace: $NS, labels: judged}
actions:
  - warn: "{{ object.data.odd }}"
  - deny: "{{ object.data.odd | b64dec }} {{ lines }}"
---
rule: admit-fail
admit: {kind: Secret, namespace: $NS, labels: judged, failurePolicy: Fail}
actions:
  - deny: "{{ fail(object.data.lines | b64dec) }}"
"#;

const SCENARIO: &str = "
scenario: a step that fails shows objects
given: [$GIVEN]
steps:
  - expect: [{apiVersion: v1, kind: Secret, metadata: {name: copy, namespace: $NS}, data: {odd: d3Jvbmc=}}]
";

fn secret(name: &str, labels: Value) -> Value {
    let data: Value = VALUES.iter().map(|(key, value)| (*key, BASE64_STANDARD.encode(value))).collect();
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": labels}, "data": data})
}

#[derive(Default)]
struct Leaks(Vec<String>);

impl Leaks {
    /// `proof` shows that the text is about the rules, and not empty or an error of another sort.
    fn search(&mut self, place: &str, text: &str, proof: &str) {
        self.0.extend((!text.contains(proof)).then(|| format!("{place} lacks {proof:?}: {text}")));
        let encoded = VALUES.map(|(_, value)| BASE64_STANDARD.encode(&value[..6]).to_lowercase());
        let leaks =
            |line: &&str| encoded.iter().map(|it| &**it).chain(["zq7mark"]).any(|it| line.to_lowercase().contains(it));
        self.0.extend(text.lines().filter(leaks).map(|line| format!("{place}: {line}")));
    }
}

#[test]
fn f19_a_secret_value_is_shown_nowhere() {
    let (ns, mut leaks) = (namespace(), Leaks::default());
    let api = HttpServer::start(|asked| Answer::new(400, String::from_utf8_lossy(&asked.bytes)));
    let traces = HttpServer::start(|_| Answer::new(200, ""));
    let subject = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "subject"}});
    let mut objects = [secret("source", json!({})), secret("other", json!({})), subject];
    let applied = objects[1].to_string();
    objects[1]["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/last-applied-configuration": applied});
    for object in &mut objects {
        object["metadata"]["namespace"] = ns.name.clone().into();
        ns.create(&*object);
    }
    let rules = RULES.iter().map(|(name, actions)| {
        format!("---\nrule: {name}\nwatch: {{kind: ResourceQuota, namespace: $NS}}\nactions: {actions}\n")
    });
    let conditions = "---\nrule: condition\nwatch: {kind: Service, namespace: $NS}\ncondition: Fine\nactions: [{deny: '{{ lines }}'}]";
    ns.create(
        json!({"kind": "Service", "metadata": {"name": "web"}, "spec": {"type": "ExternalName", "externalName": "a"}}),
    );
    let rules = SHARED.replace("$URL", &api.url) + &rules.collect::<String>() + conditions;

    let mut engine = Engine::new(&ns).with_args(&["--log-level=debug", "--dry-run"]);
    engine.set_rules(&rules);
    let kuberule = |engine: &Engine, arguments: &str, is_live: bool| {
        let mut command = kuberule();
        command.current_dir(engine.dir().parent().unwrap()).args(arguments.split(' ')).arg("--log-level=debug");
        if is_live {
            command.args(["--instance", &ns.name, "--namespace", &ns.name]).env("KUBECONFIG", ns.plane.kubeconfig());
        }
        let output = run(&mut command, "");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let scratch = Scratch::new();
    let (file, given) = (scratch.path().join("objects.json"), objects.map(|object| object.to_string()));
    std::fs::write(&file, given.join("\n")).unwrap();
    engine.write("rules.test.yaml", &SCENARIO.replace("$GIVEN", &given.join(",\n  ")));
    for command in ["render rules", "render rules --diff", "explain ResourceQuota/subject rules"] {
        leaks.search(command, &kuberule(&engine, &format!("{command} -f {}", file.display()), false), "<hidden>");
    }
    leaks.search("test", &kuberule(&engine, "test rules", false), "odd: <hidden>");
    assert!(kuberule(&engine, "test rules --show-secrets", false).contains(&BASE64_STANDARD.encode(VALUES[0].1)));
    leaks.search("diff", &kuberule(&engine, "diff rules", true), "<hidden>");
    engine.start();
    eventually("the last rules are rehearsed", || ["call ", "Secret"].iter().all(|it| engine.stdout().contains(it)));
    engine.wait_for_log("rule warn");
    engine.stop();
    leaks.search("dry run", &(engine.stdout() + &engine.log()), "<hidden>");

    let metrics = format!("127.0.0.1:{}", free_port());
    let webhook = format!("--webhook-url=https://127.0.0.1:{}", free_port());
    engine.args = ["--log-level=debug", "--metrics-addr", &metrics, &webhook].map(Into::into).into();
    engine.env.push(("OTEL_EXPORTER_OTLP_ENDPOINT".into(), traces.url.clone()));
    engine.set_rules(&(rules + LIVE_ONLY));
    engine.start();
    for (at, (name, _)) in RULES.iter().enumerate() {
        let counts = || (name, ["matched", "failing"].map(|count| status(&ns, name)[count].as_u64()));
        eventually_eq(counts, (name, [Some(1), Some(u64::from(at >= WORKING))]));
    }
    eventually_eq(|| status(&ns, "namespace")["failing"].take(), 1);
    let judged = secret("judged", json!({"judged": "yes"}));
    let path = format!("{}?dryRun=All", ns.path("Secret", ""));
    let refusal = eventually("the webhook refuses", || {
        let refusal = ns.plane.request("POST", &path, "application/json", &judged).err()?.to_string();
        refusal.contains("admit-fail failed").then_some(refusal)
    });
    leaks.search("refusal", &refusal, "admit-deny");
    leaks.search("metrics", &http_get(&metrics, "/metrics").1, "bad-name");
    leaks.search("status", &kuberule(&engine, "status", true), "bad-name");
    for object in ["ResourceQuota/subject", "Secret/other", "Secret/copy"] {
        leaks.search("explain", &kuberule(&engine, &format!("explain {object} rules"), true), "rule");
    }
    let lines = |objects: Vec<Value>| objects.iter().map(|object| format!("{object:#}\n")).collect::<String>();
    leaks.search("Events", &lines(ns.list("Event", "")), "<hidden>");
    leaks.search("state", &ns.field("ConfigMap", "kuberule-state-$NS", "").to_string().replace("}", "\n"), "bad-name");
    leaks.search("condition", &lines(ns.list("Service", "")), "<hidden>");
    let metadata = ns.list("Secret", "").into_iter().map(|mut secret| secret["metadata"].take());
    leaks.search("marks", &lines(metadata.collect()).replace(&Value::from(applied).to_string(), ""), "displace");
    engine.stop();
    unregister_webhooks(&ns);
    leaks.search("log", &engine.log(), "DEBUG");
    let exported: Vec<u8> = traces.asked().into_iter().flat_map(|export| export.bytes).collect();
    leaks.search("traces", &String::from_utf8_lossy(&exported), "bad-name");
    assert!(leaks.0.is_empty(), "{}", leaks.0.join("\n"));
}
