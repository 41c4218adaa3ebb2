use serde_json::json;
use sha2::{Digest, Sha256};

use super::*;

const DATA: &str = r#"{name: web, port: 80, text: "a: 1\nb", labels: {x: 'on', z: 'no'}, empty: {}, list: [1, {k: v}], nothing: null}"#;

#[track_caller]
fn render(text: &str) -> Json {
    file(text).unwrap().render(&context(DATA)).unwrap().remove(0)
}

#[test]
fn values_keep_their_type_in_any_scalar() {
    let text = "a: {{ port }}\nb: \"{{ labels }}\"\nc: '{{ port }}x'\n{{ name }}: [{{ list }}, {{ omit }}] # {{ missing }}\nd: |\n  {{ text }}\n";
    assert_eq!(
        render(text),
        json!({"a": 80, "b": {"x": "on", "z": "no"}, "c": "80x", "web": [[1, {"k": "v"}]], "d": "a: 1\nb\n"})
    );
}

#[test]
fn loops_make_documents_and_each_render_has_its_own_values() {
    let compiled = file("{% for x in list %}\n---\nv: {{ x }}\n{% endfor %}\n---\n{{ omit }}\n").unwrap();
    for list in [json!([1, 2]), json!(["a", "b"]), json!([]), json!([true])] {
        let expected: Vec<_> = list.as_array().unwrap().iter().map(|item| json!({"v": item})).collect();
        assert_eq!(compiled.render(&to_template(&json!({"list": list}))).unwrap(), expected);
    }
}

#[test]
fn captured_output_can_be_structure() {
    let text = r"
{%- macro pair(v=port) -%}
a: {{ v }}
b: {{ text }}
{%- endmacro %}
{%- macro fixed() %}{k: 1}{% endmacro %}
{%- macro wrap(inner) %}[{{ inner }}]{% endmacro %}
{%- macro around() %}[{{ caller(2) }}]{% endmacro %}
{%- set block %}
c: {{ name }}
{% endset %}
{%- set kept = fixed() %}
indent:
  {{ pair() | indent(2) }}
nindent: {{- pair(1) | nindent(2) }}
margin:
{{ pair(2) | indent(2) }}
trimmed:
  {{ block | trim | indent(2) }}
filtered:
{% filter indent(2, true) %}{{ pair(3) }}{% endfilter %}
passed: {{ wrap(kept) }}
chosen: {{ fixed() if port else none }}
called: {% call(v) around() %}{{ v }}, {{ name }}{% endcall %}
tree: [{% for x in [[1, []], 2] recursive %}{% if x is sequence %}[{{ loop(x) }}]{% else %}{{ x }}{% endif %},{% endfor %}]
";
    let pair = |a| json!({"a": a, "b": "a: 1\nb"});
    let expected = json!({
        "indent": pair(80), "nindent": pair(1), "margin": pair(2), "trimmed": {"c": "web"}, "filtered": pair(3),
        "passed": [{"k": 1}], "chosen": {"k": 1}, "called": [2, "web"], "tree": [[1, []], 2],
    });
    assert_eq!(render(text), expected);
}

#[test]
fn whatever_looks_at_captured_output_sees_its_text() {
    let head = "{% macro full() %}{{ name }}-{{ port }}{% endmacro %}{% set block %}{{ full() }}{% endset %}{% set ns = namespace() %}{% set ns.v = full() %}";
    let cases = [
        ("{{ full() | sha256 }}", json!(hex::encode(Sha256::digest("web-80")))),
        (
            "{{ [full() == 'web-80', block is endingwith('80'), 'b-8' in block, ns.v == block] }}",
            json!([true, true, true, true]),
        ),
        ("{{ full() ~ ': x' }}", json!("web-80: x")),
        (
            "{{ [block | length, block[:2], block[0], block.split('-'), {block: 1}] }}",
            json!([6, "we", "w", ["web", "80"], {"web-80": 1}]),
        ),
        ("{% filter upper %}{{ block }}: {{ text }}{% endfilter %}", json!("WEB-80: A: 1\nB")),
        ("{% set up | upper %}{{ name }}{% endset %}{{ up }}", json!("WEB")),
        ("{{ 'x{}'.replace('{}', full()) }}", json!("xweb-80")),
        ("{% with v = full() %}{{ v | upper }}{% endwith %}", json!("WEB-80")),
    ];
    for (text, expected) in cases {
        assert_eq!(render(&format!("{head}v: {text}")), json!({"v": expected}), "{text}");
    }
}

#[test]
fn a_loop_can_skip_stop_and_gather() {
    let text = "{% set ns = namespace(seen=[]) %}{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i > 2 %}{% break %}{% endif %}
{% set ns.seen = ns.seen + [i] %}{% endfor %}v: {{ ns.seen }}";
    assert_eq!(render(text), json!({"v": [0, 2]}));
}

