//! What the writer asks of the world. A real cluster and the in-memory one both answer it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::BoxFuture;
use serde_json::Value;

use crate::{
    endpoint::{Call, CallOutcome},
    eval::Plan,
    object::{Garbled, HIDDEN, Holder, Name, ObjectId, Secrets},
    schema::Kind,
};

pub trait Cluster: Send + Sync {
    /// The reply's body, as JSON.
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Bytes, ApiError>>;

    fn call<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, CallOutcome>;

    /// Runs an evaluation that has proved long where it holds nothing else up.
    fn evaluate_aside(&self, evaluate: Box<dyn FnOnce() -> Plan + Send>) -> BoxFuture<'_, Plan> {
        Box::pin(std::future::ready(evaluate()))
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub account: Option<Arc<str>>,
    /// Names the field manager.
    pub rule: Arc<str>,
    pub kind: Arc<Kind>,
    pub name: Name,
    pub verb: Verb,
}

#[derive(Clone, Debug)]
pub enum Verb {
    Get(Part),
    Create(Value),
    /// A JSON merge patch. A UID or resourceVersion in it is a precondition.
    Patch(Part, Value),
    /// With the `DeleteOptions`.
    Delete(Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Object,
    Status,
    Scale,
}

impl Verb {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Get(_) => "get",
            Self::Create(_) => "create",
            Self::Patch(Part::Scale, _) => "scale",
            Self::Patch(..) => "patch",
            Self::Delete(_) => "delete",
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status; 0 if there was no reply.
    pub code: u16,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl ApiError {
    pub fn new(code: u16, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), retry_after: None }
    }

    /// The server quotes what it refuses, and that may have been made from a secret value.
    pub fn redacted(&self, secrets: &Secrets) -> String {
        let quoted = self.message.split_once(" value: ").filter(|_| !secrets.is_empty());
        let message = quoted.map_or_else(
            || self.message.clone(),
            |(before, after)| {
                let reason = ["field is immutable", "Forbidden"].into_iter().find(|reason| after.contains(reason));
                format!("{before} value: {HIDDEN} {}", reason.unwrap_or_default())
            },
        );
        secrets.redact(message.trim_end())
    }
}

impl From<Garbled> for ApiError {
    fn from(error: Garbled) -> Self {
        Self::new(0, format!("cannot read the reply: {error}"))
    }
}

/// Whether a message of the server's refuses a change to an immutable field.
pub fn is_immutable(message: &str) -> bool {
    let reasons = [
        "immutable",
        "updates to statefulset spec",
        "pod updates may not change",
        "may not change once set",
        "updates to parameters are forbidden",
        "cannot change roleRef",
        "are forbidden",
    ];
    message.contains("is invalid") && reasons.iter().any(|reason| message.contains(reason))
}

/// A write that a dry run leaves out.
pub struct Rehearsal<'a> {
    pub holder: &'a Holder,
    /// The secret values that it may hold.
    pub secrets: &'a Secrets,
    pub write: Write<'a>,
}

pub enum Write<'a> {
    /// With no `before` it is a creation, and with no `after` a deletion.
    Object {
        kind: &'a Arc<Kind>,
        id: ObjectId,
        before: Option<&'a Value>,
        after: Option<&'a Value>,
    },
    Call(&'a Call),
}

impl std::fmt::Display for Write<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Object { id, before: None, .. } => write!(f, "create {id}"),
            Self::Object { id, after: None, .. } => write!(f, "delete {id}"),
            Self::Object { id, .. } => write!(f, "patch {id}"),
            Self::Call(call) => write!(f, "call {call}"),
        }
    }
}
