//! What admission is asked, and what it answers.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
}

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
}
