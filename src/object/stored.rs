//! The compact form of a cached object: trimmed JSON text, parsed only when a rule reads it.

use std::{
    cmp::Ordering,
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock, Weak},
};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{Garbled, Holder, Instance, Name, ObjectId, Outline, Projection};
use crate::schema::Kind;

/// A resourceVersion. Within one kind, the API server promises that they compare as decimal numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Version(pub Box<str>);

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0.len(), &self.0).cmp(&(other.0.len(), &other.0))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Keys and values in turn, each ended by a NUL.
#[derive(Debug, PartialEq)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn new<'a>(labels: impl Iterator<Item = (&'a str, impl AsRef<str>)>) -> Self {
        let mut flat = String::new();
        labels.for_each(|(key, value)| flat.extend([key, "\0", value.as_ref(), "\0"]));
        Self(flat.into())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let mut parts = self.0.split('\0');
        std::iter::from_fn(|| Some((parts.next()?, parts.next()?)))
            .find(|(name, _)| *name == key)
            .map(|(_, value)| value)
    }
}

/// What the cache must know of a record, whose format belongs to `merge`.
#[derive(Deserialize)]
struct RecordOutline {
    #[serde(default)]
    on: String,
    #[serde(default)]
    applied: Vec<LayerOutline>,
    #[serde(default)]
    patched: Vec<LayerOutline>,
    #[serde(default)]
    owners: bool,
}

#[derive(Deserialize)]
struct LayerOutline {
    by: Vec<Holder>,
    fields: BTreeMap<String, IgnoredAny>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0} is over the nesting depth limit of 127")]
pub struct TooDeep(ObjectId);

/// One version of one object.
pub struct Stored {
    pub kind: Arc<Kind>,
    pub name: Name,
    pub uid: Box<str>,
    pub version: Version,
    pub terminating: bool,
    /// Whether it has this instance's label or record.
    pub marked: bool,
    /// Everyone with a layer or a finalizer on it.
    pub holders: Box<[Holder]>,
    /// How many of them, from the first, have a layer.
    pub layers: usize,
    pub labels: Labels,
    metadata: Box<str>,
    /// All but the metadata and the type. Objects that differ in nothing else can share it.
    body: Arc<str>,
    /// Filled for objects that lookups read, which are read again and again.
    pub shared_view: OnceLock<minijinja::Value>,
}

impl Stored {
    /// Keeps what `projection` names. Of an object with a record it also keeps all that an undo could touch.
    pub fn new(kind: &Arc<Kind>, object: &Outline, projection: &Projection, instance: &Instance) -> Self {
        let (metadata, name) = (&object.metadata, object.name());
        let labels = Labels::new(metadata.map("labels").texts());
        let record_text = metadata.map("annotations").text(&instance.annotation(&kind.kind));
        let record = Some(&*record_text)
            .filter(|text| !text.is_empty())
            .and_then(|text| serde_json::from_str::<RecordOutline>(text).ok())
            .filter(|record| record.on == Self::binding(&ObjectId::new(kind, &name)));

        let finalizers: Vec<String> = metadata.get("finalizers").unwrap_or_default();
        let finalizing = finalizers.iter().filter_map(|finalizer| instance.finalizer_rule(finalizer));
        let finalizing = finalizing
            .map(|rule| Holder { rule: rule.into(), object: Some((kind.kind.as_str().into(), name.clone())) });
        let layers = || record.iter().flat_map(|record| record.applied.iter().chain(&record.patched));
        let holders: Box<[Holder]> = layers().flat_map(|layer| layer.by.iter().cloned()).chain(finalizing).collect();
        let is_labelled = labels.get(instance.label()).is_some_and(|value| !value.is_empty());
        let marked = is_labelled || !record_text.is_empty() || !holders.is_empty();

        let applied = record.as_ref().is_some_and(|record| !record.applied.is_empty());
        let mut json = String::with_capacity(1024);
        object.rest.write(&mut json, &|key| match key {
            "apiVersion" | "kind" => None,
            _ if applied || layers().any(|layer| layer.fields.contains_key(key)) => Some(&Projection::Whole),
            _ => projection.get(key),
        });
        let body = json.as_str().into();
        json.clear();
        let read = |key: &str| projection.get("metadata").and_then(|metadata| metadata.get(key));
        metadata.write(&mut json, &|key| match key {
            "managedFields" => record.as_ref().is_some_and(|record| record.owners).then_some(&Projection::Whole),
            "resourceVersion" => read(key),
            _ if marked => Some(&Projection::Whole),
            _ => read(key),
        });
        Self {
            kind: kind.clone(),
            uid: metadata.text("uid").into(),
            version: object.version(),
            terminating: !metadata.text("deletionTimestamp").is_empty(),
            name,
            marked,
            layers: layers().map(|layer| layer.by.len()).sum(),
            holders,
            labels,
            metadata: json.as_str().into(),
            body,
            shared_view: OnceLock::new(),
        }
    }

