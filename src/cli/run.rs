//! `kuberule run`

use std::{
    io::Write as _,
    net::SocketAddr,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use super::{Error, InstanceArg, print::Secrecy, rules::RuleArgs};
use crate::{
    engine::{DryRun, Rehearsal, Settings, Write},
    live::{self, Admitter, ConfigMapOptions, Controller, Loader, Metrics},
    process::{client::Connection, health::Health, lease::ElectionOptions, signals},
    reload, webhook, yaml,
};

#[derive(clap::Args)]
#[command(mut_arg("paths", |paths| paths.required(false).required_unless_present("configmaps")))]
pub struct Run {
    #[command(flatten)]
    rules: RuleArgs,

    #[command(flatten)]
    config_maps: ConfigMapOptions,

    /// Print each write to stdout, and make none
    #[arg(long, env = "KUBERULE_DRY_RUN")]
    dry_run: bool,

    /// Where to serve /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, env = "KUBERULE_METRICS_ADDR", value_name = "IP:PORT")]
    metrics_addr: Option<SocketAddr>,

    #[command(flatten)]
    secrecy: Secrecy,

    #[command(flatten)]
    instance: InstanceArg,

    #[command(flatten)]
    controller: live::Options,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    election: ElectionOptions,

    #[command(flatten)]
    webhook: webhook::Options,
}

impl Run {
    pub async fn run(self) -> Result<ExitCode, Error> {
        let stop = signals::termination()?;
        tokio::pin!(stop);
        self.election.check().map_err(Error::other)?;
        let changes = reload::watch(&self.rules.files()).map_err(Error::other)?;
        let loader = Loader::new(self.rules.paths.clone(), || self.rules.overrides(), self.config_maps)?;
        let health = Health::serve(self.metrics_addr).await.map_err(Error::other)?;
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
        // A dry run that took the Lease would stop the engine that it rehearses for.
        let mut options = self.election;
        options.leader_elect &= !self.dry_run;
        let election = options.start(&clients, self.instance.instance.name());
        let controller = Controller::new(&clients, election.leadership(), settings, self.controller.clone());
        let rules = self.rules.clone();
        let check = self.config_maps.check(self.instance.instance.clone(), move || rules.overrides());
        let admitter = Admitter::new(&controller, &clients, self.webhook.clone(), check);

        // Every replica reloads at the same moment, so a reload must not take one out of service.
        let is_ready = Arc::new(AtomicBool::new(false));
        let ready = is_ready.clone();
        health.report(move || ready.load(Ordering::Relaxed), Metrics(controller.clone()));
        let get_ready = async {
            controller.until_started().await;
            admitter.until_ready().await;
            is_ready.store(true, Ordering::Relaxed);
        };
        let work = async {
            controller.run(stop).await;
            live::state::store_last_status(&controller).await;
        };
        let outcome = tokio::select! {
            outcome = admitter.run(work) => outcome,
            _ = futures::future::join(loader.run(&controller, changes), get_ready) => Ok(()),
        };
        election.resign().await;
        outcome.map(|()| ExitCode::SUCCESS).map_err(Error::other)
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
