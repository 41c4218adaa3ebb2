//! What admission is asked, and what it answers.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::rule::Operation;
use crate::template::to_template;

pub(super) type Variables = Vec<(Arc<str>, minijinja::Value)>;

/// A write that the API server is about to make.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub uid: String,
    pub operation: Operation,
    /// For a deletion, the object being deleted.
    pub object: Value,
    pub old: Option<Value>,
    pub user_info: Value,
    pub dry_run: bool,
    /// Whether it is the `create` of an `admit` rule.
    pub is_side_effect: bool,
}

impl Request {
    /// `object`, `old` and `request`, as rules see them.
    pub(super) fn variables(&self) -> Variables {
        let metadata = |key: &str| self.object["metadata"][key].as_str().unwrap_or_default().into();
        let api_version = self.object["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = crate::schema::group_version(api_version);
        let request = minijinja::Value::from_pairs([
            ("uid", self.uid.as_str().into()),
            ("operation", to_template(&json!(self.operation))),
            ("kind", to_template(&json!({"group": group, "version": version, "kind": self.object["kind"]}))),
            ("name", metadata("name")),
            ("namespace", metadata("namespace")),
            ("userInfo", to_template(&self.user_info)),
            ("dryRun", self.dry_run.into()),
        ]);
        vec![
            ("object".into(), to_template(&self.object)),
            ("old".into(), self.old.as_ref().map(to_template).into()),
            ("request".into(), request),
        ]
    }
}

/// Which rules one call runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// The mutating rules whose names lie in this inclusive range.
    Mutate { first: String, last: String },
    /// Every validating rule, so that any one call gives the combined answer.
    Validate,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    pub patch: json_patch::Patch,
    /// The request is allowed if there are none.
    pub denials: Vec<String>,
    pub warnings: Vec<String>,
    /// The rules that matched, in the order they ran.
    pub ran: Vec<(Arc<str>, Outcome)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Allowed,
    Denied,
    /// Its `failurePolicy` has made this a denial or a warning.
    Failed(String),
}
