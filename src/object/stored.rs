//! The compact form of a cached object: trimmed JSON text, parsed only when a rule reads it.

use std::{
    borrow::Cow,
    cmp::Ordering,
    fmt,
    sync::{Arc, OnceLock},
};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use super::{Holder, Instance, Name, ObjectId, Projection};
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

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The entries of a JSON map, with their values still unparsed.
#[derive(Default)]
pub struct Sections<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'de: 'a, 'a> Deserialize<'de> for Sections<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries;
        impl<'de> Visitor<'de> for Entries {
            type Value = Sections<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Sections)
            }
        }
        deserializer.deserialize_map(Entries)
    }
}

impl<'a> Sections<'a> {
    /// The value of `key`, if it is there and has the wanted type.
    pub fn get<T: Deserialize<'a>>(&self, key: &str) -> Option<T> {
        self.0.iter().find(|(name, _)| name.0 == key).and_then(|(_, raw)| serde_json::from_str(raw.get()).ok())
    }

    pub fn to_value(&self) -> Value {
        self.0
            .iter()
            .map(|(key, raw)| (&*key.0, serde_json::from_str::<Value>(raw.get()).unwrap_or_default()))
            .collect()
    }

    fn text(&self, key: &str) -> Cow<'a, str> {
        self.get::<Text>(key).map(|text| text.0).unwrap_or_default()
    }

    /// Writes the entries for which `keep` gives a projection, and leaves the map open.
    fn write<'p>(&self, out: &mut Vec<u8>, keep: &dyn Fn(&str) -> Option<&'p Projection>) -> serde_json::Result<()> {
        out.push(b'{');
        for (key, raw) in &self.0 {
            let Some(projection) = keep(&key.0) else { continue };
            write_key(out, &key.0)?;
            if *projection != Projection::Whole && raw.get().starts_with('{') {
                serde_json::from_str::<Sections>(raw.get())?.write(out, &|key| projection.get(key))?;
                out.push(b'}');
            } else {
                out.extend_from_slice(raw.get().as_bytes());
            }
        }
        Ok(())
    }
}

fn write_key(out: &mut Vec<u8>, key: &str) -> serde_json::Result<()> {
    if out.last() != Some(&b'{') {
        out.push(b',');
    }
    serde_json::to_writer(&mut *out, key)?;
    out.push(b':');
    Ok(())
}

/// What the cache must know of a record, whose format belongs to `merge`.
#[derive(Deserialize)]
struct RecordOutline<'a> {
    #[serde(default)]
    on: String,
    #[serde(default)]
    applied: Vec<LayerOutline<'a>>,
    #[serde(default, borrow)]
    patched: Vec<LayerOutline<'a>>,
    #[serde(default)]
    owners: bool,
}

#[derive(Deserialize)]
struct LayerOutline<'a> {
    by: Vec<Holder>,
    #[serde(borrow)]
    fields: Sections<'a>,
}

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
    /// Keys and values in turn, each ended by a NUL.
    labels: Box<str>,
    json: Box<[u8]>,
    /// Filled for objects that lookups read, which are read again and again.
    pub shared_view: OnceLock<minijinja::Value>,
}

