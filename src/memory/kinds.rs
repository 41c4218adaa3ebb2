//! The kinds that are known without a cluster.

use serde_json::Value;

use crate::{
    diagnostic::Diagnostic,
    object::{KindRef, ObjectId, text},
    schema::{Catalog, Kind, Schema},
};

/// Adds the CRDs among `objects`, and then assumes a kind for each object that still has none.
pub fn learn_kinds(catalog: &mut Catalog, objects: &[Value]) -> Result<(), Diagnostic> {
    for crd in objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
        catalog.add_crd(crd).map_err(|error| Diagnostic::general(format!("{}: {error}", ObjectId::of(crd))))?;
    }
    for object in objects {
        assume_kind(catalog, &KindRef::of(object), !text(object, "/metadata/namespace").is_empty());
    }
    Ok(())
}

/// Lets a kind exist without its CRD, with no schema. In a built-in group, an unknown kind is a mistake.
pub fn assume_kind(catalog: &mut Catalog, name: &KindRef, namespaced: bool) {
    let Some((group, version)) = name.api_version.as_deref().and_then(|version| version.split_once('/')) else {
        return;
    };
    let is_known = catalog.get(&name.kind, &format!("{group}/{version}")).is_some();
    if !is_known && !Catalog::builtin().entries().any(|(kind, _)| kind.group == group && kind.version == version) {
        catalog.add(Kind {
            group: group.into(),
            version: version.into(),
            kind: name.kind.clone(),
            plural: plural(&name.kind),
            namespaced,
            has_status: false,
            has_scale: true,
            schema: Schema::any(),
        });
    }
}

/// The plural that a kind's CRD most likely gives it.
fn plural(kind: &str) -> String {
    let word = kind.to_lowercase();
    match word.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "ch", "sh"].iter().any(|ending| word.ends_with(ending)) => format!("{word}es"),
        _ => format!("{word}s"),
    }
}
