//! Kubernetes objects from a stream of manifests or the output of `kubectl get`.

use std::sync::Arc;

use rayon::prelude::*;
use serde_json::Value;

use super::build::{self, Dialect};
use super::{Node, type_name};
use crate::diagnostic::{Diagnostic, Source};

/// Reads a stream of objects, each with an `apiVersion` and a `kind`. Lists give their items.
pub fn read_objects(source: &Arc<Source>) -> Result<Vec<Value>, Diagnostic> {
    let mut objects = Vec::new();
    for (index, document) in super::read(source)?.into_iter().enumerate() {
        flatten(document, &mut objects).map_err(|fault| fault.locate(source, index))?;
    }
    Ok(objects)
}

/// As [`read_objects`], but on all cores. Each object is mapped as soon as it is read, so few are whole at once.
pub fn map_objects<T: Send>(source: &Arc<Source>, map: &(impl Fn(Value) -> T + Sync)) -> Result<Vec<T>, Diagnostic> {
    let read_part = |part| {
        let mut objects = Vec::new();
        build::values_in(source, part)?.into_iter().try_for_each(|document| flatten(document, &mut objects)).ok()?;
        Some(objects.into_iter().map(map).collect::<Vec<_>>())
    };
    let parts = Some(parts(source.content())).filter(|parts| parts.len() > 1 && !super::may_be_json(source));
    match parts.and_then(|parts| parts.into_par_iter().map(read_part).collect::<Option<Vec<_>>>()) {
        Some(parts) => Ok(parts.into_iter().flatten().collect()),
        // Only a reading of the whole file can say where its first fault is.
        None => Ok(read_objects(source)?.into_par_iter().with_min_len(16).map(map).collect()),
    }
}

/// Cuts a stream between documents. A line that starts with `---` and a blank ends one, whatever it stands in.
fn parts(mut text: &str) -> Vec<&str> {
    const LEAST_BYTES: usize = 8 << 10;
    let mut parts = Vec::new();
    while !text.is_empty() {
        let rest = text.as_bytes().get(LEAST_BYTES..).unwrap_or_default();
        let is_marker = |at: &usize| matches!(rest.get(at + 4), Some(b' ' | b'\r' | b'\n'));
        let end =
            memchr::memmem::find_iter(rest, "\n---").find(is_marker).map_or(text.len(), |at| LEAST_BYTES + at + 1);
        let (part, next) = text.split_at(end);
        parts.push(part);
        text = next;
    }
    parts
}

struct Fault {
    message: String,
    /// The index of the object in each enclosing List, innermost first.
    items: Vec<usize>,
}

impl Fault {
    fn new(message: String) -> Self {
        Self { message, items: Vec::new() }
    }

    /// Positions cost time and memory, so they are read only now that one is needed.
    fn locate(self, source: &Arc<Source>, document: usize) -> Diagnostic {
        let root = build::nodes(source, Dialect::Kubectl).ok().and_then(|nodes| nodes.into_iter().nth(document));
        let item = |list: Node, index: &usize| list.get("items")?.item(*index);
        match root.and_then(|root| self.items.iter().rev().try_fold(root, item)) {
            Some(node) => node.site().error(self.message).hide_line(),
            None => Diagnostic::general(format!("{}: document {}: {}", source.name, document + 1, self.message)),
        }
    }
}

fn flatten(document: Value, objects: &mut Vec<Value>) -> Result<(), Fault> {
    let Value::Object(mut object) = document else {
        return Err(Fault::new(format!("expected a Kubernetes object, found {}", type_name(&document))));
    };
    let text = |key: &str| {
        let text = object.get(key).and_then(Value::as_str).filter(|text| !text.is_empty());
        text.ok_or_else(|| Fault::new(format!("this object has no `{key}`")))
    };
    let is_list = object.get("items").is_some_and(|items| items.is_array() || items.is_null());
    let (kind, api_version) = (text("kind")?, text("apiVersion")?);
    let Some(item_kind) = kind.strip_suffix("List").filter(|item_kind| is_list || item_kind.is_empty()) else {
        object.get("metadata").map_or(Ok(()), check_names)?;
        objects.push(Value::Object(object));
        return Ok(());
    };
    let (item_kind, api_version) = (item_kind.to_owned(), api_version.to_owned());
    let items = match object.remove("items") {
        Some(Value::Array(items)) => items,
        None | Some(Value::Null) => Vec::new(),
        Some(other) => return Err(Fault::new(format!("`items` must be a list, not {}", type_name(&other)))),
    };
    for (index, mut item) in items.into_iter().enumerate() {
        // The API server leaves the type off the items of a PodList and its like.
        if let Some(item) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
            item.entry("kind").or_insert_with(|| item_kind.as_str().into());
            item.entry("apiVersion").or_insert_with(|| api_version.as_str().into());
        }
        flatten(item, objects).map_err(|mut fault| {
            fault.items.push(index);
            fault
        })?;
    }
    Ok(())
}

/// No server takes these characters, and the engine joins a namespace to a name with them.
fn check_names(metadata: &Value) -> Result<(), Fault> {
    let is_bad = |key: &&str| metadata[key].as_str().is_some_and(|name| name.contains(['\0', '/']));
    match ["name", "generateName", "namespace"].into_iter().find(is_bad) {
        Some(key) => Err(Fault::new(format!("`metadata.{key}` cannot hold a `/` or a NUL character"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};

    use super::*;

    /// What may follow an object's type. The last is invalid.
    const BODIES: [&str; 7] = [
        "a: 1\n",
        "a: |\n  ---\n  text\n",
        "a: &x [1]\nb: *x\n",
        "a: b\n---not-a-marker: 1\n",
        "a: 1\n...\n%YAML 1.1\n",
        "a: 1\n# é\n---\n",
        "a: \"cut\n--- short\"\n",
    ];

    fn document() -> impl Strategy<Value = String> {
        (prop_oneof![30 => select(&BODIES[..6]), 1 => Just(BODIES[6])], 0..6000usize)
            .prop_map(|(body, size)| format!("apiVersion: v1\nkind: A\npad: x{}\n{body}---\n", "é".repeat(size)))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..crate::units::seeded() })]

        #[test]
        fn a_stream_read_in_parts_is_what_it_is_read_whole(
            documents in prop::collection::vec(document(), 1..12),
            line_end in select(&["\n", "\r\n"][..]),
        ) {
            let source = Source::new("objects.yaml", documents.concat().replace('\n', line_end));
            prop_assert_eq!(map_objects(&source, &|object| object), read_objects(&source));
        }
    }
}
