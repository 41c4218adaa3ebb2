//! What an `apply` or a `create` writes: which kinds, and where.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Body, Compiler, Part, scalar_text, selector::name_text, syntax::ActionSpec};
use crate::{
    diagnostic::Diagnostic,
    object::KindRef,
    schema::Kind,
    template::{Read, is_template},
    yaml::Node,
};

/// Keys by which deployment tools know their own objects, and would claim a copy.
const TRACKING_KEYS: [&str; 12] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "applyset.kubernetes.io/part-of",
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/tracking-id",
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
];

/// Kinds whose deletion destroys data, as `(group, kind)`.
const DATA_KINDS: [(&str, &str); 4] = [
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
];

/// The namespace of an output, as far as it is known at load.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// That of `object`.
    Default,
    Fixed(String),
    Anywhere,
}

#[derive(Debug)]
pub struct Output {
    pub body: Body,
    pub kinds: Vec<(KindRef, Place)>,
    /// The action's `namespace` option.
    pub namespace: Option<String>,
    /// Namespaces that the rule's author chose, as opposed to an object's.
    pub authored_namespaces: BTreeSet<String>,
    /// What a namespace may be computed from.
    pub namespace_reads: Vec<Read>,
    /// The tracking keys that the author did not write, and which can therefore only have been copied.
    pub copied_keys: Vec<&'static str>,
    /// The kind and name of each role that it binds, if all are known at load.
    pub bound_roles: Option<BTreeSet<(String, String)>>,
    pub adopt: bool,
    pub owned: bool,
    prune: Option<bool>,
    pub recreate: bool,
    pub cross_namespace: bool,
}

impl Output {
    /// Whether an applied object of this kind is deleted once it is no longer asked for.
    pub fn prunes(&self, kind: &Kind) -> bool {
        self.prune.unwrap_or(!DATA_KINDS.contains(&(&kind.group, &kind.kind)))
    }

    pub(super) fn compile(
        action: &Node,
        body: &Node,
        spec: &ActionSpec,
        compiler: &Compiler,
    ) -> Result<Self, Diagnostic> {
        let mut output = Self {
            body: Body::compile(body, compiler)?,
            kinds: Vec::new(),
            namespace: action
                .get("namespace")
                .map(|node| name_text(&compiler.constant(&node)?, &node))
                .transpose()?
                .filter(|namespace| !namespace.is_empty()),
            authored_namespaces: BTreeSet::new(),
            namespace_reads: Vec::new(),
            copied_keys: Vec::new(),
            bound_roles: None,
            adopt: spec.adopt,
            owned: spec.owned,
            prune: spec.prune,
            recreate: spec.recreate,
            cross_namespace: spec.cross_namespace,
        };
        let (manifests, text) = match &output.body {
            Body::File(file) => {
                let (file, text) = (file.clone(), file.texts().join("\n"));
                let place = output.scan_file(&text, file.reads(), compiler);
                let kinds = file
                    .kinds()
                    .into_iter()
                    .map(|kind| Some(KindRef { kind: kind.kind, api_version: kind.api_version }));
                let mut manifests: Vec<_> = kinds.map(|kind| (kind, place.clone())).collect();
                manifests.extend(manifests.is_empty().then_some((None, place)));
                (manifests, text)
            }
            Body::Inline(..) => {
                let nodes = if body.value().is_array() { body.items() } else { vec![body.clone()] };
                output.bound_roles = bound_roles(&nodes, compiler);
                (
                    nodes.iter().map(|node| output.scan_manifest(node, compiler)).collect::<Result<_, _>>()?,
                    body.value().to_string(),
                )
            }
        };
        output.copied_keys = TRACKING_KEYS.into_iter().filter(|key| !text.contains(key)).collect();
        let declared = action.get("kinds").map(|kinds| compiler.kinds(&kinds)).transpose()?;
        for (kind, place) in manifests {
            if kind.is_none() && declared.is_none() {
                return Err(body
                    .site()
                    .error("the kind written here is not literal")
                    .help("list the kinds that it may be under `kinds`"));
            }
            let place =
                output.namespace.clone().filter(|_| !matches!(place, Place::Fixed(_))).map_or(place, Place::Fixed);
            for kind in kind.into_iter().chain(declared.iter().flatten().cloned()) {
                let entry = (kind, place.clone());
                output.kinds.extend((!output.kinds.contains(&entry)).then_some(entry));
            }
        }
        output.authored_namespaces.extend(output.namespace.clone());
        Ok(output)
    }

