//! The ConfigMap in which an instance keeps its inventory and its status, and takes confirmations.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};

use super::{
    Controller,
    api::{self, Manner},
    events,
    loads::Loads,
    watch::Source,
};
use crate::{
    engine::{ApiError, Inventory, Part, RuleStatus, Verb},
    merge::merge_patch,
    object::{DOMAIN, Instance, Name, Query, text},
    schema::Kind,
};

const FORMAT: &str = "1";
/// The status is stored at most this often, and while the engine stays busy, this much less often.
const STATUS_PAUSE: Duration = Duration::from_secs(1);
const BUSY_STATUS_PAUSE: Duration = Duration::from_secs(5);
/// How long an engine that is stopping tries to store its status.
const LAST_STATUS_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);

pub fn kind() -> Kind {
    api::core_kind("ConfigMap", "configmaps")
}

pub fn name(namespace: &str, instance: &Instance) -> Name {
    Name::new(namespace, &format!("kuberule-state-{instance}"))
}

/// The annotation that lets a rule take back what it holds back.
pub fn confirmation(rule: &str) -> String {
    format!("confirm.{DOMAIN}/{rule}")
}

pub fn statuses(state: &Value) -> BTreeMap<Arc<str>, RuleStatus> {
    serde_json::from_str(text(state, "/data/status")).unwrap_or_default()
}

pub fn loads(state: &Value) -> Loads {
    serde_json::from_str(text(state, "/data/bundles")).unwrap_or_default()
}

