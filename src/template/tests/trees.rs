use serde_json::json;

use super::*;

const DATA: &str = "{num: 3, t: true, s: '0123', m: {a: [1]}, nothing: null, list: [x, z]}";

#[track_caller]
fn render(text: &str) -> Json {
    tree(text).unwrap().render(&context(DATA)).unwrap()
}

#[test]
fn a_whole_expression_keeps_its_type_and_any_other_joins_the_text() {
    assert_eq!(
        render("['{{ num }}', '{{ t }}', '{{ s }}', '{{ m }}', '{{ nothing }}']"),
        json!([3, true, "0123", {"a": [1]}, null])
    );
    assert_eq!(render("['{{ num }}{{ num }}', ' {{ t }}', 'm={{ m }}']"), json!(["33", " true", r#"m={"a":[1]}"#]));
    assert_eq!(render("{'{{ num }}': a, 'k-{{ t }}': b}"), json!({"3": "a", "k-true": "b"}));
}

#[test]
fn strings_can_hold_statements_and_keep_their_last_newline() {
    assert_eq!(
        render("|\n  {% for x in list %}{{ x }}={{ t }};{% endfor %}{% for x in missing %}?{% endfor %}\n"),
        json!("x=true;z=true;\n")
    );
    assert_eq!(render("|\n  {{ num }}\n"), json!("3\n"));
    assert_eq!(render("'{% if num > 5 %}a{% elif t %}{{ num }}{% else %}c{% endif %}'"), json!("3"));
    assert_eq!(render("'{% macro f(x) %}<{{ x }}>{% endmacro %}{{ f(s) }}{{ f(1) | length }}'"), json!("<0123>3"));
}

#[test]
fn omit_leaves_out_entries_and_items() {
    let text = r#"{a: "{{ missing | default(omit) }}", b: ["{{ 1 if missing else omit }}", "{{ 2 if t }}", "{{ 3 if missing }}"],
        "{{ omit }}": 1, "{{ missing }}": "{{ omit }}", c: "{{ {'x': omit, 'y': [omit]} }}", d: "a{{ '-b' if missing }}"}"#;
    assert_eq!(render(text), json!({"b": [2], "c": {"y": []}, "d": "a"}));
}

#[test]
fn only_a_tree_without_expressions_is_literal() {
    assert_eq!(
        tree("{a: ['${#x}', '{% raw %}{{ x }}{% endraw %}']}").unwrap().literal(),
        Some(&json!({"a": ["${#x}", "{{ x }}"]}))
    );
    assert_eq!(tree("{a: ['{{ x }}']}").unwrap().literal(), None);
}

#[test]
fn an_optional_tree_is_none_only_for_missing_values() {
    let optional = |text| tree(text).unwrap().render_optional(&context(DATA));
    for text in [
        "'{{ missing }}'",
        "'a{{ nothing }}'",
        "['{{ [missing] }}']",
        "'{{ s ~ missing }}'",
        "'{{ missing + 1 }}'",
        "'{{ omit }}'",
    ] {
        assert_eq!(optional(text), Ok(None), "{text}");
    }
    assert_eq!(optional("'{{ nothing }}'"), Ok(Some(Json::Null)));
    assert_error(optional("'{{ 1 // 0 }}'"), &["division by zero"]);
}

#[test]
fn eval_keeps_bytes_and_undefined() {
    let bytes = Value::from_bytes(vec![0xff]);
    let context = Value::from_pairs([("b", bytes.clone())]);
    let value = tree("{a: ['{{ b }}'], u: '{{ missing }}', o: '{{ omit }}', l: 1}").unwrap().eval(&context).unwrap();
    assert_eq!(value, Value::from_pairs([("a", vec![bytes].into()), ("l", 1.into()), ("u", Value::UNDEFINED)]));
    assert_error(tree("'x{{ b }}'").unwrap().render(&context), &["`b` is binary data"]);
}

#[test]
fn text_escapes_values_and_nothing_else() {
    let text = |text| tree(text).unwrap().render_text(&context(DATA), |value| format!("<{value}>")).unwrap();
    assert_eq!(text("/a/{{ s }}/{{ num }}"), "/a/<0123>/<3>");
    assert_eq!(text("'{{ s }}'"), "<0123>");
    assert_eq!(text("'{% for x in list %}/{{ x }}{% endfor %}'"), "/<x>/<z>");
    assert_eq!(text("8080"), "8080");
}
