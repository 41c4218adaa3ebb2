use super::*;

const MANUAL: &str = include_str!("../../../docs/templates.md");

/// The manual's first block is the context. Then come pairs: a template, and what it gives.
#[test]
fn the_examples_in_the_manual_give_what_it_says() {
    let blocks: Vec<_> = MANUAL.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect();
    let (data, examples) = (context(blocks[0].1), blocks[1..].as_chunks::<2>());
    assert!(examples.0.len() > 3 && examples.1.is_empty());
    for [(language, template), (_, result)] in examples.0 {
        let rendered = match *language {
            "jinja" => file(template).unwrap().render(&data).unwrap(),
            _ => vec![tree(template).unwrap().render(&data).unwrap()],
        };
        assert_eq!(rendered, yaml::read(&Source::new("result", *result)).unwrap(), "{template}");
    }
}
