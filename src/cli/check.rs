//! `kuberule check`

use std::{path::PathBuf, process::ExitCode};

use super::{
    Error,
    rules::{Loaded, RuleArgs, catalog},
};
use crate::{
    diagnostic::Diagnostic,
    rule::{Finding, lint},
};

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    rules: RuleArgs,

    /// CRDs, whose kinds are then checked too: a file, a directory, or - for stdin
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,

    /// Only warn of kinds, fields and values that are unknown here, as when the cluster is newer than this program
    #[arg(long)]
    lenient: bool,
}

impl Check {
    pub fn run(self) -> Result<ExitCode, Error> {
        let Loaded { rules, strays, .. } = self.rules.load()?;
        let catalog = catalog(&self.filename, &rules)?;
        let mut findings: Vec<_> =
            strays.into_iter().map(|stray| Finding { error: stray.error, is_certain: false }).collect();
        for (path, bundle) in self.rules.paths.iter().zip(rules.bundles()) {
            if !bundle.declares_rules {
                let error = Diagnostic::general(format!("{} holds no rules", path.display()));
                let error = error.help("rules are read from *.yaml and *.yml files, except *.test.yaml");
                findings.push(Finding { error, is_certain: true });
            }
            findings.extend(lint(bundle, &catalog));
        }
        let mut errors = Vec::new();
        for finding in findings {
            if self.lenient && !finding.is_certain {
                eprintln!("warning: {}", finding.error);
            } else {
                errors.push(finding.error);
            }
        }
        if !errors.is_empty() {
            return Err(errors.into());
        }
        let count = rules.rules().count();
        eprintln!("{count} rule{}, no errors", if count == 1 { "" } else { "s" });
        Ok(ExitCode::SUCCESS)
    }
}
