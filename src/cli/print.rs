//! Prints objects and their differences, without secret values.

use std::io::{self, Write};

use rayon::prelude::*;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use crate::{
    object::{HIDDEN, ObjectId, Secrets},
    yaml,
};

const BATCH: usize = 1024;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Yaml,
    /// One `v1` List
    Json,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Secrecy {
    /// Print the values of Secrets, in place of <hidden>
    #[arg(long)]
    pub show_secrets: bool,
}

impl Secrecy {
    pub fn apply(self, mut object: Value, secrets: &Secrets) -> Value {
        if !self.show_secrets {
            secrets.hide_in(&mut object);
        }
        object
    }
}

/// Prints the objects that `items` stand for. They are made and spelled out on all cores, a batch at a time.
pub fn objects<T: Sync>(
    out: &mut impl Write,
    items: &[T],
    object: impl Fn(&T) -> Option<Value> + Sync,
    format: Format,
) -> io::Result<()> {
    let (start, first, between, end) = match format {
        Format::Yaml => ("", "", "---\n", ["", ""]),
        Format::Json => (
            "{\n  \"apiVersion\": \"v1\",\n  \"items\": [",
            "\n    ",
            ",\n    ",
            ["],\n  \"kind\": \"List\"\n}\n", "\n  ],\n  \"kind\": \"List\"\n}\n"],
        ),
    };
    let spell = |object: Value| match format {
        Format::Yaml => yaml::write(&object),
        Format::Json => format!("{object:#}").replace('\n', "\n    "),
    };
    out.write_all(start.as_bytes())?;
    let mut has_any = false;
    for batch in items.chunks(BATCH) {
        for text in batch.par_iter().with_min_len(16).filter_map(&object).map(spell).collect::<Vec<_>>() {
            write!(out, "{}{text}", if std::mem::replace(&mut has_any, true) { between } else { first })?;
        }
    }
    out.write_all(end[usize::from(has_any)].as_bytes())
}

/// Prints unified diffs.
pub struct Differ<'a> {
    pub secrecy: Secrecy,
    pub secrets: &'a Secrets,
    pub colour: bool,
}

impl Differ<'_> {
    /// With no `before` the object is new, and with no `after` it is deleted.
    pub fn print(
        &self,
        out: &mut impl Write,
        id: &ObjectId,
        before: Option<&Value>,
        after: Option<&Value>,
    ) -> io::Result<()> {
        let shown = |object: Option<&Value>| object.map(|object| self.secrecy.apply(object.clone(), self.secrets));
        let (old, mut new) = (shown(before), shown(after));
        if let (Some(((before, after), old)), Some(new)) = (before.zip(after).zip(old.as_ref()), &mut new) {
            mark_hidden_changes((before, after), old, new);
        }
        let [old_text, new_text] = [&old, &new].map(|object| object.as_ref().map(yaml::write).unwrap_or_default());
        let paint =
            |code: &str, text: &str| if self.colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() };
        let label = |object: &Option<Value>| if object.is_some() { id.to_string() } else { "/dev/null".into() };
        writeln!(
            out,
            "{}\n{}",
            paint("1", &format!("--- {}", label(&old))),
            paint("1", &format!("+++ {}", label(&new)))
        )?;
        for hunk in TextDiff::from_lines(&old_text, &new_text).unified_diff().iter_hunks() {
            writeln!(out, "{}", paint("36", &hunk.header().to_string()))?;
            for change in hunk.iter_changes() {
                let line = format!("{}{}", change.tag(), change.value().trim_end_matches('\n'));
                match change.tag() {
                    ChangeTag::Delete => writeln!(out, "{}", paint("31", &line)),
                    ChangeTag::Insert => writeln!(out, "{}", paint("32", &line)),
                    ChangeTag::Equal => writeln!(out, "{line}"),
                }?;
            }
        }
        Ok(())
    }
}

/// Where hiding has made two different values look the same, says that they differ.
fn mark_hidden_changes((before, after): (&Value, &Value), old: &Value, new: &mut Value) {
    match new {
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, new)| mark_hidden_changes((&before[key], &after[key]), &old[key], new))
        }
        Value::Array(items) => items
            .iter_mut()
            .enumerate()
            .for_each(|(at, new)| mark_hidden_changes((&before[at], &after[at]), &old[at], new)),
        Value::String(text) if before != after && old == text.as_str() => {
            *text = text.replace(HIDDEN, "<hidden, changed>")
        }
        _ => {}
    }
}
