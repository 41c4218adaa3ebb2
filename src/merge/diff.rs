//! JSON merge patches (RFC 7386) between two versions of an object.

use serde_json::{Map, Value};

/// The patch that turns `before` into `after`; none if they are equal. It names only what differs, so fields that
/// the cache trimmed from both are left alone.
pub fn merge_patch(before: &Value, after: &Value) -> Option<Value> {
    let (Value::Object(before), Value::Object(after)) = (before, after) else {
        return (before != after).then(|| after.clone());
    };
    let removed = before.keys().filter(|key| !after.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = after
        .iter()
        .filter_map(|(key, value)| Some((key.clone(), merge_patch(before.get(key).unwrap_or(&Value::Null), value)?)));
    let patch: Map<String, Value> = removed.chain(changed).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}