impl Stored {
    /// Keeps what `projection` names. Of an object with a record it also keeps all that an undo could touch.
    pub fn new(
        kind: &Arc<Kind>,
        object: &Sections,
        projection: &Projection,
        instance: &Instance,
    ) -> serde_json::Result<Self> {
        let metadata: Sections = object.get("metadata").unwrap_or_default();
        let name = Name::new(&metadata.text("namespace"), &metadata.text("name"));
        let labels: Sections = metadata.get("labels").unwrap_or_default();
        let annotations: Sections = metadata.get("annotations").unwrap_or_default();
        let record_text =
            if annotations.0.is_empty() { "".into() } else { annotations.text(&instance.annotation(&kind.kind)) };
        let record = Some(&*record_text)
            .filter(|text| !text.is_empty())
            .and_then(|text| serde_json::from_str::<RecordOutline>(text).ok())
            .filter(|record| record.on == Self::binding(&ObjectId::new(kind, &name)));

        let finalizers: Vec<Text> = metadata.get("finalizers").unwrap_or_default();
        let finalizing = finalizers.iter().filter_map(|finalizer| instance.finalizer_rule(&finalizer.0));
        let finalizing = finalizing
            .map(|rule| Holder { rule: rule.into(), object: Some((kind.kind.as_str().into(), name.clone())) });
        let layers = || record.iter().flat_map(|record| record.applied.iter().chain(&record.patched));
        let holders: Box<[Holder]> = layers().flat_map(|layer| layer.by.iter().cloned()).chain(finalizing).collect();
        let marked = !record_text.is_empty() || !holders.is_empty() || !labels.text(instance.label()).is_empty();

        let applied = record.as_ref().is_some_and(|record| !record.applied.is_empty());
        let in_record =
            |key: &str| applied || layers().any(|layer| layer.fields.0.iter().any(|(name, _)| name.0 == key));
        let mut json = Vec::with_capacity(1024);
        object.write(&mut json, &|key| match key {
            "apiVersion" | "kind" | "metadata" => None,
            _ if in_record(key) => Some(&Projection::Whole),
            _ => projection.get(key),
        })?;
        write_key(&mut json, "metadata")?;
        let read = |key: &str| projection.get("metadata").and_then(|metadata| metadata.get(key));
        metadata.write(&mut json, &|key| match key {
            "managedFields" => record.as_ref().is_some_and(|record| record.owners).then_some(&Projection::Whole),
            "resourceVersion" => read(key),
            _ if marked => Some(&Projection::Whole),
            _ => read(key),
        })?;
        json.extend_from_slice(b"}}");

        let labels = labels.0.iter().map(|(key, raw)| (key, serde_json::from_str::<Text>(raw.get())));
        let labels = labels.fold(String::new(), |mut flat, (key, value)| {
            flat.extend([&*key.0, "\0", value.as_ref().map_or("", |value| &value.0), "\0"]);
            flat
        });
        Ok(Self {
            kind: kind.clone(),
            uid: metadata.text("uid").into(),
            version: Version(metadata.text("resourceVersion").into()),
            terminating: !metadata.text("deletionTimestamp").is_empty(),
            name,
            marked,
            holders,
            labels: labels.as_str().into(),
            json: json.as_slice().into(),
            shared_view: OnceLock::new(),
        })
    }

    pub fn from_json(
        kind: &Arc<Kind>,
        json: &[u8],
        projection: &Projection,
        instance: &Instance,
    ) -> serde_json::Result<Self> {
        Self::new(kind, &serde_json::from_slice(json)?, projection, instance)
    }

    /// An untrimmed copy of an object that did not come through the cache.
    pub fn whole(kind: &Arc<Kind>, object: &Value, instance: &Instance) -> serde_json::Result<Self> {
        Self::from_json(kind, &serde_json::to_vec(object)?, &Projection::Whole, instance)
    }

    /// What a record must say to count on this object. It leaves out the UID, so that records survive a restore.
    pub fn binding(id: &ObjectId) -> String {
        format!("{}/{}/{}", id.group, id.kind, id.name)
    }

    pub fn id(&self) -> ObjectId {
        ObjectId::new(&self.kind, &self.name)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        let mut parts = self.labels.split('\0');
        std::iter::from_fn(|| Some((parts.next()?, parts.next()?)))
            .find(|(name, _)| *name == key)
            .map(|(_, value)| value)
    }

    pub fn value(&self) -> Value {
        let mut object: Value = serde_json::from_slice(&self.json).unwrap_or_default();
        object["apiVersion"] = self.kind.api_version().into();
        object["kind"] = self.kind.kind.as_str().into();
        object
    }

    /// Whether no rule could tell the two versions apart.
    pub fn looks_like(&self, other: &Self) -> bool {
        self.json == other.json
    }

    pub fn size(&self) -> usize {
        self.json.len() + self.labels.len()
    }
}

impl fmt::Debug for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id())
    }
}
