//! The record that an object carries of the engine's work on it. See "Stored formats" in `docs/architecture.md`.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Fields,
    trace::{Change, Trace},
};
use crate::object::{DOMAIN, Holder, Instance, ObjectId, Stored};

const FORMAT: u32 = 1;

/// The action that brought an object into being.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Apply,
    Create,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    v: u32,
    on: String,
    /// None on someone else's object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// Whether the object outlives its last holder.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    #[serde(with = "layers", skip_serializing_if = "BTreeMap::is_empty")]
    pub applied: BTreeMap<Holder, Fields>,
    #[serde(with = "layers", skip_serializing_if = "BTreeMap::is_empty")]
    pub patched: BTreeMap<Holder, Fields>,
    #[serde(skip_serializing_if = "Trace::is_empty")]
    pub(super) trace: Trace,
    /// Tells the cache that an undo needs the object's `managedFields`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    owners: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("its record has format {0}, and this release of kuberule reads up to format {FORMAT}")]
pub struct UnreadableRecord(u32);

/// Holders with the same fields share one entry, which keeps a widely shared object's record small.
mod layers {
    use super::*;

    /// Each holder gets a copy of its entry's fields, so a forged record could unfold to gigabytes.
    const MOST_BYTES: usize = 128 << 20;

    #[derive(Serialize, Deserialize)]
    struct Group<H, F> {
        by: Vec<H>,
        fields: F,
    }

    pub fn serialize<S: serde::Serializer>(layers: &BTreeMap<Holder, Fields>, out: S) -> Result<S::Ok, S::Error> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        layers.iter().for_each(|(holder, fields)| groups.entry(fields).or_default().push(holder));
        out.collect_seq(groups.into_iter().map(|(fields, by)| Group { by, fields }))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(input: D) -> Result<BTreeMap<Holder, Fields>, D::Error> {
        let groups = Vec::<Group<Holder, Fields>>::deserialize(input)?;
        if groups.iter().map(|group| group.by.len() * group.fields.size()).sum::<usize>() > MOST_BYTES {
            return Err(serde::de::Error::custom("too large"));
        }
        Ok(groups
            .iter()
            .flat_map(|group| group.by.iter().map(|holder| (holder.clone(), group.fields.clone())))
            .collect())
    }
}

/// Where a Secret keeps the values that a patch displaced from its `data`, which must not enter an annotation.
fn stash_key(object: &Value, instance: &Instance) -> Option<String> {
    (object["kind"] == "Secret" && object["apiVersion"] == "v1").then(|| format!("undo.{instance}.{DOMAIN}"))
}

/// Removes a key from a map, and the map from its parent once it is empty.
fn take_entry(parent: Option<&mut Value>, map: &str, key: &str) -> Option<Value> {
    let parent = parent?.as_object_mut()?;
    let entries = parent.get_mut(map)?.as_object_mut()?;
    let taken = entries.remove(key)?;
    if entries.is_empty() {
        parent.remove(map);
    }
    Some(taken)
}

fn put_entry(parent: Option<&mut Value>, map: &str, key: &str, text: String) {
    let Some(parent) = parent.and_then(Value::as_object_mut) else { return };
    let entries = parent.entry(map).or_insert(Value::Null);
    if entries.is_null() || entries.is_object() {
        entries[key] = text.into();
    }
}

impl Record {
    /// Removes the instance's marks from an object. A record that was copied from elsewhere, or garbled, reads as empty.
    pub fn take(object: &mut Value, instance: &Instance) -> Result<Self, UnreadableRecord> {
        let annotation = instance.annotation(object["kind"].as_str().unwrap_or_default());
        take_entry(object.get_mut("metadata"), "labels", instance.label());
        let text = take_entry(object.get_mut("metadata"), "annotations", &annotation);
        let stash = stash_key(object, instance).and_then(|key| take_entry(Some(object), "data", &key));
        let Some(text) = text.as_ref().and_then(Value::as_str) else { return Ok(Self::default()) };

        #[derive(Default, Deserialize)]
        struct Header {
            v: u32,
            on: String,
        }
        let header: Header = serde_json::from_str(text).unwrap_or_default();
        if header.on != Stored::binding(&ObjectId::of(object)) {
            return Ok(Self::default());
        }
        if header.v > FORMAT {
            return Err(UnreadableRecord(header.v));
        }
        let mut record: Self = serde_json::from_str(text).unwrap_or_default();
        let stash = stash.and_then(|stash| serde_json::from_slice(&BASE64_STANDARD.decode(stash.as_str()?).ok()?).ok());
        record.trace.children.extend(stash.map(|trace| ("data".into(), trace)));
        Ok(record)
    }

    /// Puts the marks on an object, if there is anything to record.
    pub fn put(mut self, object: &mut Value, instance: &Instance) {
        let id = ObjectId::of(object);
        let mut finalizers =
            object["metadata"]["finalizers"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let finalizing = finalizers.any(|finalizer| instance.finalizer_rule(finalizer).is_some());
        let is_empty = self.origin.is_none() && self.applied.is_empty() && self.patched.is_empty();
        if finalizing || !is_empty {
            put_entry(object.get_mut("metadata"), "labels", instance.label(), "true".into());
        }
        if is_empty {
            return;
        }
        self.trace.tidy(&self.applied.iter().chain(&self.patched).collect::<Vec<_>>());
        (self.v, self.on) = (FORMAT, Stored::binding(&id));
        self.owners = self.trace.any(&|change| *change == Change::Struct);
        let displaces = |trace: &Trace| trace.any(&|change| matches!(change, Change::Replaced { was: Some(_), .. }));
        if let Some(key) =
            stash_key(object, instance).filter(|_| self.trace.children.get("data").is_some_and(displaces))
        {
            let stash = serde_json::to_vec(&self.trace.children.remove("data")).unwrap_or_default();
            put_entry(Some(object), "data", &key, BASE64_STANDARD.encode(stash));
        }
        let text = serde_json::to_string(&self).unwrap_or_default();
        put_entry(object.get_mut("metadata"), "annotations", &instance.annotation(&id.kind), text);
    }
}