    fn scan_manifest(&mut self, manifest: &Node, compiler: &Compiler) -> Result<(Option<KindRef>, Place), Diagnostic> {
        let fixed = |key| -> Result<Option<String>, Diagnostic> {
            let part = manifest.get(key).map(|node| compiler.part(&node)).transpose()?;
            Ok(part.as_ref().and_then(Part::fixed).and_then(scalar_text))
        };
        let has_name = manifest
            .get("metadata")
            .is_some_and(|metadata| metadata.value().is_string() || metadata.get("name").is_some());
        if manifest.value().is_object() && !(has_name && manifest.get("kind").is_some()) {
            return Err(manifest.site().error("a manifest needs a `kind` and a `metadata.name`"));
        }
        let api_version = fixed("apiVersion")?;
        let kind = fixed("kind")?.map(|kind| KindRef { kind, api_version });
        let metadata = if manifest.value().is_object() { manifest.get("metadata") } else { Some(manifest.clone()) };
        let namespace = metadata
            .and_then(|metadata| if metadata.value().is_object() { metadata.get("namespace") } else { Some(metadata) });
        let place = match namespace.map(|node| compiler.part(&node)).transpose()? {
            None => Place::Default,
            Some(Part::Fixed(Value::String(namespace))) if !namespace.is_empty() => {
                self.authored_namespaces.insert(namespace.clone());
                Place::Fixed(namespace)
            }
            Some(part) => {
                self.namespace_reads.extend_from_slice(part.reads());
                Place::Anywhere
            }
        };
        Ok((kind, place))
    }

    /// A file has no structure until it is rendered, so its namespaces are judged from its text.
    fn scan_file(&mut self, text: &str, reads: &[Read], compiler: &Compiler) -> Place {
        let (mut place, mut is_computed) = (Place::Default, false);
        for (before, after) in text.lines().filter_map(|line| line.split_once("namespace:")) {
            place = Place::Anywhere;
            let word = after.split([',', '}', '#']).next().unwrap_or_default().trim().trim_matches(['"', '\'']);
            is_computed |= is_template(after) || is_template(before);
            self.authored_namespaces.extend((!is_template(word)).then(|| word.to_owned()));
        }
        is_computed |= text.lines().any(|line| {
            line.trim_start().starts_with("{{")
                || line
                    .split_once("metadata:")
                    .is_some_and(|(_, rest)| rest.trim_start_matches([' ', '"', '\'']).starts_with("{{"))
        });
        if is_computed {
            self.namespace_reads = reads.to_vec();
            for read in reads.iter().filter(|read| read.variable == "values") {
                let path = std::iter::once(&read.variable).chain(&read.path);
                let value = path.fold(compiler.constants.clone(), |value, key| value.get_attr(key).unwrap_or_default());
                self.authored_namespaces.extend(value.as_str().map(Into::into));
            }
        }
        place
    }
}

fn bound_roles(manifests: &[Node], compiler: &Compiler) -> Option<BTreeSet<(String, String)>> {
    let fixed = |node: &Node, key| compiler.part(&node.get(key)?).ok()?.fixed().and_then(scalar_text);
    let may_bind = |manifest: &&Node| fixed(manifest, "kind").is_none_or(|kind| kind.ends_with("RoleBinding"));
    let role =
        |manifest: &Node| manifest.get("roleRef").and_then(|role| fixed(&role, "kind").zip(fixed(&role, "name")));
    manifests.iter().filter(may_bind).map(role).collect()
}
