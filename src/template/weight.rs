//! Charges fuel for values that minijinja would walk for free.
//!
//! A list can hold another twice, so a few steps can build one that takes years to compare, or
//! that is deep enough to overflow the stack when it is dropped.

use std::collections::BTreeMap;

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, State, Value};

use super::failure::Problem;
use super::limit;

const BYTES_PER_FUEL: usize = 64;

pub(super) fn charge(state: &State, value: &Value) -> Result<(), Error> {
    charge_at(state, value, 0)
}

/// Checks a value on its way into a namespace, the only place where a loop can grow one.
pub(super) fn stored(state: &State, value: Value) -> Result<Value, Error> {
    charge(state, &value)?;
    // `list + [item]` is lazy, and each layer of that would slow every later walk.
    let is_list = matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) && !value.is_tuple();
    if is_list { value.try_iter()?.checked().collect() } else { Ok(value) }
}

fn charge_at(state: &State, value: &Value, depth: usize) -> Result<(), Error> {
    let Some(object) = value.as_object() else {
        return state.consume_fuel(value.as_bytes().map_or(0, |bytes| bytes.len() / BYTES_PER_FUEL) as u64);
    };
    if depth > limit::VALUE_DEPTH {
        return Err(Problem::TooDeep.about("the value"));
    }
    if object.type_name().ends_with("::Namespace") {
        return Err(Error::new(ErrorKind::InvalidOperation, "a namespace() cannot be compared, or put in another"));
    }
    let visit = |item: Value| state.consume_fuel(1).and_then(|()| charge_at(state, &item, depth + 1));
    match (value.kind(), object.downcast_ref::<BTreeMap<Value, Value>>()) {
        (ValueKind::Seq | ValueKind::Iterable, _) => value.try_iter()?.try_for_each(visit),
        (_, Some(map)) => map.iter().try_for_each(|(key, item)| visit(key.clone()).and_then(|()| visit(item.clone()))),
        // Other maps come from objects and filters, which have limits of their own.
        _ => Ok(()),
    }
}
