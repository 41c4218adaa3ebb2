use minijinja::{State, Value};
use serde_json::json;

use super::*;
use crate::template::{is_builtin, to_json};

const DATA: &str = "{a: {b: 2, s: a-b, items: [1, 2], keys: k}, nothing: null, list: [{v: 1}, {}, {v: 3}], t: true}";

#[track_caller]
fn eval(text: &str) -> Json {
    let value = expression(text)
        .and_then(|compiled| compiled.eval(&context(DATA)))
        .unwrap_or_else(|error| panic!("{text}: {error}"));
    to_json(&value).unwrap_or_else(|problem| panic!("{text} {problem}"))
}

#[test]
fn missing_paths_are_false() {
    let conditions = [
        "missing",
        "a.missing.c",
        "nothing.x",
        "a.b.c[0]",
        "missing > 0",
        "missing < 1",
        "0 <= missing",
        "nothing < 1",
        "missing == 1",
        "missing == a.missing",
        "'a' in missing",
        "'a' in nothing",
        "missing in 'abc'",
        "0 < missing < 5",
        "missing | length > 0",
        "missing | int < 1",
        "missing | lower == ''",
        "missing.startswith('a')",
        "missing.get('k')",
        "missing | first",
        "missing | items | list",
        "missing.items() | list",
        "missing | map(attribute='v') | list",
        "missing | select | list",
        "missing | sort",
        "missing | join(',')",
        "missing[1:]",
        "a[missing]",
        "omit",
        "missing is sequence",
        "missing is iterable",
        "missing is startingwith('')",
        "a.s is endingwith(missing)",
        "a.s.startswith(missing)",
    ];
    for text in conditions {
        assert_eq!(expression(text).unwrap().test(&context(DATA)), Ok(false), "{text}");
    }
    for text in ["missing != 1", "'a' not in missing", "not missing", "missing is undefined"] {
        assert_eq!(eval(text), json!(true), "{text}");
    }
}

#[test]
fn expressions_keep_their_meaning_when_rewritten() {
    let cases = [
        ("1 + 2 * 3 - 4 - (1 - 1)", json!(3)),
        ("-a.b ** 2 + 7 // 2 % 2 + 1.5e1", json!(20)),
        ("(1 + 2) * 3 / 2", json!(4.5)),
        ("1 < a.b <= 2 not in [3]", json!(true)),
        ("not a.b == 3 and (false or a.s)", json!("a-b")),
        ("a.items[::-1] + a.items[1:] + [a.items.0]", json!([2, 1, 2, 1])),
        ("{'k': (1,), a.s: ()}", json!({"k": [1], "a-b": []})),
        (r#"'a"\n\\' "%}" ~ '\u0002'"#, json!("a\"\n\\%}\u{2}")),
        ("1 if missing else 2 if t else 3", json!(2)),
        ("(1 if missing) | default(2)", json!(2)),
        ("dict(x=1, **{'y': 2})", json!({"x": 1, "y": 2})),
        ("range(*[1, 3]) | list", json!([1, 2])),
        ("a.b is divisibleby 2", json!(true)),
        ("a.b is not odd", json!(true)),
        ("list | selectattr('v', 'lt', 3) | list", json!([{"v": 1}])),
        ("a.missing.c | lower | default('d')", json!("d")),
        ("missing | int(7)", json!(7)),
        ("a.s | replace('-', t) | upper", json!("ATRUEB")),
        ("'%s-%02d' | format(t, 1) | replace('t', 'T', count=1)", json!("True-01")),
        (" {{ a.b }} ", json!(2)),
    ];
    for (text, expected) in cases {
        assert_eq!(eval(text), expected, "{text}");
    }
    assert_eq!(eval(&vec!["missing"; 200].join(" or ").replacen("missing", "t", 1)), json!(true));
}

#[test]
fn values_become_text_as_json_spells_them() {
    assert_eq!(eval("t ~ '/' ~ false ~ a.items ~ 1"), json!("true/false[1,2]1"));
    assert_eq!(
        eval("[t | string, [t, 1, 'x'] | join('-'), list[0] | string]"),
        json!(["true", "true-1-x", r#"{"v":1}"#])
    );
    assert_eq!(eval("[list[0], list[2]] | join(',', attribute='v')"), json!("1,3"));
}

#[test]
fn python_methods_work_and_fields_of_their_names_stay_fields() {
    assert_eq!(eval("[a.items, a.keys, a.values | default(0)]"), json!([[1, 2], "k", 0]));
    assert_eq!(eval("a.keys() | list"), json!(["b", "items", "keys", "s"]));
    assert_eq!(eval("a.items() | first"), json!(["b", 2]));
    assert_eq!(
        eval("[a.get('b'), missing.get('x', 1), a.s.split('-'), a.s.startswith('a')]"),
        json!([2, 1, ["a", "b"], true])
    );
}

#[test]
fn yaml_booleans_and_numbers_are_constants() {
    assert_eq!(Expression::compile(&node("false")).unwrap().test(&context(DATA)), Ok(false));
    assert_eq!(Expression::compile(&node("3")).unwrap().eval(&context(DATA)), Ok(3.into()));
}

#[test]
fn a_function_can_tell_its_callers_apart() {
    let context = Value::from_pairs([("caller_name", Value::from_function(|state: &State| state.name().to_owned()))]);
    let text = "['{{ caller_name() }}', '{{ caller_name() }}|{{ caller_name() }}', '{% if 1 %}{{ caller_name() }}{% endif %}']";
    let names = tree(text).unwrap().render(&context).unwrap();
    assert_eq!(tree(text).unwrap().render(&context).unwrap(), names);
    let distinct: std::collections::HashSet<_> =
        names.as_array().unwrap().iter().flat_map(|name| name.as_str().unwrap().split('|')).collect();
    assert_eq!(distinct.len(), 4);
}

#[test]
fn nothing_built_in_lists_the_context() {
    assert!(is_builtin("range") && is_builtin("omit") && !is_builtin("debug"));
}
