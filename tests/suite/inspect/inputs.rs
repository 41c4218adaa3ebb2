//! Mistakes in what the commands are given beside their rules: values, objects and template files.

use super::Files;

const RULES: &str = r#"
values: {replicas: 1}
schema: {properties: {zone: {type: string}}}
---
rule: a
watch: {kind: ConfigMap}
actions: [{patch: {data: {a: "{{ values.colour | default(values['line-width']) | default(1) }}"}}}]
---
rule: b
enabled: false
actions: [{warn: "{{ values.later }}"}]
"#;

fn files(name: &str, text: &str) -> Files {
    let scenario = "scenario: s\nsteps: [{absent: 'Pod/{{ values.pod | default(1) }}'}]";
    Files::new(&[("r/r.yaml", RULES), ("r/r.test.yaml", scenario), ("other.yaml", "values: {size: 1}"), (name, text)])
}

#[test]
fn a_misspelt_value_is_refused_with_its_place_and_a_suggestion() {
    let files = files("v.yaml", "zone: a\nreplcas: hunter2");
    for command in ["check", "render", "test", "graph", "rbac", "pack"] {
        let answer = files.run(&format!("{command} r --values v.yaml"));
        answer.exits(1).says("v.yaml:2:1").says("`replcas`").says("did you mean `replicas`").omits("hunter2");
        files.run(&format!("{command} r --set color=red")).exits(1).says("did you mean `colour`");
    }
    files.run("check r --lenient --values v.yaml").exits(0).says("warning: ").says("did you mean `replicas`");
    // Its rules can change while it runs. It goes on until it fails to connect.
    files
        .run("run r --values v.yaml --kubeconfig none")
        .says("did you mean `replicas`")
        .says("cannot use the kubeconfig");
    files.run("run r --values v.yaml --kubeconfig none --configmaps").omits("replcas");
}

#[test]
fn a_value_that_may_be_another_bundles_is_refused_only_by_check() {
    let files = files("v.yaml", "size: 2");
    files.run("check r --values v.yaml").exits(1).says("v.yaml:1:1").says("`size`");
    for command in ["check --lenient", "render", "test"] {
        files.run(&format!("{command} r --values v.yaml")).exits(0).says("warning: v.yaml:1:1").says("`size`");
    }
    files.run("render r other.yaml --values v.yaml").exits(0).omits("warning");
}

#[test]
fn a_value_is_known_by_its_default_its_schema_or_its_use() {
    let files = files("v.yaml", "{replicas: 2, zone: a, colour: red, line-width: 3, later: x}");
    files.run("check r --values v.yaml").exits(0).omits("warning");
    files.run("test r --values v.yaml --set pod=a").exits(0).omits("warning");
}

#[test]
fn an_object_whose_name_no_server_would_take_is_refused() {
    for (metadata, field) in [
        (r#"{name: "a\0b"}"#, "metadata.name"),
        (r#"{name: a, namespace: "a\0b"}"#, "metadata.namespace"),
        (r#"{generateName: "a\0"}"#, "metadata.generateName"),
        ("{name: a/b}", "metadata.name"),
        ("{name: a, namespace: a/b}", "metadata.namespace"),
    ] {
        let files = files("o.yaml", &format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {metadata}"));
        files.run("render r -f o.yaml").exits(1).says("o.yaml:2:1").says(&format!("`{field}` cannot hold"));
    }
}

#[test]
fn a_comment_in_json_is_named_where_it_stands() {
    let object = |middle| format!("{{\"apiVersion\": \"v1\", \"kind\": \"ConfigMap\",\n{middle}}}");
    for (text, place) in [
        (format!("// hunter2\n{}", object(r#""metadata": {"name": "a"}"#)), "1:1"),
        (object("  // hunter2\n\"metadata\": {\"name\": \"a\"}"), "2:3"),
        (object("\"metadata\": {\"name\": \"é\"} // hunter2\n"), "2:27"),
        (object(r#""metadata": {"name": /* hunter2 */ "a"}"#), "2:22"),
        (object(r#""metadata": {"name": "a"}, /* hunter2 */ "data": {}"#), "2:28"),
        (object(r#""metadata": {"name": "a"}"#) + "\n/* hunter2 */", "3:1"),
    ] {
        for flag in ["-f", "--values"] {
            let answer = files("o.json", &text).run(&format!("render r {flag} o.json"));
            answer.exits(1).says("JSON has no comments").says(&format!("o.json:{place}")).omits("hunter2");
        }
    }
    let slashes = object(r#""metadata": {"name": "a"}, "data": {"url": "http://a/*", "path": /b}"#);
    files("o.json", &slashes).run("render r -f o.json").exits(0).says("url: http://a/*");
}

#[test]
fn carriage_returns_alone_end_lines() {
    let template = "apiVersion: v1\rkind: ConfigMap\rmetadata: {name: a, namespace: b}\rdata:\r  k: {{ 1 + 1 }}\r";
    let files = Files::new(&[("r.yaml", "rule: a\ractions: [{apply: t.j2}]\r"), ("t.j2", template)]);
    files.run("render r.yaml").exits(0).says("k: \"2\"");
    let files = Files::new(&[("r.yaml", "rule: a\rwacth: {kind: Pod}\r")]);
    files.run("check r.yaml").exits(1).says("2 | wacth: {kind: Pod}");
}

#[test]
fn render_prints_what_a_watch_rule_warns_of_without_secret_values() {
    let rule = r#"{rule: x, watch: {kind: Secret}, actions: [warn: "weak:\n{{ object.data.key }}"]}"#;
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: web, namespace: shop}, data: {key: aHVudGVyMg==}}";
    let answer = Files::new(&[("r.yaml", rule), ("o.yaml", secret)]).run("render r.yaml -f o.yaml");
    assert_eq!(answer.exits(0).err, "warning: rule x for Secret shop/web: weak:\\n<hidden>\n");
}

#[test]
fn metadata_that_is_no_map_is_refused_on_a_kind_without_a_schema() {
    let rule = "rule: a\nwatch: {kind: T, apiVersion: x.io/v1}\nactions: [{patch: {metadata: '{{ object.spec }}'}}]";
    let files =
        Files::new(&[("r.yaml", rule), ("o.yaml", "{apiVersion: x.io/v1, kind: T, metadata: {name: t}, spec: a}")]);
    files.run("render r.yaml -f o.yaml").exits(1).says("r.yaml:3:").says("`metadata` is a map, not a string");
}

#[test]
fn render_leaves_out_an_object_whose_change_at_admission_the_server_drops() {
    let rule =
        "rule: a\nadmit: {kind: ConfigMap}\nactions: [{edit: [{op: add, path: /metadata/annotations, value: {}}]}]";
    let files =
        Files::new(&[("r.yaml", rule), ("o.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: same}}")]);
    files.run("render r.yaml -f o.yaml").exits(0).omits("same");
}
