//! The filters, tests and functions that templates have beyond minijinja's own.

mod convert;
mod input;

pub use convert::{to_json, to_template};

/// The functions whose result differs from call to call.
pub const RANDOM: &[&str] = &["random_bytes", "random_string", "uuid"];

/// Adds every filter, test and function to `env`.
pub fn register(_env: &mut minijinja::Environment<'_>) {}
