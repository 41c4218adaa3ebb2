//! Steps from a container to one of its children.
//!
//! A step into a map is the key. A step into a list is `PATTERN#HASH`: the pattern says which parts of an entry
//! identify it, and the hash is of those parts. So a step needs no schema, and holds no value that could be secret.

use foldhash::HashMap;
use serde_json::Value;

use crate::{object::fingerprint, schema::ListKey};

/// The step to an entry of a keyed list; none if the entry has no key. The pattern reads `port,protocol=TCP`.
pub fn keyed_step(keys: &[ListKey], entry: &Value) -> Option<String> {
    keys.iter().any(|key| !entry[&key.name].is_null()).then_some(())?;
    let spell = |key: &ListKey| match &key.default {
        Some(default) if !is_zero(default) => format!("{}={}", key.name, as_text(default)),
        _ => key.name.clone(),
    };
    let pattern = keys.iter().map(spell).collect::<Vec<_>>().join(",");
    Some(format!("{pattern}#{}", Pattern::parse(&pattern).hash(entry)))
}

/// The step to an entry of an unkeyed list: the first one that has all these values. The pattern is their outline.
pub fn member_step(entry: &Value) -> String {
    fn outline(value: &Value) -> Value {
        match value {
            Value::Object(fields) => {
                fields.iter().filter(|(_, field)| !field.is_null()).map(|(key, field)| (key, outline(field))).collect()
            }
            Value::Array(items) if items.iter().any(Value::is_object) => items.iter().map(outline).collect(),
            _ => 0.into(),
        }
    }
    let pattern = outline(entry);
    format!("{pattern}#{}", Pattern::Outline(pattern.clone()).hash(entry))
}

/// Whether the API server may drop this value from a built-in kind.
pub fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

enum Pattern<'a> {
    Keys(&'a str),
    Outline(Value),
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a str) -> Self {
        if text.starts_with('{') {
            Self::Outline(serde_json::from_str(text).unwrap_or_default())
        } else {
            Self::Keys(text)
        }
    }

    fn hash(&self, entry: &Value) -> String {
        fn project(outline: &Value, value: &Value) -> Value {
            match (outline, value) {
                (Value::Object(fields), _) => fields.iter().map(|(key, below)| project(below, &value[key])).collect(),
                (Value::Array(outlines), Value::Array(items)) if outlines.len() == items.len() => {
                    outlines.iter().zip(items).map(|(below, item)| project(below, item)).collect()
                }
                _ if is_zero(value) => Value::Null,
                _ => value.clone(),
            }
        }
        match self {
            Self::Outline(outline) => fingerprint(&project(outline, entry)),
            Self::Keys(keys) => {
                let value = |key: &str| {
                    let (name, default) = key.split_once('=').unwrap_or((key, ""));
                    entry.get(name).filter(|value| !value.is_null()).map_or_else(|| default.into(), as_text)
                };
                fingerprint(&keys.split(',').map(value).collect::<Vec<_>>())
            }
        }
    }
}

/// Resolves steps in one container. It indexes a list once for each pattern, so it must not outlive a removal.
#[derive(Default)]
pub struct Finder(HashMap<String, HashMap<String, usize>>);

impl Finder {
    pub fn position(&mut self, list: &[Value], step: &str) -> Option<usize> {
        let (pattern, hash) = step.rsplit_once('#')?;
        let index = self.0.entry(pattern.into()).or_insert_with(|| {
            let pattern = Pattern::parse(pattern);
            list.iter().enumerate().rev().map(|(at, entry)| (pattern.hash(entry), at)).collect()
        });
        index.get(hash).copied()
    }

    /// An explicit `null` counts as absent.
    pub fn child<'v>(&mut self, container: Option<&'v Value>, step: &str) -> Option<&'v Value> {
        match container? {
            Value::Array(list) => list.get(self.position(list, step)?),
            other => other.get(step).filter(|child| !child.is_null()),
        }
    }
}

/// Extends a path for people to read: `spec.containers[app].image`.
pub fn describe(path: &str, container: Option<&Value>, step: &str) -> String {
    match container {
        Some(Value::Array(list)) => {
            let at = Finder::default().position(list, step);
            let name = at.and_then(|at| list[at]["name"].as_str().or(list[at]["type"].as_str()).map(String::from));
            format!("{path}[{}]", name.or(at.map(|at| at.to_string())).unwrap_or_else(|| "removed".into()))
        }
        _ if path.is_empty() => step.into(),
        _ => format!("{path}.{step}"),
    }
}

/// Edits the children of a container by step. List positions hold still until it is dropped.
pub struct Children<'v> {
    container: &'v mut Value,
    finder: Finder,
    removed: Vec<usize>,
    inserted: Vec<(usize, Value)>,
}

impl<'v> Children<'v> {
    pub fn of(container: &'v mut Value) -> Self {
        Self { container, finder: Finder::default(), removed: Vec::new(), inserted: Vec::new() }
    }

    pub fn is_list(&self) -> bool {
        self.container.is_array()
    }

    /// Takes a child out to be changed, with its position if this is a list. [`Self::put`] must follow.
    pub fn take(&mut self, step: &str) -> (Option<Value>, Option<usize>) {
        match &mut *self.container {
            Value::Array(list) => {
                let at = self.finder.position(list, step).filter(|at| !self.removed.contains(at));
                (at.map(|at| list[at].take()), at)
            }
            other => (other.get_mut(step).map(Value::take).filter(|child| !child.is_null()), None),
        }
    }

    /// Puts back what [`Self::take`] gave. A new list entry goes to `new_at`, or else last.
    pub fn put(&mut self, step: &str, from: Option<usize>, child: Option<Value>, new_at: Option<usize>) {
        match (&mut *self.container, from, child) {
            (Value::Array(list), Some(at), Some(child)) => list[at] = child,
            (Value::Array(_), Some(at), None) => self.removed.push(at),
            (Value::Array(_), None, Some(child)) => self.inserted.push((new_at.unwrap_or(usize::MAX), child)),
            (Value::Object(fields), _, Some(child)) => match fields.get_mut(step) {
                Some(slot) => *slot = child,
                None => drop(fields.insert(step.into(), child)),
            },
            (Value::Object(fields), _, None) => drop(fields.remove(step)),
            _ => {}
        }
    }
}

impl Drop for Children<'_> {
    fn drop(&mut self) {
        let Value::Array(list) = self.container else { return };
        self.removed.sort_unstable();
        for &at in self.removed.iter().rev() {
            list.remove(at);
        }
        self.inserted.sort_by_key(|(at, _)| *at);
        for (at, entry) in self.inserted.drain(..) {
            list.insert(at.min(list.len()), entry);
        }
    }
}
