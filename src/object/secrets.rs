//! Keeps the values of Secrets out of text that people see.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::schema::Kind;

/// Stands for a secret value. It is not base64, so the API server refuses it under `data`.
pub const HIDDEN: &str = "<hidden>";

/// Shorter values occur in ordinary text by chance, and hiding them there would tell what they are.
const SHORTEST: usize = 4;

const LAST_APPLIED: &str = "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";

pub fn is_secret(kind: &Kind) -> bool {
    kind.group.is_empty() && kind.kind == "Secret"
}

/// The secret values that an evaluation read or wrote.
#[derive(Clone, Default)]
pub struct Secrets(Vec<Arc<str>>);

impl Secrets {
    /// Remembers the values of a Secret, or of a fragment of one.
    pub fn learn(&mut self, secret: &Value) {
        self.learn_data(secret);
        // A rule that reads only the metadata still sees kubectl's copy of the values.
        let applied = secret.pointer(LAST_APPLIED).and_then(|applied| serde_json::from_str(applied.as_str()?).ok());
        applied.inspect(|applied| self.learn_data(applied));
    }

    fn learn_data(&mut self, secret: &Value) {
        let values = |key| secret[key].as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str());
        for encoded in values("data") {
            self.learn_text(encoded);
            let plain = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            plain.iter().for_each(|plain| self.learn_text(plain));
        }
        for plain in values("stringData") {
            self.learn_text(plain);
            self.learn_text(&BASE64_STANDARD.encode(plain));
        }
    }

    fn learn_text(&mut self, text: &str) {
        let text = text.trim();
        if text.len() >= SHORTEST {
            self.0.push(text.into());
            // Error messages quote values, which escapes their newlines and quotes.
            let escaped = text.escape_debug().to_string();
            // And the path of a call has them percent-encoded.
            let encoded = crate::endpoint::encode(text);
            // And a list or a map joins text as JSON.
            let json = Value::from(text).to_string();
            let spellings = [escaped, encoded, json.get(1..json.len() - 1).unwrap_or_default().into()];
            self.0.extend(spellings.into_iter().filter(|spelling| spelling != text).map(Into::into));
        }
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn redact(&self, text: &str) -> String {
        let mut found: Vec<&str> =
            self.0.iter().map(|secret| &**secret).filter(|secret| text.contains(secret)).collect();
        found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        found.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }

    /// Makes an object safe to print: hides a Secret's own data, and known values wherever they were copied to.
    pub fn hide_in(&self, object: &mut Value) {
        let is_secret = object["kind"] == "Secret" && object["apiVersion"] == "v1";
        for (key, section) in object.as_object_mut().into_iter().flatten() {
            match (key.as_str(), section) {
                ("apiVersion" | "kind", _) => {}
                ("data" | "stringData", Value::Object(data)) if is_secret => {
                    data.values_mut().filter(|value| !value.is_null()).for_each(|value| *value = HIDDEN.into());
                }
                ("metadata", Value::Object(metadata)) => {
                    // A user name in a Secret often equals the name of the object or its namespace, which is public.
                    let content = metadata.iter_mut().filter(|(key, _)| *key == "labels" || *key == "annotations");
                    content.for_each(|(_, value)| self.hide_copies(value));
                }
                (_, section) => self.hide_copies(section),
            }
        }
        let applied = object.pointer_mut(LAST_APPLIED);
        applied.filter(|_| is_secret).into_iter().for_each(|applied| *applied = HIDDEN.into());
    }

    pub fn hide_copies(&self, value: &mut Value) {
        match value {
            Value::String(text) if !self.is_empty() => *text = self.redact(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_copies(item)),
            Value::Object(fields) if !self.is_empty() => {
                fields.values_mut().for_each(|field| self.hide_copies(field));
                *fields = std::mem::take(fields).into_iter().map(|(key, field)| (self.redact(&key), field)).collect();
            }
            _ => {}
        }
    }
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(HIDDEN)
    }
}
