//! Events about the engine's own ConfigMaps. Each follows from a change of the stored state, so neither a restart nor
//! a new leader says anything twice.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Controller,
    api::{self, Manner},
    loads::Edition,
    state,
};
use crate::{
    engine::Verb,
    object::{DOMAIN, Name, text},
    rule::syntax::EventSpec,
};

/// Says what is new in the state ConfigMap: on a bundle's ConfigMap how its edit went, and on the state's own that a
/// rule has started to hold back.
pub(super) async fn announce(controller: &Controller, before: &Value, after: &Value) {
    let earlier = state::loads(before);
    for (_, load) in state::loads(after).iter().filter(|(source, load)| earlier.get(*source) != Some(load)) {
        if let Some(Edition { name, uid, .. }) = &load.config_map {
            let class = if load.error.is_some() { ("Warning", "RulesRefused") } else { ("Normal", "RulesLoaded") };
            record(controller, (name, uid), class, &load.describe()).await;
        }
    }
    let earlier = state::statuses(before);
    for (rule, status) in state::statuses(after) {
        if status.held_back > 0 && earlier.get(&rule).is_none_or(|earlier| earlier.held_back == 0) {
            let message = format!(
                "{rule} holds back the removal of {} of its {} objects; to allow it, run `kuberule confirm {rule}`",
                status.held_back, status.holds
            );
            let about = (text(after, "/metadata/name"), text(after, "/metadata/uid"));
            record(controller, about, ("Warning", "RemovalHeldBack"), &message).await;
        }
    }
}

async fn record(controller: &Controller, (name, uid): (&str, &str), (severity, reason): (&str, &str), message: &str) {
    let (accounts, instance) = (&controller.remote.accounts, &controller.engine.settings().instance);
    let namespace = accounts.namespace();
    let metadata = json!({"generateName": format!("{}-", name.replace('.', "-"))});
    let about = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": name, "uid": uid});
    let event = EventSpec {
        severity: Some(severity.into()),
        reason: Some(reason.into()),
        source: None,
        message: message.into(),
    };
    let event = event.body(metadata, about, DOMAIN, instance, Timestamp::now());
    let (client, events, place) = (accounts.own(), api::core_kind("Event", "events"), Name::new(namespace, ""));
    if let Err(error) = api::send(&client, &events, &place, &Verb::Create(event), Manner::default()).await {
        tracing::warn!("cannot record an Event on the ConfigMap {name}: {error}");
    }
}
