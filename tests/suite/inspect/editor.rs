use std::{fs, process::Command};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, Files, repository};

/// The schema, as a validator that shares no code with its generator.
fn validator(files: &str) -> impl Fn(&Value) -> Result<(), String> {
    let schema = serde_json::from_str(&Files::new(&[]).run(&format!("schema {files}")).exits(0).out).unwrap();
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:schema", schema).unwrap();
    let index = compiler.compile("urn:schema", &mut schemas).unwrap();
    move |document| schemas.validate(document, index).map_err(|error| format!("{error:#}"))
}

#[test]
fn every_shipped_rule_and_scenario_fits_its_schema() {
    let (validators, mut counts, mut misfits) = (["rules", "test"].map(validator), [0, 0], Vec::new());
    let walk = |name| {
        walkdir::WalkDir::new(repository(name)).into_iter().filter_entry(|entry| entry.file_name() != "testdata")
    };
    for entry in ["rules", "examples"].into_iter().flat_map(walk).map(Result::unwrap) {
        let name = entry.path().to_str().unwrap();
        if !name.ends_with(".yaml") || name.contains("/templates/") {
            continue;
        }
        let (text, which) = (fs::read_to_string(name).unwrap(), usize::from(name.ends_with(".test.yaml")));
        for document in serde_yaml::Deserializer::from_str(&text) {
            let mut document = serde_yaml::Value::deserialize(document).unwrap();
            document.apply_merge().unwrap();
            if !document.is_null() {
                counts[which] += 1;
                misfits.extend(validators[which](&json!(document)).err().map(|error| format!("{name}: {error}")));
            }
        }
    }
    assert!(misfits.is_empty(), "{}", misfits.join("\n"));
    assert!(counts.iter().all(|count| *count > 20), "{counts:?}");
}

#[test]
fn the_schemas_refuse_mistakes() {
    let (rules, test) = (validator("rules"), validator("test"));
    assert_eq!(rules(&json!({"rule": "a", "watch": {"kind": "Pod"}, "actions": [{"warn": "x"}]})), Ok(()));
    for wrong in [
        json!({"rule": "a", "wacth": {"kind": "Pod"}}),
        json!({"rule": "a", "watch": {"knd": "Pod"}}),
        json!({"rule": "a", "actions": [{"aply": {}}]}),
        json!({"rule": "a", "admit": {"kind": "Pod", "operations": ["MAKE"]}}),
    ] {
        assert!(rules(&wrong).is_err(), "{wrong}");
    }
    assert_eq!(test(&json!({"scenario": "a", "steps": [{"writes": 0}]})), Ok(()));
    assert!(test(&json!({"scenario": "a", "steps": [{"wirtes": 0}]})).is_err());
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = Files::new(&[]).run("completions bash").out;
    let files = Files::new(&[("script", &script)]);
    let complete = "source ./script; COMP_WORDS=(kuberule $0); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); \
                    _kuberule kuberule \"${COMP_WORDS[COMP_CWORD]}\" \"${COMP_WORDS[COMP_CWORD - 1]}\"; echo \"${COMPREPLY[@]}\"";
    for (typed, offered) in [("expl", "explain\n"), ("diff --show", "--show-secrets\n")] {
        assert_eq!(
            Answer::of(Command::new("bash").current_dir(files.0.path()).args(["-c", complete, typed])).out,
            offered
        );
    }
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        files.run(&format!("completions {shell}")).exits(0).says("show-secrets");
    }
}
