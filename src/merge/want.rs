//! A fragment, compiled against a schema into what it asks of each field.

use std::collections::HashMap;

use serde_json::Value;

use super::entry::{Finder, keyed_step, member_step};
use crate::schema::{ListKey, Schema, Shape};

const DIRECTIVE: &str = "$patch";
/// In a list entry: the field that identifies it, where the schema does not say.
const KEY: &str = "$key";

/// How a fragment treats unkeyed lists and atomic maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Adds to them, since they are someone else's.
    Add,
    /// States them whole, so that a stranger's extra entry in a Role's `rules` is drift.
    Own,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Want {
    Set(Value),
    /// A value with times in it. `stable` has `null` in their place.
    Stamp {
        value: Value,
        stable: Value,
    },
    /// An entry of an unkeyed list.
    Member(Value),
    Remove,
    /// A map or a list, with a want for some of its children.
    Branch(Shape, Vec<(String, Want)>),
}

impl Want {
    /// `later` is the same fragment rendered at another time: where the two differ, the value is a stamp.
    pub fn new(fragment: &Value, later: Option<&Value>, schema: &Schema, style: Style) -> Self {
        let later = later.unwrap_or(fragment);
        let whole = || Self::leaf(fragment, later);
        match fragment {
            Value::Null => Self::Remove,
            Value::Object(fields) => match fields.get(DIRECTIVE).and_then(Value::as_str) {
                Some("delete") => Self::Remove,
                Some("replace") => whole(),
                _ if style == Style::Own && schema.is_atomic() => whole(),
                _ => {
                    let child = |(key, field): (&String, _)| {
                        (key.clone(), Self::new(field, later.get(key), &schema.field(key), style))
                    };
                    let shape = Some(schema.shape()).filter(|shape| matches!(shape, Shape::Struct | Shape::Map));
                    Self::Branch(
                        shape.unwrap_or(Shape::Any),
                        fields.iter().filter(|(key, _)| !is_directive(key)).map(child).collect(),
                    )
                }
            },
            Value::Array(entries) => Self::list(entries, later, schema, style).unwrap_or_else(whole),
            _ => whole(),
        }
    }

    fn leaf(fragment: &Value, later: &Value) -> Self {
        let value = plain(fragment);
        if std::ptr::eq(fragment, later) || fragment == later {
            Self::Set(value)
        } else {
            Self::Stamp { stable: common(&value, &plain(later)), value }
        }
    }

    /// None if the list is replaced whole.
    fn list(entries: &[Value], later: &Value, schema: &Schema, style: Style) -> Option<Self> {
        let (keys, items) = (schema.list_keys(), schema.items());
        let of_maps = match entries {
            [] => matches!(items.shape(), Shape::Struct | Shape::Map),
            _ => entries.iter().all(Value::is_object),
        };
        if !of_maps || entries.iter().any(is_replace_marker) || (keys.is_empty() && style == Style::Own) {
            return None;
        }
        let child = |(at, entry): (usize, &Value)| {
            let later = later.get(at).unwrap_or(entry);
            let stated = entry[KEY].as_str().filter(|_| keys.is_empty());
            let stated = stated.map(|name| [ListKey { name: name.into(), default: None }]);
            match keyed_step(stated.as_ref().map_or(keys, |stated| stated), entry) {
                Some(step) => (step, Self::entry(entry, later, &items, style)),
                None if entry[DIRECTIVE] == "delete" => (member_step(&plain(entry)), Self::Remove),
                None => (member_step(&common(&plain(entry), &plain(later))), Self::Member(plain(entry))),
            }
        };
        let children = Self::Branch(Shape::List, entries.iter().enumerate().map(child).collect());
        if entries.len() < 2 {
            return Some(children);
        }
        // Entries with the same key become one.
        let mut list = Self::Branch(Shape::List, Vec::new());
        list.overlay(children);
        Some(list)
    }

    fn entry(entry: &Value, later: &Value, items: &Schema, style: Style) -> Self {
        match Self::new(entry, Some(later), items, style) {
            // An entry with nothing but its key must still be added, which a map that only removes would not be.
            Self::Branch(_, children) => Self::Branch(Shape::Struct, children),
            leaf => leaf,
        }
    }

    /// Adds what `later` asks for, which wins where the two disagree.
    pub fn overlay(&mut self, later: Self) {
        match (self, later) {
            (Self::Branch(shape, children), Self::Branch(later_shape, additions)) if *shape == later_shape => {
                let mut positions: HashMap<String, usize> =
                    children.iter().map(|(step, _)| step.clone()).zip(0..).collect();
                for (step, addition) in additions {
                    match positions.get(&step) {
                        Some(&at) => children[at].1.overlay(addition),
                        None => {
                            positions.insert(step.clone(), children.len());
                            children.push((step, addition));
                        }
                    }
                }
            }
            (this, later) => *this = later,
        }
    }

