//! Reading and writing objects as JSON.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ControlPlane, block_on, eventually, unique};

/// YAML text, with any number of documents, or one `json!` value.
pub trait Manifests {
    fn text(&self) -> String;
}

impl Manifests for &str {
    fn text(&self) -> String {
        self.to_string()
    }
}

impl Manifests for String {
    fn text(&self) -> String {
        self.clone()
    }
}

impl Manifests for Value {
    fn text(&self) -> String {
        self.to_string()
    }
}

impl<M: Manifests> Manifests for &M {
    fn text(&self) -> String {
        M::text(self)
    }
}

/// A view of the cluster from one namespace, which cluster-scoped kinds ignore.
///
/// `$NS` in manifests, names, kinds and selectors stands for the namespace's name. A kind is `Kind` or `Kind.group`,
/// and a name may carry a subresource, as in `web/status`. A manifest may leave out its `apiVersion`.
pub struct Namespace<'a> {
    pub plane: &'a ControlPlane,
    pub name: String,
    resources: Mutex<BTreeMap<String, Resource>>,
}

#[derive(Clone)]
struct Resource {
    api_version: String,
    plural: String,
    namespaced: bool,
}

impl ControlPlane {
    /// Creates a namespace with a unique name.
    pub fn namespace(&self, prefix: &str) -> Namespace<'_> {
        let namespace = self.within(&unique(prefix));
        namespace.create("{apiVersion: v1, kind: Namespace, metadata: {name: $NS}}");
        namespace
    }

    /// A view from a namespace that is not created here. From `""`, lists span all namespaces.
    pub fn within(&self, name: &str) -> Namespace<'_> {
        Namespace { plane: self, name: name.to_owned(), resources: Mutex::default() }
    }
}

