//! What a rule in `mode: audit` reports.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::Writer;
use crate::{
    engine::{Write, after},
    eval::{Effect, Plan},
    merge::{Fields, Layered, Style, Want, merge_patch},
    schema::Schema,
};

/// An audit marks nothing, so no watch tells it when someone else makes or changes one of its outputs.
const RECHECK: Duration = Duration::from_secs(300);

pub fn some_of(items: &[String]) -> String {
    const SHOWN: usize = 5;
    let more = items.len().checked_sub(SHOWN).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    items[..items.len().min(SHOWN)].join(", ") + &more.unwrap_or_default()
}

impl Writer<'_> {
    /// A write that would only add the engine's own marks is no drift.
    pub(super) fn audit(&self, write: &Write) {
        let text = match write {
            Write::Object { before: Some(before), after: Some(after), .. } => {
                let unmarked = |object: &Value| Layered::open(object.clone(), self.instance).unwrap_or_default().object;
                let Some(patch) = merge_patch(&unmarked(before), &unmarked(after)) else { return };
                let fields = Fields::of(&Want::new(&patch, None, &Schema::any(), Style::Own));
                format!("{write} ({})", some_of(&fields.paths(&patch)))
            }
            _ => write.to_string(),
        };
        let mut notes = self.notes.lock();
        let text = notes.secrets.redact(&text);
        notes.audited.push(text);
    }

    pub(super) fn next_audit(&self, plan: &Plan) -> Option<Timestamp> {
        let has_outputs =
            || plan.steps.iter().any(|step| matches!(step.effect, Effect::Apply { .. } | Effect::Create(_)));
        (self.is_audit() && has_outputs()).then(|| after(self.pass.now, RECHECK))
    }
}
