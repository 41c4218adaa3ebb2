//! Turns template values into JSON and text, within the output limits.

use std::borrow::Cow;

use minijinja::Value;
use minijinja::value::ValueKind;
use serde_json::{Map, Value as Json};

use super::failure::Problem;
use super::limit;
pub(super) use crate::filters::{Omit, is_omit};
use crate::{filters, work};

/// Gives the error that an invalid value stands for.
pub(super) fn valid(value: Value) -> Result<Value, Problem> {
    if value.kind() != ValueKind::Invalid {
        return Ok(value);
    }
    // Checked iteration is the one public way to that error.
    let error =
        Value::from(vec![value]).try_iter().and_then(|items| items.checked().collect::<Result<Vec<_>, _>>()).err();
    Err(error.as_ref().map_or(Problem::Undefined, Problem::from))
}

/// Converts a value as `{{ }}` writes it: `omit` is left out of maps and lists, and undefined is an error.
pub fn to_json(value: &Value) -> Result<Json, Problem> {
    Budget::default().json(value)
}

/// The bytes written so far. Values share their parts, so a cheap one can still be vast when written out.
#[derive(Default)]
pub(super) struct Budget(usize);

impl Budget {
    fn spend(&mut self, bytes: usize) -> Result<(), Problem> {
        self.0 = self.0.saturating_add(bytes);
        work::keep(bytes)?;
        if self.0 > limit::OUTPUT_BYTES { Err(Problem::TooLarge) } else { Ok(()) }
    }

    pub fn json(&mut self, value: &Value) -> Result<Json, Problem> {
        self.json_at(value, 0)
    }

    fn json_at(&mut self, value: &Value, depth: usize) -> Result<Json, Problem> {
        if depth > limit::VALUE_DEPTH {
            return Err(Problem::TooDeep);
        }
        self.spend(size_of::<Json>() + value.as_bytes().map_or(0, <[u8]>::len))?;
        match value.kind() {
            ValueKind::Undefined if depth == 0 => Err(Problem::Undefined),
            ValueKind::Undefined => Err(Problem::HoldsUndefined),
            ValueKind::Seq | ValueKind::Iterable => {
                let mut list = Vec::new();
                for item in value.try_iter().into_iter().flatten().filter(|item| !is_omit(item)) {
                    list.push(self.json_at(&valid(item)?, depth + 1)?);
                }
                Ok(Json::Array(list))
            }
            ValueKind::Map => {
                work::keep(work::MAP_BYTES)?;
                let mut map = Map::new();
                let entries = value.as_object().and_then(|object| object.try_iter_pairs());
                for (key, item) in entries.into_iter().flatten().filter(|(_, item)| !is_omit(item)) {
                    map.insert(self.key(&key)?, self.json_at(&valid(item)?, depth + 1)?);
                }
                Ok(Json::Object(map))
            }
            ValueKind::String => Ok(value.as_str().into()),
            _ if is_omit(value) => Err(Problem::NothingToOmit),
            _ => filters::to_json(value).map_err(|error| Problem::from(&error)),
        }
    }

    pub fn key(&mut self, value: &Value) -> Result<String, Problem> {
        match value.kind() {
            ValueKind::Map | ValueKind::Seq | ValueKind::Iterable => Err(Problem::CollectionAsKey),
            _ => self.text(value).map(Cow::into_owned),
        }
    }

    /// What a value adds when it is joined into text.
    pub fn text<'v>(&mut self, value: &'v Value) -> Result<Cow<'v, str>, Problem> {
        if let Some(bytes) = value.as_bytes() {
            self.spend(bytes.len())?;
            return value
                .as_str()
                .or_else(|| str::from_utf8(bytes).ok())
                .map(Cow::Borrowed)
                .ok_or(Problem::BinaryInText);
        }
        if is_omit(value) {
            return Ok(Cow::Borrowed(""));
        }
        match self.json(value)? {
            Json::Null => Err(Problem::NoneInText),
            Json::String(text) => Ok(text.into()),
            other => Ok(other.to_string().into()),
        }
    }

    /// Adds a value to `out`.
    pub fn join(
        &mut self,
        out: &mut String,
        value: &Value,
        style: Style,
        escape: Option<Escape>,
    ) -> Result<(), Problem> {
        let mut text = match style {
            Style::Plain | Style::Aligned => self.text(value)?,
            Style::Yaml | Style::Entries | Style::Items => {
                crate::yaml::write(&self.json(value)?).trim_end_matches('\n').to_owned().into()
            }
        };
        if let Some(escape) = escape {
            text = escape(&text).into();
        }
        if style == Style::Plain || !text.contains('\n') {
            out.push_str(&text);
            return Ok(());
        }
        let line = out.rsplit('\n').next().unwrap_or_default();
        let margin = " ".repeat(line.len() - line.trim_start_matches(' ').len());
        for (index, line) in text.split_inclusive('\n').enumerate() {
            if index > 0 && line != "\n" {
                self.spend(margin.len())?;
                out.push_str(&margin);
            }
            out.push_str(line);
        }
        Ok(())
    }
}

pub(super) type Escape = fn(&str) -> String;

/// How a value was written in a template file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Style {
    Plain,
    /// Through `indent`: in text, its later lines line up with its first.
    Aligned,
    /// A scalar through `toyaml` and `indent`.
    Yaml,
    /// A map through `toyaml` and `indent`: its entries join those around it.
    Entries,
    /// A list through `toyaml` and `indent`: its items join those around it.
    Items,
}