impl Namespace<'_> {
    pub fn expand(&self, text: &str) -> String {
        text.replace("$NS", &self.name)
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Option<Value> {
        match self.plane.get(&self.path(kind, name)) {
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            answer => Some(answer.unwrap()),
        }
    }

    /// The value at a JSON pointer, such as `/data/key`; null if it or the object is missing.
    #[track_caller]
    pub fn field(&self, kind: &str, name: &str, pointer: &str) -> Value {
        self.get(kind, name).and_then(|object| object.pointer(pointer).cloned()).unwrap_or_default()
    }

    /// Waits for an object to exist.
    #[track_caller]
    pub fn wait_for(&self, kind: &str, name: &str) -> Value {
        eventually(&format!("{kind} {name} exists"), || self.get(kind, name))
    }

    #[track_caller]
    pub fn wait_until_gone(&self, kind: &str, name: &str) {
        eventually(&format!("{kind} {name} is gone"), || self.get(kind, name).is_none());
    }

    /// The objects that match a label selector, which may be empty.
    #[track_caller]
    pub fn list(&self, kind: &str, labels: &str) -> Vec<Value> {
        let labels = self.expand(labels);
        let labels = percent_encoding::utf8_percent_encode(&labels, percent_encoding::NON_ALPHANUMERIC);
        let mut list = self.plane.get(&format!("{}?labelSelector={labels}", self.path(kind, ""))).unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    /// Applies every document server-side, waiting for CRDs to be served, and returns the last as stored.
    #[track_caller]
    pub fn apply(&self, manifests: impl Manifests) -> Value {
        self.write_each(manifests, |collection, object| {
            let name = object["metadata"]["name"].as_str().expect("a manifest has a name");
            let path = format!("{collection}/{name}?fieldManager=test&force=true");
            self.plane.request("PATCH", &path, "application/apply-patch+yaml", object)
        })
        .unwrap()
    }

    #[track_caller]
    pub fn create(&self, manifests: impl Manifests) -> Value {
        self.try_create(manifests).unwrap()
    }

    pub fn try_create(&self, manifests: impl Manifests) -> kube::Result<Value> {
        self.write_each(manifests, |collection, object| {
            self.plane.request("POST", collection, "application/json", object)
        })
    }

    /// Sends a map as a JSON merge patch, and a list as RFC 6902 operations.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: impl Manifests) -> Value {
        self.try_patch(kind, name, patch).unwrap()
    }

    pub fn try_patch(&self, kind: &str, name: &str, patch: impl Manifests) -> kube::Result<Value> {
        let patch = self.parse(patch).remove(0);
        let content_type =
            if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        self.plane.request("PATCH", &format!("{}?fieldManager=test", self.path(kind, name)), content_type, &patch)
    }

    /// Deletes with no grace period, since no kubelet would end it.
    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        let options = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
        self.plane.request("DELETE", &self.path(kind, name), "application/json", &options).unwrap();
    }

    /// The URL path of an object, or of its collection if `name` is empty.
    pub fn path(&self, kind: &str, name: &str) -> String {
        let collection = self.resource(kind).collection(&self.name);
        if name.is_empty() { collection } else { format!("{collection}/{}", self.expand(name)) }
    }

    fn parse(&self, manifests: impl Manifests) -> Vec<Value> {
        let text = self.expand(&manifests.text());
        let documents =
            || serde_yaml::Deserializer::from_str(&text).map(|document| Value::deserialize(document).unwrap());
        // YAML refuses some characters that JSON leaves unescaped.
        serde_json::from_str(&text)
            .map_or_else(|_| documents().filter(|value| !value.is_null()).collect(), |one| vec![one])
    }

    fn write_each(
        &self,
        manifests: impl Manifests,
        write: impl Fn(&str, &Value) -> kube::Result<Value>,
    ) -> kube::Result<Value> {
        let mut stored = Value::Null;
        for mut object in self.parse(manifests) {
            let kind = object["kind"].as_str().expect("a manifest has a kind");
            let resource = match object["apiVersion"].as_str() {
                Some(api_version) => {
                    let group = api_version.split_once('/').map_or("", |(group, _)| group);
                    Resource { api_version: api_version.to_owned(), ..self.resource(&format!("{kind}.{group}")) }
                }
                None => self.resource(kind),
            };
            object["apiVersion"] = json!(resource.api_version);
            stored =
                write(&resource.collection(object["metadata"]["namespace"].as_str().unwrap_or(&self.name)), &object)?;
            if object["kind"] == "CustomResourceDefinition" {
                let spec = &object["spec"];
                let kind = format!("{}.{}", spec["names"]["kind"].as_str().unwrap(), spec["group"].as_str().unwrap());
                eventually(&format!("{kind} is served"), || {
                    self.plane.get(&self.resource(&kind).collection("")).is_ok()
                });
            }
        }
        Ok(stored)
    }

    fn resource(&self, kind: &str) -> Resource {
        let kind = self.expand(kind);
        let mut resources = self.resources.lock();
        eventually(&format!("the kind {kind} is discovered"), || {
            if !resources.contains_key(&kind) {
                *resources = discover(self.plane.client());
            }
            resources.get(&kind).cloned()
        })
    }
}

impl Resource {
    fn collection(&self, namespace: &str) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let scope =
            if self.namespaced && !namespace.is_empty() { format!("/namespaces/{namespace}") } else { String::new() };
        format!("/{root}/{}{scope}/{}", self.api_version, self.plural)
    }
}

/// Every resource by `Kind` and by `Kind.group`. The first found wins: the core group, and preferred versions.
fn discover(client: kube::Client) -> BTreeMap<String, Resource> {
    let lists = block_on(async {
        [client.list_core_api_versions_aggregated().await, client.list_api_groups_aggregated().await]
    });
    let mut resources = BTreeMap::new();
    for group in lists.into_iter().flat_map(|list| list.unwrap().items) {
        let group_name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        for version in group.versions {
            let api_version = format!("{group_name}/{}", version.version.unwrap()).trim_start_matches('/').to_owned();
            for found in version.resources {
                let Some(kind) = found.response_kind.and_then(|kind| kind.kind) else { continue };
                let namespaced = found.scope.as_deref() == Some("Namespaced");
                let resource =
                    Resource { api_version: api_version.clone(), plural: found.resource.unwrap(), namespaced };
                resources.entry(format!("{kind}.{group_name}")).or_insert(resource.clone());
                resources.entry(kind).or_insert(resource);
            }
        }
    }
    resources
}
