use super::*;
use crate::template::Read;

fn listed(reads: &[Read]) -> String {
    let spell = |read: &Read| {
        [std::slice::from_ref(&read.variable), &read.path].concat().join("/") + if read.optional { "?" } else { "" }
    };
    reads.iter().map(spell).collect::<Vec<_>>().join(" ")
}

#[test]
fn an_expression_reads_below_its_literal_paths() {
    let cases = [
        ("o.metadata.labels['a.b'].x", "o/metadata/labels/a.b/x"),
        ("o.list[0].name ~ o.map[key].name", "o/list o/map key"),
        ("o.labels.get('a') or o.name.startswith(p.q)", "o/labels o/name p/q"),
        ("o.spec | jsonpath('$.template.volumes[*].name')", "o/spec/template/volumes"),
        ("(o.a | default(p)).b", "o/a p"),
        ("o.s[i:] if held(o.ready) else omit", "o/s i held o/ready omit"),
    ];
    for (text, expected) in cases {
        assert_eq!(listed(expression(text).unwrap().reads()), expected, "{text}");
    }
}

#[test]
fn a_template_does_not_read_its_own_names() {
    let cases = [
        ("{% for k, v in o.map | items if v %}{{ k }}{{ loop.index }}{% endfor %}{{ k }}", "o/map k"),
        ("{% set o = o.spec %}{{ o.x }}", "o/spec"),
        (
            "{% macro f(a, b=o.b) %}{{ a }}{{ c }}{{ g() }}{{ caller() }}{% endmacro %}{% macro g() %}{% endmacro %}",
            "o/b c",
        ),
        ("{% if a %}{% set x = 1 %}{% set z = 1 %}{% else %}{% set x = 2 %}{% endif %}{{ x }}{{ z.k }}", "a z/k?"),
        ("{% with a = b %}{{ a }}{% endwith %}{% filter replace(c, d) %}{% endfilter %}{{ a }}", "b c d a"),
        ("{% for item in o.list %}{% include 'part.j2' %}{{ own }}{% endfor %}", "o/list values/x"),
        ("{% from 'lib.j2' import f %}{{ f(1) }}", "o/name"),
    ];
    let others = [
        ("part.j2", "{% set own = item.a ~ values.x %}"),
        ("lib.j2", "{% macro f(a) %}{{ a }}{{ o.name }}{% endmacro %}"),
    ];
    for (text, expected) in cases {
        assert_eq!(listed(file_with(text, &others).unwrap().reads()), expected, "{text}");
    }
}

#[test]
fn a_read_has_the_site_of_its_variable() {
    let compiled = tree("a: x {{ 1 + b.c }}\nk{{ d }}: 1").unwrap();
    assert_eq!(
        compiled.reads().iter().map(|read| read.site.to_string()).collect::<Vec<_>>(),
        ["rule.yaml:1:13", "rule.yaml:2:5"]
    );
}
