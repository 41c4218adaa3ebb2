//! Reading a filter's input and arguments. Errors name types, never values: any may be a Secret's.

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, Value};

/// The most that one filter may produce.
pub(super) const MAX_BYTES: usize = 16 << 20;

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

pub(super) fn type_name(value: &Value) -> &'static str {
    match value.kind() {
        ValueKind::Undefined => "an undefined value",
        ValueKind::None => "none",
        ValueKind::Bool => "a boolean",
        ValueKind::Number => "a number",
        ValueKind::String => "a string",
        ValueKind::Bytes => "bytes",
        ValueKind::Seq | ValueKind::Iterable => "a list",
        ValueKind::Map => "a map",
        _ => "a function or other object",
    }
}
