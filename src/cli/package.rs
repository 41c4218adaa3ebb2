//! `kuberule rbac` and `kuberule pack`

use std::{collections::BTreeSet, io, path::PathBuf, process::ExitCode};

use serde_json::Value;

use super::{
    Error,
    print::{self, Format},
    rules::{Loaded, RuleArgs, catalog, refuse_misspelt},
};
use crate::{
    diagnostic::Diagnostic,
    object::ObjectId,
    package::{Installation, pack, rbac},
    rule::RuleSet,
};

#[derive(clap::Args)]
pub struct Package {
    #[command(flatten)]
    rules: RuleArgs,

    /// The CRDs of custom resources that the rules name: a file, a directory, or - for stdin
    #[arg(long = "filename", short = 'f', value_name = "FILE")]
    crds: Vec<PathBuf>,

    /// How to print the objects
    #[arg(long, short, default_value = "yaml", value_name = "FORMAT")]
    output: Format,

    #[command(flatten)]
    engine: Installation,
}

impl Package {
    pub fn rbac(self) -> Result<ExitCode, Error> {
        self.print(self.rights(&self.rules.compile()?)?)
    }

    /// The rights come first, so that they are in place when the rules arrive.
    pub fn pack(self) -> Result<ExitCode, Error> {
        let Loaded { bundles, overrides, rules, strays } = self.rules.load()?;
        refuse_misspelt(strays)?;
        let mut objects = self.rights(&rules)?;
        for bundle in &bundles {
            objects.push(pack::config_map(bundle, &overrides, &self.engine)?);
        }
        self.print(objects)
    }

    fn rights(&self, rules: &RuleSet) -> Result<Vec<Value>, Error> {
        let (catalog, mut objects) = (catalog(&self.crds, rules)?, Vec::new());
        for bundle in rules.bundles() {
            let rights = rbac::derive(bundle, &catalog, &self.engine);
            if !rights.unknown.is_empty() {
                return Err(rights.unknown.into());
            }
            rights.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
            objects.extend(rights.objects);
        }
        Ok(objects)
    }

    fn print(&self, objects: Vec<Value>) -> Result<ExitCode, Error> {
        let mut seen = BTreeSet::new();
        if let Some(twice) = objects.iter().map(ObjectId::of).find(|id| !seen.insert(id.clone())) {
            return Err(Diagnostic::general(format!("two bundles would share the {twice}")).help("rename one").into());
        }
        print::objects(&mut io::stdout().lock(), &objects, |object| Some(object.clone()), self.output)?;
        Ok(ExitCode::SUCCESS)
    }
}
