//! The engine against a real cluster.

mod admission;
mod admission_world;
pub mod api;
mod bundles;
mod canary;
pub mod config_maps;
mod events;
mod kinds;
mod loader;
mod loads;
mod metrics;
pub mod release;
mod remote;
mod sandbox;
mod sources;
pub mod state;
pub mod watch;

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

pub use admission::{Admitter, RulesCheck};
pub use config_maps::ConfigMapOptions;
pub use loader::Loader;
pub use metrics::Metrics;
pub use remote::{Accounts, Remote};
pub use sandbox::Sandbox;
use tokio::{
    sync::{Notify, watch::Sender},
    task::JoinSet,
    time::Instant,
};

use crate::{
    discovery::Discovery,
    engine::{Engine, Settings},
    process::{client::Clients, leadership::Leadership, positive_duration},
    rule::RuleSet,
};

/// The state keeper hears of progress at most this often, unless the engine waits for it.
const PROGRESS_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "controller")]
pub struct Options {
    /// How many objects are evaluated and written at once
    #[arg(long, env = "KUBERULE_WORKERS", default_value = "32", value_name = "N")]
    pub workers: NonZeroUsize,

    /// How many of those may belong to one rule, unless the rule sets `workers`
    #[arg(long, env = "KUBERULE_RULE_WORKERS", default_value = "16", value_name = "N")]
    pub rule_workers: NonZeroUsize,

    /// Each watch is renewed this often, so one that hangs is noticed soon after
    #[arg(long, env = "KUBERULE_WATCH_TIMEOUT", default_value = "60s", value_name = "DURATION", value_parser = positive_duration)]
    pub watch_timeout: Duration,
}

#[derive(Default)]
struct Signals {
    /// The engine may have orders or passes.
    work: Notify,
    /// The inventory or the status may have changed.
    progress: Notify,
    kinds_changed: Notify,
    rules_or_kinds_set: Notify,
}

/// A handle on the running engine.
#[derive(Clone)]
pub struct Controller {
    pub engine: Engine,
    pub remote: Arc<Remote>,
    options: Options,
    discovery: Arc<tokio::sync::Mutex<Discovery>>,
    signals: Arc<Signals>,
    rules: Sender<Option<RuleSet>>,
    reloads: Sender<loads::Reloads>,
    /// Ticks whenever the engine has been given something or has done something.
    activity: Sender<()>,
}

async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time).await,
        None => std::future::pending().await,
    }
}

impl Controller {
    pub fn new(clients: &Clients, leadership: Leadership, settings: Settings, options: Options) -> Self {
        Self {
            engine: Engine::new(Settings { rule_workers: options.rule_workers.get(), ..settings }),
            remote: Remote::new(clients, leadership).into(),
            options,
            discovery: Arc::new(Discovery::new(clients.own()).into()),
            signals: Arc::default(),
            rules: Sender::new(None),
            reloads: Sender::default(),
            activity: Sender::new(()),
        }
    }

    /// For a scenario. What `discovery` has already fetched is not fetched again.
    pub fn confined(
        self,
        clients: &Clients,
        sandbox: Arc<Sandbox>,
        discovery: Arc<tokio::sync::Mutex<Discovery>>,
    ) -> Self {
        let remote = Remote { sandbox: Some(sandbox), ..Remote::new(clients, self.remote.leadership.clone()) };
        Self { remote: remote.into(), discovery, ..self }
    }

    /// Looks for new kinds now.
    pub fn rediscover(&self) {
        self.signals.kinds_changed.notify_one();
    }

    /// They take effect together, once the schemas of their kinds are known.
    pub fn set_rules(&self, rules: RuleSet) {
        self.rules.send_replace(Some(rules));
    }

    /// Makes the engine look at its clock, for one that does not follow real time.
    pub fn poke(&self) {
        self.signals.work.notify_one();
    }

    /// Waits until `is_reached` holds of the engine.
    pub async fn until(&self, mut is_reached: impl FnMut(&Engine) -> bool) {
        let mut activity = self.activity.subscribe();
        while !is_reached(&self.engine) && activity.changed().await.is_ok() {}
    }

    /// Waits until the rules of every source are in force, and each of their watches has synced or failed.
    pub async fn until_started(&self) {
        self.until(|engine| self.has_all_rules(engine) && engine.is_synced()).await;
    }

    pub fn has_all_rules(&self, engine: &Engine) -> bool {
        let is_whole = |rules: &RuleSet| !rules.incomplete || self.reloads.borrow().latest.is_some();
        self.rules.borrow().as_ref().is_some_and(|rules| is_whole(rules) && rules.is(&engine.rules()))
    }

    /// Runs until `stop`, and then until the passes under way have ended. A standby only keeps its cache warm.
    pub async fn run(&self, stop: impl Future<Output = ()>) {
        let (inventory, told) = tokio::sync::watch::channel(None);
        let mut rules = self.rules.subscribe();
        rules.mark_changed();
        let mut helpers = JoinSet::new();
        helpers.spawn(state::run(self.clone(), inventory));
        helpers.spawn(kinds::run(self.clone(), rules, told));

        let (mut sources, mut passes, mut leadership) =
            (sources::Sources::default(), JoinSet::new(), self.remote.leadership.clone());
        let mut progress_at = None;
        tokio::pin!(stop);
        loop {
            sources.obey(self, self.options.watch_timeout);
            let is_free = self.remote.sandbox.as_ref().is_none_or(|sandbox| sandbox.allows_pass());
            let has_room =
                |passes: &JoinSet<()>| is_free && leadership.may_write() && passes.len() < self.options.workers.get();
            while let Some(pass) = has_room(&passes).then(|| self.engine.next_pass()).flatten() {
                let remote = self.remote.clone();
                passes.spawn(async move { pass.run(&*remote).await });
            }
            if let Some(sandbox) = &self.remote.sandbox {
                *sandbox.is_out_of_work.lock() = is_free && passes.is_empty();
            }
            self.activity.send_replace(());
            if self.engine.awaits_inventory() {
                self.signals.progress.notify_one();
            }
            let deadline = self.engine.next_deadline().filter(|_| has_room(&passes));
            let wait =
                deadline.map(|time| time.duration_since(self.engine.settings().now()).try_into().unwrap_or_default());
            // Timers do not count the time that a machine sleeps, so the clock is read again now and then.
            let deadline = wait.map(|wait: Duration| Instant::now() + wait.min(Duration::from_secs(60)));
            tokio::select! {
                biased;
                () = &mut stop => break,
                () = sleep_until(progress_at) => {
                    progress_at = None;
                    self.signals.progress.notify_one();
                    continue;
                }
                Some(ended) = passes.join_next() => {
                    // A holder whose pass panicked would never run again. A restart loses nothing.
                    std::iter::once(ended).chain(std::iter::from_fn(|| passes.try_join_next())).for_each(resume_panic);
                }
                Some(ended) = helpers.join_next() => resume_panic(ended),
                () = self.signals.work.notified() => {}
                _ = leadership.changed() => {}
                () = sleep_until(deadline) => {}
            }
            progress_at.get_or_insert_with(|| Instant::now() + PROGRESS_PAUSE);
        }
        passes.join_all().await;
    }
}

fn resume_panic(ended: Result<(), tokio::task::JoinError>) {
    if let Some(panic) = ended.err().and_then(|error| error.try_into_panic().ok()) {
        std::panic::resume_unwind(panic);
    }
}
