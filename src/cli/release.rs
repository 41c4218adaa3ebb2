//! `kuberule release`

use std::{
    io::{self, Write},
    process::ExitCode,
};

use super::{Error, InstanceArg};
use crate::{
    diagnostic::{Diagnostic, OneLine},
    discovery::Discovery,
    live::release,
    process::{client::Connection, lease, logging},
};

#[derive(clap::Args)]
pub struct Release {
    #[command(flatten)]
    instance: InstanceArg,

    #[command(flatten)]
    connection: Connection,
}

impl Release {
    pub async fn run(self) -> Result<ExitCode, Error> {
        let (clients, instance) = (self.connection.connect().await?, &self.instance.instance);
        if lease::is_renewed(&clients, instance.name()).await {
            let problem = format!("the instance {instance} is running, and would put its finalizers back");
            return Err(Diagnostic::general(problem).help("uninstall it first").into());
        }
        let catalog = Discovery::new(clients.own()).refresh(&[]).await.map_err(Error::other)?;
        // Every kind is listed, so the server warns of each deprecated one.
        let _quiet = logging::mute();
        let (mut count, mut errors) = (0, Vec::new());
        for kind in release::kinds(&catalog) {
            match release::finalizers(&clients.own(), kind, instance).await {
                Ok(names) => {
                    count += names.len();
                    names
                        .iter()
                        .try_for_each(|name| writeln!(io::stdout(), "{} {}", kind.kind, OneLine(&name.to_string())))?;
                }
                Err(error) => errors.push(Diagnostic::general(format!("cannot release {}: {error}", kind.plural))),
            }
        }
        eprintln!("objects released from the finalizers of the instance {instance}: {count}");
        if errors.is_empty() { Ok(ExitCode::SUCCESS) } else { Err(errors.into()) }
    }
}