#[derive(Debug, thiserror::Error)]
enum StateError {
    #[error("it has format {0}, and this release of kuberule reads format {FORMAT}")]
    Format(String),
    #[error("its inventory cannot be read: {0}")]
    Inventory(#[from] serde_json::Error),
    #[error(transparent)]
    Api(#[from] ApiError),
}

fn inventory(state: &Value) -> Result<Inventory, StateError> {
    match (text(state, "/data/format"), text(state, "/data/inventory")) {
        ("" | FORMAT, "") => Ok(Inventory::new()),
        ("" | FORMAT, stored) => Ok(serde_json::from_str(stored)?),
        (format, _) => Err(StateError::Format(format.into())),
    }
}

struct Keeper {
    controller: Controller,
    name: Name,
    /// As last seen or written; null if it does not exist.
    object: Value,
    /// What the engine has been told is stored.
    told: watch::Sender<Option<Inventory>>,
    status_written: Instant,
    status_revision: Option<u64>,
}

fn source(controller: &Controller) -> (Name, Source) {
    let name = name(controller.remote.accounts.namespace(), &controller.engine.settings().instance);
    let (client, scope) = (controller.remote.accounts.own(), Query::default().narrowed_to(&name));
    (
        name,
        Source { client, kind: kind().into(), scope, metadata_only: false, timeout: controller.options.watch_timeout },
    )
}

/// Null if it does not exist. It waits out errors, which [`run`] meets and reports too.
pub(super) async fn read(controller: &Controller) -> Value {
    loop {
        match source(controller).1.snapshot().await {
            Ok(mut found) => return found.pop().unwrap_or_default(),
            Err(_) => tokio::time::sleep(RETRY).await,
        }
    }
}

pub async fn run(controller: Controller, told: watch::Sender<Option<Inventory>>) {
    let (name, source) = source(&controller);
    let (copy, seen) = watch::channel(None);
    let keeper =
        Keeper { controller, name, object: Value::Null, told, status_written: Instant::now(), status_revision: None };
    tokio::join!(source.mirror(copy), keeper.keep(seen));
}

/// For an engine that has stopped, whose last change came too soon after the one before to be stored.
pub async fn store_last_status(controller: &Controller) {
    let Controller { engine, remote, .. } = controller;
    // With work left to do, the status is only a part of the picture.
    if !engine.is_idle() || engine.settings().dry_run.is_some() || !remote.leadership.may_write() {
        return;
    }
    let store = async {
        let ((name, source), status) = (source(controller), serde_json::to_string(&engine.rule_statuses())?);
        let stored = source.snapshot().await?.pop().unwrap_or_default();
        if text(&stored, "/data/format") == FORMAT && text(&stored, "/data/status") != status {
            let version = &stored["metadata"]["resourceVersion"];
            let patch = json!({"metadata": {"resourceVersion": version}, "data": {"status": status}});
            let reply =
                api::send(&source.client, &kind(), &name, &Verb::Patch(Part::Object, patch), Manner::default()).await?;
            events::announce(controller, &stored, &serde_json::from_slice(&reply)?).await;
        }
        Ok::<_, StateError>(())
    };
    if let Ok(Err(error)) = tokio::time::timeout(LAST_STATUS_TIMEOUT, store).await {
        tracing::warn!("cannot store the last status: {error}");
    }
}

impl Keeper {
    async fn keep(mut self, mut seen: watch::Receiver<Option<BTreeMap<Name, Value>>>) {
        let (signals, mut last_error) = (self.controller.signals.clone(), String::new());
        let mut is_fresh = seen.changed().await.is_ok();
        loop {
            if is_fresh {
                let object = seen
                    .borrow_and_update()
                    .as_ref()
                    .and_then(|copy| copy.get(&self.name).cloned())
                    .unwrap_or_default();
                let version = |object| crate::object::Version(text(object, "/metadata/resourceVersion").into());
                if object.is_null() || version(&object) > version(&self.object) {
                    (self.object, self.status_revision) = (object, None);
                }
            }
            let again_at = match self.step().await {
                Ok(again_at) => again_at,
                Err(StateError::Api(ApiError { code: 409, .. })) => Some(Instant::now() + RETRY),
                Err(error) => {
                    if std::mem::replace(&mut last_error, error.to_string()) != last_error {
                        tracing::error!(
                            "cannot keep the ConfigMap {}, so rules that write new kinds wait: {error}",
                            self.name
                        );
                    }
                    tokio::time::sleep(RETRY).await;
                    Some(Instant::now())
                }
            };
            is_fresh = tokio::select! {
                Ok(()) = seen.changed() => true,
                () = signals.progress.notified() => false,
                () = super::sleep_until(again_at) => false,
            };
        }
    }

    /// Returns when to look again even if nothing happens.
    async fn step(&mut self) -> Result<Option<Instant>, StateError> {
        let Controller { engine, remote, .. } = &self.controller;
        // What someone has deleted from the ConfigMap is still true.
        let known: Inventory =
            inventory(&self.object)?.into_iter().chain(self.told.borrow().clone().unwrap_or_default()).collect();
        let is_told = !self.tell(known.clone());
        let wanted = engine
            .inventory_to_store()
            .filter(|_| is_told && engine.inventory().as_ref() == Some(&known))
            .unwrap_or(known);
        if engine.settings().dry_run.is_some() {
            self.tell(wanted);
            return Ok(None);
        }
        if !remote.leadership.may_write() {
            return Ok(None);
        }

        let mut state = self.object.clone();
        let (is_idle, revision) = (engine.is_idle(), engine.revision());
        let status_at = self.status_written + if is_idle { STATUS_PAUSE } else { BUSY_STATUS_PAUSE };
        let is_status_stale = self.status_revision != Some(revision) && engine.is_synced();
        let mut data = json!({"format": FORMAT, "inventory": serde_json::to_string(&wanted)?});
        if is_status_stale && status_at <= Instant::now() {
            data["status"] = serde_json::to_string(&engine.rule_statuses())?.into();
            (self.status_written, self.status_revision) = (Instant::now(), Some(revision));
        }
        if let Some(mut loads) = self.controller.reloads.borrow().latest.clone() {
            // A file that loads is no news to anyone, and each replica may spell its path differently.
            loads.retain(|_, load| load.config_map.is_some() || load.error.is_some());
            data["bundles"] = (!loads.is_empty()).then(|| serde_json::to_string(&loads)).transpose()?.into();
        }
        json_patch::merge(&mut state, &json!({"data": data}));
        let prefix = confirmation("");
        if let Some(annotations) = state.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
            // A confirmation is spent at once, or dropped when nothing turns out to be held back.
            annotations
                .retain(|key, _| key.strip_prefix(&prefix).is_none_or(|rule| engine.confirm(rule) == 0 && !is_idle));
        }
        if let Some(patch) = merge_patch(&self.object, &state) {
            self.controller.signals.work.notify_one();
            self.write(patch).await.inspect_err(|_| self.status_revision = None)?;
        }
        self.tell(wanted);
        Ok((self.status_revision != Some(revision) && is_status_stale).then_some(status_at))
    }

    /// Returns whether it is news.
    fn tell(&self, stored: Inventory) -> bool {
        self.told.send_if_modified(|told| told.replace(stored.clone()) != Some(stored))
    }

    async fn write(&mut self, mut patch: Value) -> Result<(), StateError> {
        let verb = if self.object.is_null() {
            json_patch::merge(
                &mut patch,
                &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self.name.name()}}),
            );
            Verb::Create(patch)
        } else {
            patch["metadata"]["resourceVersion"] = self.object["metadata"]["resourceVersion"].clone();
            Verb::Patch(Part::Object, patch)
        };
        let reply =
            api::send(&self.controller.remote.accounts.own(), &kind(), &self.name, &verb, Manner::default()).await?;
        let before = std::mem::replace(&mut self.object, serde_json::from_slice(&reply)?);
        events::announce(&self.controller, &before, &self.object).await;
        Ok(())
    }
}
