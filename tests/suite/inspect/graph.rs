use super::Files;

#[test]
fn bundles_endpoints_and_namesakes_are_drawn_and_names_stay_text() {
    let first = r#"
endpoint: registry
url: http://127.0.0.1:1
---
rule: end
mode: audit
watch: {apiVersion: example.com/v1, kind: Node}
lookup: {real: {apiVersion: v1, kind: Node}, odd: {kind: Absent}}
when: odd
actions:
  - {patch: {metadata: {labels: {a: b}}}, target: real}
  - call: {endpoint: registry, post: /a}
"#;
    let files = Files::new(&[
        ("a\"]--><b>`#;.yaml", first),
        ("c.yaml", "{rule: c, admit: {kind: Node}, actions: [{deny: never}]}"),
    ]);
    let expected = r#"flowchart LR
  subgraph b0["a#34;#93;--#62;#60;b#62;#96;#35;#59;"]
    r0(["end, audit"])
  end
  subgraph b1["c"]
    r1(["c"])
  end
  n1["Absent"]
  n2["Node"]
  n0["Node.example.com"]
  n3[("registry")]
  n0 -->|watch| r0
  n1 -.->|lookup| r0
  n2 -.->|lookup| r0
  r0 ==>|call| n3
  r0 ==>|patch| n2
  n2 -->|admit| r1
  r1 ==>|deny| n2
"#;
    assert_eq!(files.run("graph a\"]--><b>`#;.yaml c.yaml").exits(0).out, expected);
}
