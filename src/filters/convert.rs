//! Between JSON, which objects are, and the values that templates compute with.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::value::{Enumerator, Object, ObjectExt, ValueKind};
use minijinja::{Error, Value};
use serde_json::Value as Json;

use super::input::{MAX_BYTES, check_depth, entries, expected, invalid, items, too_large, type_name};
use crate::work;

/// A JSON object in one allocation: entries sorted by key, short keys and values inline.
#[derive(Debug)]
struct SortedMap(Box<[(Value, Value)]>);

impl Object for SortedMap {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        let index = self.0.binary_search_by(|(other, _)| other.as_str().cmp(&Some(key))).ok()?;
        self.0.get(index).map(|(_, value)| value.clone())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.mapped_rev_key_value_enumerator(|map| Box::new(map.0.iter().cloned()))
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.0.len())
    }
}

/// JSON as a template sees it.
pub fn to_template(json: &Json) -> Value {
    match json {
        Json::Null => Value::from(()),
        Json::Bool(flag) => Value::from(*flag),
        Json::Number(number) => (number.as_i64().map(Value::from))
            .or_else(|| number.as_u64().map(Value::from))
            .unwrap_or_else(|| Value::from(number.as_f64())),
        Json::String(text) => Value::from(text.as_str()),
        Json::Array(items) => Value::from_object(items.iter().map(to_template).collect::<Vec<_>>()),
        Json::Object(fields) => {
            let entries = fields.iter().map(|(key, value)| (Value::from(key.as_str()), to_template(value)));
            Value::from_object(SortedMap(entries.collect()))
        }
    }
}

/// A template's value as JSON. Bytes become base64 and whole floats integers, as the API
/// server would store them. Undefined, at any depth, is an [`minijinja::ErrorKind::UndefinedError`].
pub fn to_json(value: &Value) -> Result<Json, Error> {
    Budget { bytes: MAX_BYTES, allows_gaps: false }.convert(value, 0)
}

/// As [`to_json`], but an undefined item of a list is `null`, as when one of several objects lacks a field.
pub(super) fn to_json_with_gaps(value: &Value) -> Result<Json, Error> {
    Budget { bytes: MAX_BYTES, allows_gaps: true }.convert(value, 0)
}

struct Budget {
    /// The bytes of JSON still allowed. Values share their parts, so a small one can spell out huge.
    bytes: usize,
    allows_gaps: bool,
}

impl Budget {
    fn spend(&mut self, value: &Value) -> Result<(), Error> {
        let cost = 8 + value.as_bytes().map_or(0, <[u8]>::len);
        self.bytes = self.bytes.checked_sub(cost).ok_or_else(too_large)?;
        Ok(work::spend(2 + cost / work::BYTES_PER_STEP)?)
    }

    fn convert(&mut self, value: &Value, depth: usize) -> Result<Json, Error> {
        self.spend(value)?;
        check_depth(depth)?;
        Ok(match value.kind() {
            ValueKind::Undefined => return Err(expected("data", value)),
            ValueKind::None => Json::Null,
            ValueKind::Bool => value.is_true().into(),
            ValueKind::Number => number(value).ok_or_else(|| invalid("the number does not fit in JSON"))?,
            ValueKind::String => value.as_str().into(),
            ValueKind::Bytes => value.as_bytes().map(|bytes| BASE64_STANDARD.encode(bytes)).into(),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = items(value)?.into_iter().map(|item| {
                    let is_gap = self.allows_gaps && item.is_undefined();
                    self.convert(&if is_gap { ().into() } else { item }, depth + 1)
                });
                Json::Array(items.collect::<Result<_, _>>()?)
            }
            ValueKind::Map => {
                let mut fields = serde_json::Map::new();
                for (key, value) in entries(value)? {
                    let key = match self.convert(&key, depth + 1)? {
                        Json::String(key) => key,
                        key @ (Json::Number(_) | Json::Bool(_)) => key.to_string(),
                        _ => return Err(invalid(format!("{} cannot be a key", type_name(&key)))),
                    };
                    fields.insert(key, self.convert(&value, depth + 1)?);
                }
                Json::Object(fields)
            }
            _ => return Err(expected("data", value)),
        })
    }
}

fn number(value: &Value) -> Option<Json> {
    // 2^63 as a float would pass for the largest integer, which is one less.
    if let Some(whole) = value.as_i64().filter(|whole| value.is_integer() || *whole != i64::MAX) {
        Some(whole.into())
    } else if value.is_integer() {
        u64::try_from(value.clone()).ok().map(Json::from)
    } else {
        serde_json::Number::from_f64(value.clone().try_into().ok()?).map(Json::Number)
    }
}

#[cfg(test)]
mod tests {
    use minijinja::ErrorKind;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::units::json::any_json;

    proptest! {
        #![proptest_config(crate::units::seeded())]

        #[test]
        fn json_survives_the_round_trip_and_every_key_is_found(json in any_json()) {
            let value = to_template(&json);
            prop_assert_eq!(&to_json(&value).unwrap(), &json);
            for (key, field) in json.as_object().into_iter().flatten() {
                prop_assert_eq!(&to_json(&value.get_attr(key).unwrap()).unwrap(), field);
            }
        }
    }

    #[test]
    fn bytes_and_whole_floats_become_what_the_server_stores() {
        let value = Value::from(vec![Value::from_bytes(vec![255, 0]), Value::from(2.0)]);
        assert_eq!(to_json(&value).unwrap(), json!(["/wA=", 2]));
    }

    #[test]
    fn refuses_what_json_cannot_hold() {
        let refusal = |value: Value| to_json(&value).unwrap_err();
        assert_eq!(refusal(vec![Value::UNDEFINED].into()).kind(), ErrorKind::UndefinedError);
        assert!(refusal(f64::NAN.into()).to_string().contains("does not fit"));
        let deep = (0..300).fold(Value::from(1), |inner, _| vec![inner].into());
        assert!(refusal(deep).to_string().contains("nested"));
        let doubled = (0..60).fold(Value::from("x".repeat(9999)), |half, _| vec![half; 2].into());
        assert!(refusal(doubled).to_string().contains("larger"));
    }
}