#[test]
fn a_macro_sees_the_names_around_it() {
    let text = "{% set s = 'abc' %}{% set i = 1 %}{% macro f() %}{% set i = i + 1 %}{{ s[i:] }}{{ g() }}{% endmacro %}{% macro g() %}!{% endmacro %}v: {{ f() }}";
    assert_eq!(render(text), json!({"v": "c!"}));
}

#[test]
fn the_helm_habit_gives_what_its_author_means() {
    let text = r"
whole: {{- labels | toyaml | nindent(2) }}
mixed:
  app: {{ name }}
  {{ labels | toyaml | nindent(2) }}
items:
  - 0
{{ list | toyaml | trim | indent(2) }}
empty:
  {{- empty | toyaml | nindent(2) }}
scalar: {{ text | toyaml | nindent(2) }}
config: |
  outer:
    {{- {'a': 1, 'b': 2} | toyaml | nindent(4) }}
  list:
    {{- [1, 2] | toyaml | nindent(2) }}
exact: |-
  {{ text | indent(2) }}
  .
";
    let expected = json!({
        "whole": {"x": "on", "z": "no"}, "mixed": {"app": "web", "x": "on", "z": "no"}, "items": [0, 1, {"k": "v"}], "empty": {},
        "scalar": "a: 1\nb", "config": "outer:\n  a: 1\n  b: 2\nlist:\n- 1\n- 2\n", "exact": "a: 1\nb\n.",
    });
    assert_eq!(render(text), expected);
}

#[test]
fn includes_and_imports_see_the_context() {
    let others = [
        ("lib.j2", "{% set suffix %}-{{ port }}{% endset %}{% macro full() %}{{ name }}{{ suffix }}{% endmacro %}"),
        ("part.j2", "{{ key }}: {{ port }}\n"),
    ];
    let text = "{% import 'lib.j2' as lib %}{% from 'lib.j2' import full as f %}a: {{ lib.full() }}\nb: {{ f() | upper }}\nc: {{ lib.suffix | length }}
{% for key in ['d', 'e'] %}{% include 'part.j2' %}{% endfor %}{% include 'absent.j2' ignore missing %}";
    let documents = file_with(text, &others).unwrap().render(&context(DATA)).unwrap();
    assert_eq!(documents, [json!({"a": "web-80", "b": "WEB-80", "c": 3, "d": 80, "e": 80})]);
}

#[test]
fn line_endings_and_a_byte_order_mark_change_nothing() {
    let text = "kind: A\n{% set s %}x\nz{% endset %}a: {{ s | length }}\nb: |\n  {{ name }}\n  two\n";
    let (clean, saved) = (file(text).unwrap(), file(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap());
    assert_eq!(saved.render(&context(DATA)).unwrap(), [json!({"kind": "A", "a": 3, "b": "web\ntwo\n"})]);
    assert_eq!((saved.digest(), &saved.kinds()[0].kind), (clean.digest(), &clean.kinds()[0].kind));
}

#[test]
fn the_digest_covers_included_files() {
    let digest = |part| file_with("{% include 'part.j2' %}", &[("part.j2", part)]).unwrap().digest().to_owned();
    assert_ne!(digest("a: 1"), digest("a: 2"));
}

#[test]
fn kinds_come_from_top_level_literal_lines() {
    let text = r#"{% macro subject() %}
kind: Group
name: x
{% endmacro %}{% macro whole() %}
apiVersion: v1
kind: Secret
metadata: {}
{% endmacro %}
apiVersion: "rbac.authorization.k8s.io/v1" # {{ note }}
kind: RoleBinding
subjects:
- kind: User
roleRef:
  kind: Role
---
{% if a %}
kind: Deployment
apiVersion: apps/v1
{% else %}
kind: Job
apiVersion: batch/{{ version }}
{% endif %}
---
kind: Stateful{{ x }}
---
{% include "part.j2" %}
"#;
    let kinds = file_with(text, &[("part.j2", "apiVersion: v1\nkind: Service\n")]).unwrap().kinds();
    let mut found: Vec<_> =
        kinds.iter().map(|kind| (kind.kind.as_str(), kind.api_version.as_deref(), kind.site.line)).collect();
    found.sort_unstable();
    let expected = [
        ("Deployment", Some("apps/v1"), 17),
        ("Job", None, 20),
        ("RoleBinding", Some("rbac.authorization.k8s.io/v1"), 10),
        ("Secret", Some("v1"), 6),
        ("Service", Some("v1"), 2),
    ];
    assert_eq!(found, expected);
}