    /// This want, for only the fields that `part` mentions.
    pub fn restricted_to(&self, part: &Self) -> Self {
        let (Self::Branch(shape, children), Self::Branch(_, parts)) = (self, part) else { return self.clone() };
        let parts: HashMap<&str, &Self> = parts.iter().map(|(step, part)| (step.as_str(), part)).collect();
        let shared = children
            .iter()
            .filter_map(|(step, child)| Some((step.clone(), child.restricted_to(parts.get(step.as_str())?))));
        Self::Branch(*shape, shared.collect())
    }

    /// Whether merging would change nothing but stamps.
    pub fn is_met_by(&self, live: Option<&Value>) -> bool {
        match (self, live) {
            (Self::Remove, live) => live.is_none(),
            (Self::Set(value), Some(live)) => value == live,
            (Self::Set(value), None) => value.as_array().is_some_and(Vec::is_empty),
            (Self::Member(_), live) => live.is_some(),
            (Self::Stamp { stable, .. }, live) => live.is_some_and(|live| fills(live, stable)),
            (Self::Branch(Shape::Struct | Shape::Any, children), None) if children.is_empty() => false,
            (Self::Branch(shape, _), Some(live)) if !fits(*shape, live) => false,
            (Self::Branch(_, children), live) => {
                let mut finder = Finder::default();
                children.iter().all(|(step, child)| child.is_met_by(finder.child(live, step)))
            }
        }
    }

    /// Keeps the old stamps of the whole, or else of each list entry, in which nothing else changes.
    pub fn keep_stamps(&mut self, live: &Value) {
        if self.has_stamps() {
            self.settle_stamps(Some(live), self.is_met_by(Some(live)));
        }
    }

    fn has_stamps(&self) -> bool {
        match self {
            Self::Branch(_, children) => children.iter().any(|(_, child)| child.has_stamps()),
            other => matches!(other, Self::Stamp { .. }),
        }
    }

    fn settle_stamps(&mut self, live: Option<&Value>, unchanged: bool) {
        match self {
            Self::Stamp { value, .. } => {
                *self = Self::Set(live.filter(|_| unchanged).cloned().unwrap_or_else(|| value.take()))
            }
            Self::Branch(shape, children) => {
                let mut finder = Finder::default();
                for (step, child) in children {
                    let live = finder.child(live, step);
                    child.settle_stamps(live, unchanged || (*shape == Shape::List && child.is_met_by(live)));
                }
            }
            _ => {}
        }
    }
}

/// Whether a branch of this shape can merge into `live`.
pub fn fits(shape: Shape, live: &Value) -> bool {
    if shape == Shape::List { live.is_array() } else { live.is_object() }
}

fn is_directive(key: &str) -> bool {
    key == DIRECTIVE || key == KEY
}

fn is_replace_marker(entry: &Value) -> bool {
    entry[DIRECTIVE] == "replace" && entry.as_object().is_some_and(|fields| fields.len() == 1)
}

/// A fragment as a value: without nulls and directives.
fn plain(fragment: &Value) -> Value {
    let is_kept = |value: &Value| !value.is_null() && value[DIRECTIVE] != "delete";
    match fragment {
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, field)| !is_directive(key) && is_kept(field))
            .map(|(key, field)| (key, plain(field)))
            .collect(),
        Value::Array(entries) => {
            entries.iter().filter(|entry| is_kept(entry) && !is_replace_marker(entry)).map(plain).collect()
        }
        other => other.clone(),
    }
}

/// `ours`, with `null` wherever `theirs` differs.
fn common(ours: &Value, theirs: &Value) -> Value {
    match ours {
        _ if ours == theirs => ours.clone(),
        Value::Object(fields) => fields.iter().map(|(key, field)| (key, common(field, &theirs[key]))).collect(),
        Value::Array(entries) => entries.iter().enumerate().map(|(at, entry)| common(entry, &theirs[at])).collect(),
        _ => Value::Null,
    }
}

/// Whether `live` has the values of `stable`, and some stamp for each of its nulls.
fn fills(live: &Value, stable: &Value) -> bool {
    match (stable, live) {
        (Value::Null, _) => !live.is_null() && live != "",
        (Value::Object(fields), _) => fields.iter().all(|(key, field)| fills(&live[key], field)),
        (Value::Array(entries), Value::Array(found)) => {
            entries.len() == found.len() && found.iter().zip(entries).all(|(live, entry)| fills(live, entry))
        }
        _ => live == stable,
    }
}
