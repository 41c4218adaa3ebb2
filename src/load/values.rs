//! The values that override a bundle's defaults.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::set;
use crate::diagnostic::Diagnostic;
use crate::yaml;

/// One map from `--values` files and then `--set` arguments; later ones win. Errors show none of the values.
pub fn overrides(files: &[PathBuf], sets: &[String]) -> Result<Value, Diagnostic> {
    let mut values = Value::Object(Map::new());
    for path in files {
        for document in yaml::read_nodes(&super::source(path)?).map_err(Diagnostic::hide_line)? {
            if !document.value().is_object() {
                let message = format!("values must be a map, not {}", yaml::type_name(document.value()));
                return Err(document.site().error(message).hide_line());
            }
            overlay(&mut values, document.value());
        }
    }
    for (index, argument) in sets.iter().enumerate() {
        set::apply(&mut values, argument).map_err(|error| {
            let error = Diagnostic::general(format!("--set number {}: {error}", index + 1));
            error.help(r"write a.b=c, with \. for a dot in a key and \, for a comma in a value")
        })?;
    }
    Ok(values)
}

/// Maps merge; anything else replaces the default.
pub fn overlay(defaults: &mut Value, overrides: &Value) {
    match (defaults, overrides) {
        (Value::Object(defaults), Value::Object(overrides)) => {
            for (key, value) in overrides {
                overlay(defaults.entry(key).or_insert(Value::Null), value);
            }
        }
        (default, value) => *default = value.clone(),
    }
}
