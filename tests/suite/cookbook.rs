//! The cookbook as a whole. Each recipe's scenarios are beside it.

use std::{fs, path::PathBuf};

use serde_json::Value;

use crate::support::{Scratch, kuberule, repository, run};

fn recipes() -> Vec<PathBuf> {
    let entries = fs::read_dir(repository("examples")).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.join("rule.yaml").exists()).collect()
}

#[test]
fn every_recipe_is_explained_tested_and_in_the_index() {
    let index = fs::read_to_string(repository("examples/README.md")).unwrap();
    assert_eq!(index.lines().filter(|line| line.starts_with("| [")).count(), recipes().len());
    for recipe in recipes() {
        let name = recipe.file_name().unwrap().to_str().unwrap();
        assert!(index.contains(&format!("| [{name}]({name})")), "{name} is not in the index");
        assert!(recipe.join("README.md").exists() && recipe.join("rule.test.yaml").exists(), "{name}");
    }
}

#[test]
fn one_engine_can_run_every_recipe() {
    let output = run(kuberule().arg("check").args(recipes()), "");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn config_maps_can_be_hashed_when_one_is_empty_or_missing() {
    let rule = r#"
rule: restart-on-config-change
watch: {kind: Deployment, labels: reload=true}
let:
  mounted: object | jsonpath("$.spec.template.spec.volumes[*].configMap.name")
lookup:
  configs: {kind: ConfigMap, names: "{{ mounted }}"}
actions:
  - patch:
      spec:
        template:
          metadata:
            annotations:
              config-hash: "{{ configs | select | map(attribute='data') | list | tojson | sha256 }}"
"#;
    let scratch = Scratch::new();
    let file = scratch.path().join("rule.yaml");
    fs::write(&file, rule).unwrap();
    let hash = |data: &str| {
        let objects = format!(
            "
{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}, {data}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: web, labels: {{reload: 'true'}}}}
spec: {{template: {{spec: {{volumes: [{{name: a, configMap: {{name: a}}}}, {{name: b, configMap: {{name: b}}}}]}}}}}}"
        );
        let output = run(kuberule().arg("render").arg(&file).args(["-f", "-", "-o", "json"]), &objects);
        let list: Value = serde_json::from_slice(&output.stdout).unwrap();
        list["items"][0]["spec"]["template"]["metadata"]["annotations"]["config-hash"].as_str().unwrap().to_owned()
    };
    assert_ne!(hash(""), hash("data: {colour: blue}"));
}
