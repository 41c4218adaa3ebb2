//! Runs rules against a cluster until they have nothing more to do, and sends none of their writes.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{Change, Changes};
use crate::{
    diagnostic::Diagnostic,
    engine::{ApiError, Engine, Settings, is_immutable},
    live::{self, Controller, api, state},
    object::{Name, ObjectId},
    process::{client::Clients, leadership::Leadership, logging},
    rule::{Effect, RuleSet},
    units::duration,
};

const WORKERS: NonZeroUsize = NonZeroUsize::new(16).unwrap();

pub struct Trial {
    pub engine: Engine,
    pub changes: Changes,
    /// The rules that would ask for consent, and for how many objects. Their removals are among the changes.
    pub held_back: Vec<(Arc<str>, usize)>,
}

impl Trial {
    pub async fn run(
        clients: &Clients,
        rules: RuleSet,
        settings: Settings,
        limit: Duration,
    ) -> Result<Self, Diagnostic> {
        // The engine would wait for the right to read it.
        let name = state::name(clients.namespace(), &settings.instance);
        api::get(&clients.own(), &state::kind(), &name)
            .await
            .map_err(|error| Diagnostic::general(format!("cannot read the ConfigMap {name}: {error}")))?;

        let changes = Arc::new(Mutex::new(Changes::default()));
        let noted = changes.clone();
        let settings =
            Settings { dry_run: Some(Arc::new(move |write| noted.lock().note(write))), trim: false, ..settings };
        let options = live::Options { workers: WORKERS, rule_workers: WORKERS, watch_timeout: limit };
        let controller = Controller::new(clients, Leadership::always(), settings, options);
        controller.set_rules(rules);
        let _quiet = logging::mute();
        let mut held_back = Vec::new();
        let run = controller.run(settle(&controller, &mut held_back));
        tokio::time::timeout(limit, run).await.map_err(|_| {
            Diagnostic::general(format!("the rules have not come to rest within {}", duration::format(limit)))
                .help("raise --timeout, or see what they wait for with --log-level debug")
        })?;
        let changes = std::mem::take(&mut *changes.lock());
        Ok(Self { engine: controller.engine.clone(), changes, held_back })
    }

    /// The server's refusal of a dry run, unless the real thing would get past it.
    pub fn objection(&self, id: &ObjectId, change: &Change, refusal: &ApiError) -> Option<String> {
        let namespace =
            ObjectId { group: String::new(), kind: "Namespace".into(), name: Name::new("", id.name.namespace()) };
        let is_new = |id| self.changes.objects.get(id).is_some_and(|change| change.before.is_none());
        let recreates = || {
            let rules = self.engine.rules();
            let writers = rules.rules().filter(|rule| change.holders.iter().any(|holder| holder.rule == rule.name));
            writers.flat_map(|rule| rule.all_actions()).any(|action| {
                matches!(&action.effect, Effect::Apply(output) if output.recreate && output.kinds.iter().any(|(kind, _)| kind.kind == id.kind))
            })
        };
        let is_passed = (refusal.code == 404 && is_new(&namespace)) || (is_immutable(&refusal.message) && recreates());
        (!is_passed).then(|| {
            change.secrets.redact(&format!("the server would refuse {id}: {}", refusal.redacted(&change.secrets)))
        })
    }
}

async fn settle(controller: &Controller, held_back: &mut Vec<(Arc<str>, usize)>) {
    loop {
        controller.until(|engine| engine.is_idle() && !engine.awaits_feeds()).await;
        let (engine, known) = (&controller.engine, held_back.len());
        let confirmed = engine.rule_statuses().into_keys().map(|rule| (rule.clone(), engine.confirm(&rule)));
        held_back.extend(confirmed.filter(|(_, count)| *count > 0));
        if held_back.len() == known {
            return;
        }
        controller.poke();
    }
}
