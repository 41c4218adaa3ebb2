//! What admission is asked, and what it answers.

use serde_json::Value;

use crate::rule::Operation;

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
