//! `kuberule confirm`

use std::process::ExitCode;

use serde_json::json;

use super::{Error, InstanceArg};
use crate::{
    diagnostic::Diagnostic,
    engine::{Part, Verb},
    live::{api, state},
    process::client::Connection,
};

#[derive(clap::Args)]
pub struct Confirm {
    /// The rule that is holding back
    rule: String,

    #[command(flatten)]
    instance: InstanceArg,

    #[command(flatten)]
    connection: Connection,
}

impl Confirm {
    pub async fn run(self) -> Result<ExitCode, Error> {
        let (clients, rule) = (self.connection.connect().await?, &self.rule);
        let name = state::name(clients.namespace(), &self.instance.instance);
        let statuses = state::statuses(&self.instance.state(&clients).await?);
        let count = statuses.get(rule.as_str()).map_or(0, |status| status.held_back);
        if count == 0 {
            let holding = statuses.iter().filter(|(_, status)| status.held_back > 0).map(|(rule, _)| rule);
            return Err(Diagnostic::general(format!("no rule `{rule}` is holding anything back"))
                .suggest(rule, holding)
                .into());
        }
        let patch = json!({"metadata": {"annotations": {state::confirmation(rule): "yes"}}});
        api::send(&clients.own(), &state::kind(), &name, &Verb::Patch(Part::Object, patch), Default::default()).await?;
        eprintln!("{rule} may take back {count} objects");
        Ok(ExitCode::SUCCESS)
    }
}
