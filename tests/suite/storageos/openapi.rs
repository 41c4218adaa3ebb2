//! Checks the bundle's requests and the stand-in's replies against StorageOS's own description of its API.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{garbage, repository_file, syncing};
use crate::support::http_server::{Answer, Asked};

#[test]
#[ignore = "reads ../shared/upstream"]
fn every_request_and_reply_fits_the_published_api() {
    let api = Api(serde_yaml::from_str(&repository_file("../shared/upstream/storageos/openapi-2.8.0.yaml")).unwrap());
    let flows = [
        syncing::mirrors,
        syncing::shared_volume,
        syncing::node_labels,
        syncing::claim_labels,
        syncing::pool,
        garbage::orphans,
    ];
    let exchanges: Vec<_> = flows.iter().flat_map(|flow| flow().exchanges()).collect();
    let check = |(asked, answer): &(Asked, Answer)| {
        api.check(asked, answer).unwrap_or_else(|error| panic!("{}: {error}", asked.line()))
    };
    let operations: BTreeSet<_> = exchanges.iter().map(check).collect();
    assert_eq!(operations.len(), 21, "{operations:#?}");

    let (asked, answer) = exchanges.iter().find(|(asked, _)| asked.path.ends_with("/replicas")).unwrap();
    for body in [json!({"replicas": "1"}), json!({"replicas": 6}), json!({"replica": 1})] {
        assert!(api.check(&Asked { body, ..asked.clone() }, answer).is_err());
    }
}

struct Api(Value);

fn ensure(condition: bool, problem: impl FnOnce() -> String) -> Result<(), String> {
    if condition { Ok(()) } else { Err(problem()) }
}

fn entries(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Api {
    fn resolve<'a>(&'a self, value: &'a Value) -> &'a Value {
        value["$ref"].as_str().map_or(value, |target| self.resolve(self.0.pointer(&target[1..]).unwrap()))
    }

    /// Gives the operation that the request belongs to.
    fn check(&self, asked: &Asked, answer: &Answer) -> Result<String, String> {
        let parts: Vec<_> = asked.path.strip_prefix("/v2").ok_or("not under /v2")?.split('/').collect();
        let fits = |template: &str| {
            template.split('/').count() == parts.len()
                && template.split('/').zip(&parts).all(|(wanted, part)| wanted.starts_with('{') || wanted == *part)
        };
        let (template, item) =
            self.0["paths"].as_object().unwrap().iter().find(|(path, _)| fits(path)).ok_or("no such path")?;
        let operation = item.get(asked.method.to_lowercase()).ok_or("no such method")?;

        let declared = entries(&operation["parameters"]).map(|it| self.resolve(it)).filter(|it| it["in"] == "query");
        let required: Vec<_> =
            declared.filter(|it| it["required"] == true).filter_map(|it| it["name"].as_str()).collect();
        let sent: Vec<_> = asked.query.split('&').filter_map(|pair| Some(pair.split_once('=')?.0)).collect();
        ensure(sent == required, || format!("the query has {sent:?}, not {required:?}"))?;

        let schema_of = |holder| self.resolve(holder).pointer("/content/application~1json/schema");
        match schema_of(&operation["requestBody"]) {
            Some(schema) => self.validate(&asked.body, schema)?,
            None => ensure(asked.body.is_null(), || "it takes no body".into())?,
        }
        let response =
            operation["responses"].get(answer.status.to_string()).ok_or(format!("no status {}", answer.status))?;
        if let Some(schema) = schema_of(response) {
            self.validate(&serde_json::from_str(&answer.body).map_err(|_| "the reply is not JSON")?, schema)?;
        }
        Ok(format!("{} {template}", asked.method))
    }

    /// A schema with its references and `allOf`s merged in.
    fn flatten(&self, schema: &Value) -> Value {
        let mut flat = Value::Object(Map::new());
        for part in entries(&schema["allOf"]).chain(schema.get("$ref").map(|_| self.resolve(schema))) {
            json_patch::merge(&mut flat, &self.flatten(part));
        }
        json_patch::merge(&mut flat, schema);
        flat
    }

    /// Stricter than the file, in that unknown properties are refused. Its `uint64` and `array,` are read as meant.
    fn validate(&self, value: &Value, schema: &Value) -> Result<(), String> {
        let schema = self.flatten(schema);
        let wrong = || format!("{value} does not fit {schema}");
        if value.is_null() {
            return ensure(schema["nullable"] == true, wrong);
        }
        if let Some(choices) = schema["oneOf"].as_array() {
            return ensure(choices.iter().filter(|choice| self.validate(value, choice).is_ok()).count() == 1, wrong);
        }
        ensure(schema["enum"].as_array().is_none_or(|allowed| allowed.contains(value)), wrong)?;
        match (schema["type"].as_str().unwrap_or("object").trim_end_matches(','), value) {
            ("boolean", Value::Bool(_)) => Ok(()),
            ("string", Value::String(text)) => ensure(
                schema["pattern"].as_str().is_none_or(|pattern| regex::Regex::new(pattern).unwrap().is_match(text))
                    && schema["maxLength"].as_u64().is_none_or(|most| text.len() as u64 <= most),
                wrong,
            ),
            ("uint64" | "integer", Value::Number(number)) => {
                let range = schema["minimum"].as_u64().unwrap_or(0)..=schema["maximum"].as_u64().unwrap_or(u64::MAX);
                ensure(number.as_u64().is_some_and(|number| range.contains(&number)), wrong)
            }
            ("array", Value::Array(items)) => items.iter().try_for_each(|item| self.validate(item, &schema["items"])),
            ("object", Value::Object(fields)) => {
                ensure(entries(&schema["required"]).all(|name| fields.contains_key(name.as_str().unwrap())), wrong)?;
                fields.iter().try_for_each(|(name, field)| {
                    let described = schema["properties"].get(name).or(schema.get("additionalProperties"));
                    self.validate(field, described.ok_or(format!("unknown property {name}"))?)
                })
            }
            _ => Err(wrong()),
        }
    }
}
