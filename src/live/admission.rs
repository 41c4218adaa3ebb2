//! `admit` rules against a real cluster: answers the webhook from the engine's cache, and says which hooks it needs.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::RwLock;
use serde_json::Value;
use tokio::sync::watch;

use super::admission_world::Live;
use super::{Accounts, Controller};
use crate::admission::{Admission, Outcome, Request, Route, Verdict};
use crate::diagnostic::Diagnostic;
use crate::object::{KindRef, ObjectId};
use crate::package::RULES_LABEL;
use crate::process::client::Clients;
use crate::rule::Operation;
use crate::webhook::{self, Handler, Hook, Webhook};

/// Says what is wrong with a ConfigMap of rules.
pub type RulesCheck = Box<dyn Fn(&Value) -> Result<(), Vec<Diagnostic>> + Send + Sync>;

pub struct Admitter {
    controller: Controller,
    clients: Clients,
    /// Unlike the controller's, these may write while another replica leads.
    accounts: Arc<Accounts>,
    options: webhook::Options,
    rules_check: Option<RulesCheck>,
    admission: RwLock<Arc<Admission>>,
    ready: watch::Sender<bool>,
}

impl Admitter {
    /// With `rules_check`, a broken ConfigMap of rules is refused when it is written.
    pub fn new(
        controller: &Controller,
        clients: &Clients,
        options: webhook::Options,
        rules_check: Option<RulesCheck>,
    ) -> Arc<Self> {
        Arc::new(Self {
            controller: controller.clone(),
            clients: clients.clone(),
            accounts: Accounts::new(clients.clone()).into(),
            rules_check: rules_check.filter(|_| options.address(clients.namespace()).is_some()),
            options,
            admission: RwLock::default(),
            ready: watch::Sender::new(false),
        })
    }

    /// Waits until requests can be sent here.
    pub async fn until_ready(&self) {
        let _ = self.ready.subscribe().wait_for(|is_ready| *is_ready).await;
    }

    /// Serves until `stop`, which should follow the controller's last write, as that may need admitting.
    pub async fn run(self: &Arc<Self>, stop: impl Future<Output = ()>) -> Result<(), webhook::Error> {
        if self.controller.engine.settings().dry_run.is_some() {
            self.ready.send_replace(true);
            stop.await;
            return Ok(());
        }
        let mut leadership = self.controller.remote.leadership.clone();
        let (hooks, leading) = (watch::Sender::new(None), watch::Sender::new(leadership.may_write()));
        let webhook = Webhook {
            options: self.options.clone(),
            client: self.clients.unthrottled(),
            namespace: self.clients.namespace().into(),
            instance: self.controller.engine.settings().instance.to_string(),
            hooks: hooks.subscribe(),
            leading: leading.subscribe(),
            ready: self.ready.clone(),
            handler: self.clone(),
        };
        let follow_leadership = async {
            loop {
                leading.send_replace(leadership.changed().await);
            }
        };
        tokio::select! {
            outcome = webhook.run(stop) => outcome,
            outcome = follow_leadership => outcome,
            never = self.follow_rules(&hooks) => match never {},
        }
    }

    async fn follow_rules(&self, hooks: &watch::Sender<Option<Vec<Hook>>>) -> Infallible {
        let Controller { engine, signals, .. } = &self.controller;
        // A kind can drop out of discovery for a moment, and its rules must not lapse meanwhile.
        let mut known = HashMap::new();
        self.controller.until(|engine| self.controller.has_all_rules(engine)).await;
        loop {
            let catalog = engine.catalog().unwrap_or_default();
            let resolve = |name: &KindRef| {
                known.extend(name.resolve(&catalog).map(|kind| (name.clone(), kind)));
                known.get(name).cloned()
            };
            let admission = Admission::new(&engine.rules(), self.home(), resolve);
            let mut wanted = admission.gates().iter().flat_map(Hook::of).chain(self.rules_hook()).collect();
            *self.admission.write() = admission.into();
            if let Some(sandbox) = &self.controller.remote.sandbox {
                sandbox.canary.join(engine.rules(), &mut wanted, self.clients.namespace());
            }
            hooks.send_replace(Some(wanted));
            signals.rules_or_kinds_set.notified().await;
        }
    }

    /// The namespace to leave out. An engine outside the cluster has `default` only for want of a choice.
    fn home(&self) -> &str {
        let namespace = self.clients.namespace();
        if namespace == "default" && self.options.webhook_url.is_some() { "" } else { namespace }
    }

    /// It fails open, so that rules can be mended while the engine is down.
    fn rules_hook(&self) -> Option<Hook> {
        self.rules_check.as_ref().map(|_| Hook {
            operations: [Operation::Create, Operation::Update].into(),
            ..Hook::on_config_maps("check.rules", self.clients.namespace(), RULES_LABEL)
        })
    }

    /// An edit that leaves the content as it was passes, so that a broken ConfigMap can still be relabelled or deleted.
    fn faults_in_rules(&self, request: &Request) -> Vec<Diagnostic> {
        let Request { object, old, .. } = request;
        let holds_rules = |object: &Value| {
            (&object["apiVersion"], &object["kind"]) == (&"v1".into(), &"ConfigMap".into())
                && object["metadata"]["namespace"] == self.clients.namespace()
                && object["metadata"]["labels"].get(RULES_LABEL).is_some()
        };
        let is_unchanged =
            |old: &Value| holds_rules(old) && ["data", "binaryData"].iter().all(|key| old[key] == object[key]);
        let check =
            self.rules_check.as_ref().filter(|_| holds_rules(object) && !old.as_ref().is_some_and(is_unchanged));
        check.and_then(|check| tokio::task::block_in_place(|| check(object)).err()).unwrap_or_default()
    }
}

impl Handler for Admitter {
    fn review(&self, route: Route, mut request: Request) -> Verdict {
        let sandbox = self.controller.remote.sandbox.as_ref();
        if sandbox.is_some_and(|sandbox| !sandbox.admits(&route, &mut request)) {
            return Verdict::default();
        }
        let (admission, started) = (self.admission.read().clone(), std::time::Instant::now());
        let mut verdict = admission.review(&route, &mut request, &Live::new(&self.controller, &self.accounts));
        for (rule, outcome) in &verdict.ran {
            match outcome {
                Outcome::Allowed => {}
                Outcome::Denied => {
                    tracing::info!(rule = &**rule, object = %ObjectId::of(&request.object), "denied a request")
                }
                Outcome::Failed(error) => {
                    tracing::warn!(rule = &**rule, object = %ObjectId::of(&request.object), "{error}")
                }
            }
        }
        self.controller.engine.count_admission(&verdict.ran, started.elapsed());
        sandbox.iter().for_each(|sandbox| sandbox.warnings.lock().extend(verdict.warnings.iter().cloned()));
        if route == Route::Validate {
            verdict.denials.extend(
                self.faults_in_rules(&request).iter().map(|fault| format!("\n{}", fault.render(false).trim_end())),
            );
        }
        verdict
    }
}
