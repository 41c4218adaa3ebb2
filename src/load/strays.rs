//! Finds the overrides that no bundle has a use for.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use regex::regex;
use serde_json::Value;

use super::values;
use crate::diagnostic::{Diagnostic, Site, Source, closest};
use crate::yaml;

/// A top-level key of the overrides that nothing declares or reads.
pub struct Stray {
    pub error: Diagnostic,
    /// Otherwise it may be meant for a bundle that is not at hand, as all those of an instance share their overrides.
    pub is_misspelt: bool,
}

/// `files` are the `--values` files, and `readers` the files that could make use of a value.
pub fn strays<'a>(
    overrides: &Value,
    files: &[PathBuf],
    readers: impl IntoIterator<Item = &'a Arc<Source>>,
) -> Vec<Stray> {
    let Some(overrides) = overrides.as_object().filter(|overrides| !overrides.is_empty()) else { return Vec::new() };
    let known: BTreeSet<String> = readers.into_iter().flat_map(|it| declared(it).chain(mentioned(it))).collect();
    let stray = |key: &String| {
        let error = Diagnostic::general(format!("the value `{key}` is given, and no bundle declares or reads it"));
        let error = error.help("if a rule reads it indirectly, give it a default under `values`").suggest(key, &known);
        Stray {
            error: place(key, files).iter().fold(error, Diagnostic::or_at).hide_line(),
            is_misspelt: closest(key, &known).is_some(),
        }
    };
    overrides.keys().filter(|key| !known.contains(*key)).map(stray).collect()
}

/// The keys that have a default or a schema.
fn declared(source: &Arc<Source>) -> impl Iterator<Item = String> {
    let documents = yaml::read_nodes(source).unwrap_or_default().into_iter();
    let maps = documents.flat_map(|it| [it.get("values"), it.get("schema").and_then(|it| it.get("properties"))]);
    maps.flatten().flat_map(|map| map.entries()).map(|(key, _)| key)
}

/// Judged from the text, because a rule that is turned off is never compiled.
fn mentioned(source: &Source) -> impl Iterator<Item = String> {
    let reads = regex!(r#"(?-u)\bvalues(?:(?:\.get\(|\[)\\?['"]([\w./-]+)|\.(\w+))"#).captures_iter(&source.text);
    reads.map(|read| read.extract::<1>().1[0].to_owned())
}

/// A pipe cannot be read a second time.
fn place(key: &str, files: &[PathBuf]) -> Option<Site> {
    let documents = files.iter().filter(|path| path.is_file()).flat_map(|path| values::documents(path));
    documents.flatten().find_map(|document| document.get(key)).map(|value| value.key_site())
}
