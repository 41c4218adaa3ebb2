//! The command line. Data goes to stdout, and logs and errors to stderr.

mod check;
mod confirm;
mod diff;
mod editor;
mod error;
mod explain;
mod graph;
mod init;
mod package;
mod print;
mod release;
mod render;
mod rules;
mod run;
mod status;
mod test;
mod trial;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
pub use error::Error;

use crate::{
    diagnostic::Diagnostic,
    live::{api, state},
    object::Instance,
    package::shipped::Shipped,
    process::{client::Clients, logging::LogOptions},
    work::STACK_BYTES,
};

/// Keeps a Kubernetes cluster true to rules written in YAML
#[derive(Parser)]
#[command(name = "kuberule", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    log: LogOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller, reloading the rules as they change
    Run(Box<run::Run>),
    /// Run the rules over objects in files, without a cluster, and print what they create or change
    Render(render::Render),
    /// Report every error that can be known without objects
    Check(check::Check),
    /// Show what the rules would change in a cluster. Exits 0 for nothing, 1 for changes and 2 for errors
    Diff(diff::Diff),
    /// For one object: which rules match, why the others do not, what each reads and which fields each holds
    Explain(explain::Explain),
    /// Print the kinds, the rules and what flows between them, as Mermaid
    Graph(graph::Graph),
    /// Run the scenarios in *.test.yaml files, in memory or against a cluster
    Test(test::Test),
    /// Let a rule take back the objects that it is holding back
    Confirm(confirm::Confirm),
    /// Show how the rules of a running engine are doing
    Status(status::Status),
    /// Print the least RBAC that the rules need
    Rbac(package::Package),
    /// Print bundles as ConfigMaps, with the RBAC that they need
    Pack(package::Package),
    /// Write a starter bundle with a scenario, or any shipped bundle
    Init(init::Init),
    /// Remove the finalizers of an instance that has been uninstalled
    Release(release::Release),
    /// Print a JSON Schema of rule files or test files, for editors
    Schema(editor::Schema),
    /// Print a shell's completion script
    Completions(editor::Completions),
}

#[derive(Clone, clap::Args)]
struct InstanceArg {
    /// The name of this installation; two instances never touch each other's objects
    #[arg(long, env = "KUBERULE_INSTANCE", default_value_t, value_name = "NAME")]
    instance: Instance,
}

impl InstanceArg {
    /// The ConfigMap in which the instance keeps its state.
    async fn state(&self, clients: &Clients) -> Result<serde_json::Value, Error> {
        let name = state::name(clients.namespace(), &self.instance);
        let missing = Diagnostic::general(format!("there is no ConfigMap {name}"));
        let stored = api::get(&clients.own(), &state::kind(), &name).await?;
        Ok(stored.ok_or_else(|| missing.help("give the engine's --namespace and --instance"))?)
    }
}

/// One thread does all but the controller's longest evaluations, which spares it the cost of handing work over.
fn block_on<T>(task: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::runtime::Builder::new_current_thread().thread_stack_size(STACK_BYTES).enable_all().build()?.block_on(task)
}

impl Cli {
    fn run(self, shipped: &Shipped) -> Result<ExitCode, Error> {
        // A scenario says itself what went wrong, and the engine's log would bury that.
        let is_quiet = matches!(self.command, Command::Test(_)) && self.log.log_level < tracing::Level::DEBUG;
        let _log = (!is_quiet).then(|| self.log.init()).transpose().map_err(Error::other)?;
        match self.command {
            Command::Run(run) => block_on(run.run()),
            Command::Render(render) => render.run(),
            Command::Check(check) => check.run(),
            Command::Test(test) => test.run(),
            Command::Diff(diff) => block_on(diff.run()),
            Command::Explain(explain) => explain.run(),
            Command::Graph(graph) => graph.run(),
            Command::Schema(schema) => schema.run(),
            Command::Completions(completions) => completions.run(),
            Command::Confirm(confirm) => block_on(confirm.run()),
            Command::Status(status) => block_on(status.run()),
            Command::Rbac(package) => package.rbac(),
            Command::Pack(package) => package.pack(),
            Command::Init(init) => init.run(shipped),
            Command::Release(release) => block_on(release.run()),
        }
    }
}

pub fn main(arguments: impl IntoIterator<Item = std::ffi::OsString>, shipped: &'static Shipped) -> ExitCode {
    let cli = Cli::parse_from(arguments);
    let thread = std::thread::Builder::new().name("kuberule".into()).stack_size(STACK_BYTES).spawn(|| cli.run(shipped));
    match thread.map(std::thread::JoinHandle::join) {
        Ok(Ok(result)) => result.unwrap_or_else(Error::report),
        Ok(Err(panic)) => std::panic::resume_unwind(panic),
        Err(error) => Error::from(error).report(),
    }
}
