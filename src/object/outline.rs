//! An object's JSON text, split but not parsed, so that the fields that no rule reads are only ever skipped.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use super::{Name, Projection, Version};

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// A string, or `""` for any other value.
fn text(raw: &RawValue) -> Cow<'_, str> {
    serde_json::from_str::<Text>(raw.get()).map(|text| text.0).unwrap_or_default()
}

/// The entries of a JSON map, with their values still unparsed.
#[derive(Default)]
pub struct Sections<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

/// An object's metadata is split in the same pass as the object, since `managedFields` can be half of the text.
#[derive(Default)]
pub struct Outline<'a> {
    pub metadata: Sections<'a>,
    pub rest: Sections<'a>,
}

struct Splitter {
    splits_metadata: bool,
}

impl<'de> Visitor<'de> for Splitter {
    type Value = Outline<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut outline = Outline { metadata: Sections::default(), rest: Sections(Vec::with_capacity(8)) };
        while let Some(Text(key)) = map.next_key()? {
            if self.splits_metadata && key == "metadata" {
                outline.metadata = map.next_value::<Option<_>>()?.unwrap_or_default();
            } else {
                outline.rest.0.push((key, map.next_value()?));
            }
        }
        Ok(outline)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Sections<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Splitter { splits_metadata: false }).map(|outline| outline.rest)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Outline<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Splitter { splits_metadata: true })
    }
}

/// Checks the encoding once for the whole text, which is quicker than for each string in it.
pub fn split<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    serde_json::from_str(str::from_utf8(json).map_err(serde::de::Error::custom)?)
}

impl Outline<'_> {
    pub fn name(&self) -> Name {
        Name::new(&self.metadata.text("namespace"), &self.metadata.text("name"))
    }

    pub fn version(&self) -> Version {
        Version(self.metadata.text("resourceVersion").into())
    }

    pub fn to_value(&self) -> Value {
        let mut object = self.rest.to_value();
        object["metadata"] = self.metadata.to_value();
        object
    }
}

impl<'a> Sections<'a> {
    /// The value of `key`, if it is there and has the wanted type.
    pub fn get<T: Deserialize<'a>>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.raw(key)?.get()).ok()
    }

    fn raw(&self, key: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, raw)| *raw)
    }

    /// The string under `key`, or `""`.
    pub fn text(&self, key: &str) -> Cow<'a, str> {
        self.raw(key).map(text).unwrap_or_default()
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.raw(key).is_some()
    }

    /// Each key, with its value if that is a string.
    pub(super) fn texts(&self) -> impl Iterator<Item = (&str, Cow<'a, str>)> {
        self.0.iter().map(|(key, raw)| (&**key, text(raw)))
    }

    fn to_value(&self) -> Value {
        self.0.iter().map(|(key, raw)| (&**key, serde_json::from_str::<Value>(raw.get()).unwrap_or_default())).collect()
    }

    /// Writes the map, with the entries for which `keep` gives a projection.
    pub(super) fn write<'p>(
        &self,
        out: &mut String,
        keep: &dyn Fn(&str) -> Option<&'p Projection>,
    ) -> serde_json::Result<()> {
        out.push('{');
        for (key, raw) in &self.0 {
            let Some(projection) = keep(key) else { continue };
            if !out.ends_with('{') {
                out.push(',');
            }
            match key {
                // It could only be borrowed if it had no escapes.
                Cow::Borrowed(key) => out.extend(["\"", key, "\":"]),
                Cow::Owned(key) => out.extend([&serde_json::to_string(key)?, ":"]),
            }
            if *projection != Projection::Whole && raw.get().starts_with('{') {
                serde_json::from_str::<Sections>(raw.get())?.write(out, &|key| projection.get(key))?;
            } else {
                out.push_str(raw.get());
            }
        }
        out.push('}');
        Ok(())
    }
}
