//! The arguments that name rules and their values.

use std::path::PathBuf;

use serde_json::Value;

use super::Error;
use crate::{
    diagnostic::Diagnostic,
    load::{self, Bundle},
    rule::RuleSet,
};

#[derive(Clone, clap::Args)]
pub struct RuleArgs {
    /// Rule files or directories; each is one bundle
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,

    /// A file that overrides the bundles' values; later ones win
    #[arg(long, env = "KUBERULE_VALUES", value_name = "FILE")]
    pub values: Vec<PathBuf>,

    /// Overrides one value, after the files
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

impl RuleArgs {
    pub fn overrides(&self) -> Result<Value, Diagnostic> {
        load::overrides(&self.values, &self.set)
    }

    pub fn bundles(&self) -> Result<Vec<Bundle>, Diagnostic> {
        self.paths.iter().map(|path| load::bundle(path)).collect()
    }

    pub fn compile(&self) -> Result<RuleSet, Error> {
        Ok(RuleSet::compile(&self.bundles()?, &self.overrides()?)?)
    }

    /// What to watch for edits.
    pub fn files(&self) -> Vec<PathBuf> {
        self.paths.iter().chain(&self.values).cloned().collect()
    }
}
