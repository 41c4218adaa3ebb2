//! Paths that can never find anything. A missing path is merely false, so nothing else would report them.

use minijinja::{Value, value::ValueKind};

use super::Linter;
use crate::{
    diagnostic::{Site, closest},
    object::FieldPath,
    rule::Selector,
    schema::{Schema, Shape},
    template::Read,
};

/// The position of the first key that the schema rules out, and the struct that lacks it.
fn first_unknown(path: &[String], schema: &Schema) -> Option<(usize, Schema)> {
    let mut schema = schema.clone();
    for (at, key) in path.iter().enumerate() {
        if schema.shape() == Shape::List {
            schema = schema.items();
            if key.parse::<usize>().is_ok() {
                continue;
            }
        }
        if schema.shape() == Shape::Struct && !schema.is_open() && !schema.has_field(key) {
            return Some((at, schema));
        }
        schema = schema.field(key);
    }
    None
}

impl Linter<'_> {
    pub(super) fn selected_fields(&mut self, selector: &Selector) {
        for (path, value) in selector.node.get("fields").iter().flat_map(|fields| fields.entries()) {
            self.path(selector, &FieldPath::parse(&path).0, &value.key_site());
        }
    }

    /// Reports a path that none of the selector's kinds has.
    pub(super) fn path(&mut self, selector: &Selector, path: &[String], site: &Site) {
        let kinds = self.resolve(&selector.kinds);
        let unknown: Option<Vec<_>> =
            kinds.iter().map(|kind| Some((kind, first_unknown(path, &kind.schema)?))).collect();
        let Some((kind, (at, parent))) = unknown.into_iter().flatten().max_by_key(|(_, (at, _))| *at) else { return };
        let error = site.error(format!("a {} has no field `{}`", kind.kind, path[..=at].join(".")));
        self.report(error.suggest(&path[at], parent.field_names()), false);
    }

    /// A value with no default may be optional, so it is reported only beside one that is spelt nearly the same.
    pub(super) fn value(&mut self, read: &Read, values: &Value) {
        let mut values = values.clone();
        for (at, key) in read.path.iter().enumerate() {
            let value = values.get_attr(key).unwrap_or_default();
            if value.is_undefined() && values.kind() == ValueKind::Map {
                let known: Vec<String> = values.try_iter().into_iter().flatten().map(|key| key.to_string()).collect();
                if closest(key, &known).is_some() {
                    let error = read.site.error(format!("`values.{}` has no default", read.path[..=at].join(".")));
                    self.report(error.suggest(key, known), false);
                }
            }
            values = value;
        }
    }
}
