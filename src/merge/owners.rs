//! Reading the API server's `managedFields`.

use serde_json::{Value, json};

/// Each rule writes as a field manager with this prefix.
pub const MANAGER_PREFIX: &str = "kuberule/";

/// The field sets of other managers, narrowed to one place in the object.
pub struct Owners<'a>(Option<Vec<&'a Value>>);

impl<'a> Owners<'a> {
    pub fn of(managed_fields: &'a Value) -> Self {
        let is_foreign =
            |entry: &&Value| !entry["manager"].as_str().is_some_and(|name| name.starts_with(MANAGER_PREFIX));
        Self(
            managed_fields
                .as_array()
                .map(|entries| entries.iter().filter(is_foreign).map(|entry| &entry["fieldsV1"]).collect()),
        )
    }

    /// Steps to a map's `key`, or to a list's `entry`.
    pub fn within(&self, key: &str, entry: Option<&Value>) -> Self {
        let step = |set: &&'a Value| match entry {
            None => set.get(format!("f:{key}")),
            Some(entry) => set.as_object()?.iter().find(|(name, _)| names_entry(name, entry)).map(|(_, below)| below),
        };
        Self(self.0.as_ref().map(|sets| sets.iter().filter_map(step).collect()))
    }

    /// Whether it is known that nobody else has set a field here.
    pub fn are_none(&self) -> bool {
        let is_empty = |set: &&Value| set.as_object().is_none_or(|fields| fields.keys().all(|key| key == "."));
        self.0.as_ref().is_some_and(|sets| sets.iter().all(is_empty))
    }
}

fn names_entry(name: &str, entry: &Value) -> bool {
    let keys = name.strip_prefix("k:").and_then(|keys| serde_json::from_str::<serde_json::Map<_, _>>(keys).ok());
    keys.is_some_and(|keys| keys.iter().all(|(key, value)| entry[key] == *value))
}

/// The `managedFields` that make `manager` own nothing; none if it already owns nothing.
pub fn without_manager(object: &Value, manager: &str) -> Option<Value> {
    let entries = object["metadata"]["managedFields"].as_array()?;
    let others: Vec<&Value> = entries.iter().filter(|entry| entry["manager"] != manager).collect();
    // The server reads an empty list as "no change", and one empty entry as "none".
    (others.len() < entries.len()).then(|| if others.is_empty() { json!([{}]) } else { json!(others) })
}
