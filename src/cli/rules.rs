//! The arguments that name rules and their values.

use std::path::PathBuf;

use serde_json::Value;

use super::Error;
use crate::{
    diagnostic::Diagnostic,
    load::{self, Bundle, Stray},
    memory::learn_kinds,
    rule::RuleSet,
    schema::Catalog,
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

pub struct Loaded {
    pub bundles: Vec<Bundle>,
    pub overrides: Value,
    pub rules: RuleSet,
    pub strays: Vec<Stray>,
}

impl RuleArgs {
    pub fn overrides(&self) -> Result<Value, Diagnostic> {
        load::overrides(&self.values, &self.set)
    }

    pub fn load(&self) -> Result<Loaded, Error> {
        let bundles: Vec<_> = self.paths.iter().map(|path| load::bundle(path)).collect::<Result<_, _>>()?;
        let overrides = self.overrides()?;
        let rules = RuleSet::compile(&bundles, &overrides)?;
        let strays = load::strays(&overrides, &self.values, bundles.iter().flat_map(Bundle::sources));
        Ok(Loaded { bundles, overrides, rules, strays })
    }

    pub fn compile(&self) -> Result<RuleSet, Error> {
        let Loaded { rules, strays, .. } = self.load()?;
        refuse_misspelt(strays).map(|()| rules)
    }

    /// What to watch for edits.
    pub fn files(&self) -> Vec<PathBuf> {
        self.paths.iter().chain(&self.values).cloned().collect()
    }
}

/// Only warns of the others.
pub fn refuse_misspelt(strays: Vec<Stray>) -> Result<(), Error> {
    let (misspelt, others): (Vec<_>, Vec<_>) = strays.into_iter().partition(|stray| stray.is_misspelt);
    others.iter().for_each(|stray| eprintln!("warning: {}", stray.error));
    if misspelt.is_empty() {
        Ok(())
    } else {
        Err(Error::Input(misspelt.into_iter().map(|stray| stray.error).collect()))
    }
}

/// The built-in kinds, and those of the CRDs and objects in `files`.
pub fn catalog(files: &[PathBuf], rules: &RuleSet) -> Result<Catalog, Diagnostic> {
    let mut catalog = Catalog::builtin();
    files.iter().try_for_each(|path| learn_kinds(&mut catalog, &load::objects(path)?, rules)).map(|()| catalog)
}
