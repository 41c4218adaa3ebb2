//! `kuberule check`

use std::process::ExitCode;

use super::{Error, rules::RuleArgs};

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    rules: RuleArgs,
}

impl Check {
    pub fn run(self) -> Result<ExitCode, Error> {
        let count = self.rules.compile()?.rules().count();
        eprintln!("{count} rule{}, no errors", if count == 1 { "" } else { "s" });
        Ok(ExitCode::SUCCESS)
    }
}