    pub fn from_json(
        kind: &Arc<Kind>,
        json: &[u8],
        projection: &Projection,
        instance: &Instance,
    ) -> Result<Self, Garbled> {
        Ok(Self::new(kind, &Outline::of(json)?, projection, instance))
    }

    /// An untrimmed copy of an object that did not come through the cache.
    pub fn whole(kind: &Arc<Kind>, object: &Value, instance: &Instance) -> Result<Self, Garbled> {
        Self::from_json(kind, object.to_string().as_bytes(), &Projection::Whole, instance)
    }

    /// What a record must say to count on this object. It leaves out the UID, so that records survive a restore.
    pub fn binding(id: &ObjectId) -> String {
        let (namespace, name) = (id.name.namespace(), id.name.name());
        [&*id.group, "/", &id.kind, "/", namespace, if namespace.is_empty() { "" } else { "/" }, name].concat()
    }

    pub fn id(&self) -> ObjectId {
        ObjectId::new(&self.kind, &self.name)
    }

    /// For matching and comparing. An object that cannot be parsed has no fields.
    pub fn value(&self) -> Value {
        self.parse().unwrap_or_default()
    }

    /// For evaluating and changing it, which must not take what cannot be parsed for missing.
    pub fn parse(&self) -> Result<Value, TooDeep> {
        let mut object = self.without_metadata()?;
        object["metadata"] = self.metadata()?;
        Ok(object)
    }

    pub fn metadata(&self) -> Result<Value, TooDeep> {
        serde_json::from_str(&self.metadata).map_err(|_| TooDeep(self.id()))
    }

    pub fn without_metadata(&self) -> Result<Value, TooDeep> {
        let mut object: Value = serde_json::from_str(&self.body).map_err(|_| TooDeep(self.id()))?;
        object["apiVersion"] = self.kind.api_version().into();
        object["kind"] = self.kind.kind.as_str().into();
        Ok(object)
    }

    /// Whether no rule could tell the two versions apart.
    pub fn looks_like(&self, other: &Self) -> bool {
        self.metadata == other.metadata && self.body == other.body
    }

    pub fn size(&self) -> usize {
        self.metadata.len() + self.body.len() + self.labels.0.len()
    }
}

/// Finds a recent object with the same body, as all the copies of one Secret have, and lets the two share it.
#[derive(Default)]
pub struct Twins([Weak<Stored>; 32]);

impl Twins {
    pub fn share(&mut self, mut object: Stored) -> Arc<Stored> {
        let recent = &mut self.0[object.body.len() % self.0.len()];
        if let Some(twin) = recent.upgrade().filter(|twin| twin.body == object.body) {
            object.body = twin.body.clone();
        }
        let object = Arc::new(object);
        *recent = Arc::downgrade(&object);
        object
    }
}

impl fmt::Debug for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id())
    }
}
