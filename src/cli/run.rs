//! `kuberule run`

use std::{collections::HashMap, io::Write as _, process::ExitCode, sync::Arc};

use super::{Error, InstanceArg, print::Secrecy, rules::RuleArgs};
use crate::{
    engine::{DryRun, Rehearsal, Settings, Write},
    live::{self, Bundles, Controller},
    load,
    object::fingerprint,
    process::{client::Connection, leadership::Leadership, signals},
    reload::{self, Changes},
    rule, yaml,
};

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    rules: RuleArgs,

    /// Print each write to stdout, and make none
    #[arg(long, env = "KUBERULE_DRY_RUN")]
    dry_run: bool,

    #[command(flatten)]
    secrecy: Secrecy,

    #[command(flatten)]
    instance: InstanceArg,

    #[command(flatten)]
    controller: live::Options,

    #[command(flatten)]
    connection: Connection,
}

impl Run {
    pub async fn run(self) -> Result<ExitCode, Error> {
        let stop = signals::termination()?;
        tokio::pin!(stop);
        let mut files = Files {
            args: &self.rules,
            changes: reload::watch(&self.rules.files()).map_err(Error::other)?,
            digests: HashMap::new(),
        };
        let mut bundles = Bundles::default();
        files.offer_changed(&mut bundles);
        let (rules, refused) = bundles.settle();
        if !refused.is_empty() {
            return Err(refused.into_values().flatten().collect::<Vec<_>>().into());
        }
        let clients = tokio::select! {
            clients = self.connection.connect_patiently() => clients?,
            () = &mut stop => return Ok(ExitCode::SUCCESS),
        };
        let settings = Settings {
            instance: self.instance.instance.clone(),
            dry_run: self.dry_run.then(|| printer(self.secrecy)),
            // A dry run prints objects whole.
            trim: !self.dry_run,
            ..Settings::default()
        };
        let controller = Controller::new(&clients, Leadership::always(), settings, self.controller.clone());
        tracing::info!("loaded {} rules", rules.rules().count());
        controller.set_rules(rules);
        let reload = async {
            loop {
                files.changes.next().await;
                if files.offer_changed(&mut bundles) {
                    let (rules, refused) = bundles.settle();
                    for (source, error) in
                        refused.iter().flat_map(|(source, errors)| errors.iter().map(move |error| (source, error)))
                    {
                        tracing::error!("{error}; the last good version of {source} keeps running");
                    }
                    tracing::info!("reloaded: {} rules", rules.rules().count());
                    controller.set_rules(rules);
                }
            }
        };
        tokio::select! {
            () = controller.run(stop) => Ok(ExitCode::SUCCESS),
            () = reload => Ok(ExitCode::SUCCESS),
        }
    }
}

/// The bundles on disk.
struct Files<'a> {
    args: &'a RuleArgs,
    changes: Changes,
    digests: HashMap<String, String>,
}

impl Files<'_> {
    /// Returns whether any has changed.
    fn offer_changed(&mut self, bundles: &mut Bundles) -> bool {
        let (overrides, mut is_changed) = (self.args.overrides(), false);
        for path in &self.args.paths {
            let source = path.display().to_string();
            let read = load::bundle(path).and_then(|bundle| Ok((bundle, overrides.clone()?)));
            let digest = read
                .as_ref()
                .map_or_else(ToString::to_string, |(bundle, values)| fingerprint(&(&bundle.digest, values)));
            if self.digests.insert(source.clone(), digest.clone()) != Some(digest) {
                bundles.offer(
                    &source,
                    read.map_err(|error| vec![error]).and_then(|(bundle, values)| rule::compile(&bundle, &values)),
                );
                is_changed = true;
            }
        }
        is_changed
    }
}

/// Prints each write as a YAML document: a comment that says what and why, and the object as it would be.
fn printer(secrecy: Secrecy) -> DryRun {
    Arc::new(move |Rehearsal { holder, secrets, write }| {
        let body = match &write {
            Write::Object { after, .. } => after.map(|object| secrecy.apply(object.clone(), secrets)),
            Write::Call(call) => Some(secrecy.apply(call.describe(secrecy.show_secrets), secrets)),
        };
        let heading = secrets.redact(&format!("{write} ({holder})")).replace(char::is_control, " ");
        let document = format!("---\n# {heading}\n{}", body.as_ref().map(yaml::write).unwrap_or_default());
        if let Err(error) = std::io::stdout().write_all(document.as_bytes()) {
            tracing::warn!("cannot print: {error}");
        }
    })
}
