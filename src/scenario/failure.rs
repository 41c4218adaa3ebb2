//! Why a scenario did not pass.

use serde_json::Value;
use similar::TextDiff;

use crate::{
    diagnostic::{Diagnostic, Site},
    engine::ApiError,
    yaml,
};

#[derive(Debug)]
pub struct Failure {
    pub errors: Vec<Diagnostic>,
    /// A unified diff from what was expected to what was found, or nothing.
    pub diff: String,
    pub notes: Vec<String>,
}

impl From<Vec<Diagnostic>> for Failure {
    fn from(errors: Vec<Diagnostic>) -> Self {
        Self { errors, diff: String::new(), notes: Vec::new() }
    }
}

impl From<Diagnostic> for Failure {
    fn from(error: Diagnostic) -> Self {
        vec![error].into()
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Diagnostic::general(error.message).into()
    }
}

impl Failure {
    pub(super) fn mismatch(error: Diagnostic, expected: &Value, found: &Value) -> Self {
        let [expected, found] = [expected, found].map(yaml::write);
        let diff = TextDiff::from_lines(&expected, &found);
        Self { diff: diff.unified_diff().context_radius(8).header("expected", "found").to_string(), ..error.into() }
    }

    pub(super) fn noting(mut self, notes: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(notes);
        self
    }

    /// Places the errors that have no place of their own.
    pub(super) fn at(mut self, site: &Site) -> Self {
        for error in self.errors.iter_mut().filter(|error| error.site().is_none()) {
            let placed = site.error(error.message());
            *error = error.help_text().into_iter().fold(placed, Diagnostic::help);
        }
        self
    }

    pub fn render(&self, colour: bool) -> String {
        let paint = |line: &str| match line.chars().next() {
            Some('-') if colour => format!("\x1b[31m{line}\x1b[0m"),
            Some('+') if colour => format!("\x1b[32m{line}\x1b[0m"),
            _ => line.to_owned(),
        };
        let errors = self.errors.iter().map(|error| error.render(colour));
        let notes = self.notes.iter().map(|note| format!("note: {note}"));
        errors.chain(self.diff.lines().map(paint)).chain(notes).collect::<Vec<_>>().join("\n")
    }
}
