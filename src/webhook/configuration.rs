//! Keeps a webhook configuration in step with the hooks, and repairs it when someone else changes it.

use std::convert::Infallible;
use std::fmt::Debug;

use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::Error;
use super::hook::{self, Hook};
use super::options::Address;
use super::singleton::{Attempts, FIELD_MANAGER, RETRY, Singleton, Stamp};

/// Holds the namespace of the engine that keeps a configuration, whose name tells only the instance.
const HOME: &str = "kuberule.dev/namespace";

pub trait Configuration: Resource<DynamicType = ()> + Clone + Debug + PartialEq + Serialize + DeserializeOwned {
    const MUTATING: bool;
}

impl Configuration for MutatingWebhookConfiguration {
    const MUTATING: bool = true;
}

impl Configuration for ValidatingWebhookConfiguration {
    const MUTATING: bool = false;
}

/// Everything that decides a configuration.
#[derive(Clone)]
pub struct Inputs {
    pub namespace: String,
    pub address: Option<Address>,
    pub hooks: watch::Receiver<Option<Vec<Hook>>>,
    pub authorities: watch::Receiver<Option<String>>,
    pub leading: watch::Receiver<bool>,
}

impl Inputs {
    /// `None` while it is not for this replica to say.
    fn webhooks(&mut self, mutating: bool) -> Option<Vec<Value>> {
        let (hooks, authorities) = (self.hooks.borrow_and_update(), self.authorities.borrow_and_update());
        let leading = *self.leading.borrow_and_update();
        let hooks = hooks.as_ref().filter(|_| leading)?;
        if hooks.iter().all(|hook| hook.mutates != mutating) {
            return Some(Vec::new());
        }
        Some(hook::webhooks(hooks, mutating, self.address.as_ref()?, authorities.as_ref()?))
    }

    /// The namespace of the engine that keeps a configuration, unless that is this one.
    fn other_keeper<'a>(&self, configuration: &'a impl Configuration) -> Option<&'a String> {
        configuration.annotations().get(HOME).filter(|home| **home != self.namespace)
    }

    async fn differ_from(&mut self, webhooks: Option<&Vec<Value>>, mutating: bool) {
        while self.webhooks(mutating).as_ref() == webhooks {
            tokio::select! {
                Ok(()) = self.hooks.changed() => {}
                Ok(()) = self.authorities.changed() => {}
                Ok(()) = self.leading.changed() => {}
                else => std::future::pending().await,
            }
        }
    }
}

pub async fn keep<K: Configuration>(stamp: &Stamp, mut inputs: Inputs) -> Infallible {
    let singleton =
        Singleton::<K> { api: kube::Api::all(stamp.client.clone()), name: super::object_name(&stamp.instance) };
    let own = inputs.clone();
    loop {
        let webhooks = inputs.webhooks(K::MUTATING);
        let hold = async {
            match webhooks.as_deref() {
                None => {}
                Some([]) => remove(&singleton, &own).await,
                Some(webhooks) => hold(&singleton, stamp, &own, webhooks).await,
            }
            std::future::pending().await
        };
        tokio::select! {
            () = inputs.differ_from(webhooks.as_ref(), K::MUTATING) => {}
            () = hold => {}
        }
    }
}

fn foreign<K: Configuration>(configuration: &K, keeper: &str) -> String {
    let (kind, name) = (K::kind(&()), configuration.name_any());
    format!(
        "the {kind} {name} belongs to another engine of this instance, in the namespace {keeper}, and is left alone"
    )
}

async fn remove<K: Configuration>(singleton: &Singleton<K>, own: &Inputs) {
    let step = || async {
        match singleton.api.get_opt(&singleton.name).await {
            Ok(Some(found)) => {
                if let Some(keeper) = own.other_keeper(&found) {
                    tracing::warn!("{}; give this one another --instance", foreign(&found, keeper));
                    return Ok(());
                }
                let unchanged = Preconditions { uid: found.uid(), resource_version: found.resource_version() };
                singleton.api.delete_opt(&singleton.name, &DeleteParams::default().preconditions(unchanged)).await?;
                tracing::info!(kind = %K::kind(&()), name = singleton.name, "removed a webhook configuration");
                Ok(())
            }
            Ok(None) => Ok(()),
            // Rules that never run at admission need no rights to webhook configurations.
            Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(()),
            Err(error) => Err(error.into()),
        }
    };
    let mut attempts = Attempts::default();
    while attempts.run("remove a webhook configuration", step()).await.is_none() {}
}

async fn hold<K: Configuration>(singleton: &Singleton<K>, stamp: &Stamp, own: &Inputs, webhooks: &[Value]) {
    let mut attempts = Attempts::default();
    loop {
        let not_before = Instant::now() + RETRY;
        if let Some(version) =
            attempts.run("keep a webhook configuration", write(singleton, stamp, own, webhooks)).await
        {
            singleton.changed(&version).await;
            // Another writer that insists on its own version gets one round a second.
            sleep_until(not_before).await;
        }
    }
}

/// Writes only if something differs. Returns the version from which to watch.
async fn write<K: Configuration>(
    singleton: &Singleton<K>,
    stamp: &Stamp,
    own: &Inputs,
    webhooks: &[Value],
) -> Result<String, Error> {
    let Singleton { api, name } = singleton;
    let seen = singleton.read().await?;
    if let Some((found, keeper)) = seen.object.as_ref().and_then(|found| Some((found, own.other_keeper(found)?))) {
        let advice = "give this engine another --instance, or delete that configuration if its engine is gone";
        tracing::error!("`admit` rules are not in force: {}; {advice}", foreign(found, keeper));
        return Ok(seen.version);
    }
    let ours = stamp.metadata().await?;
    let mut metadata = seen.object.as_ref().map_or(&ours, K::meta).clone();
    metadata.labels.get_or_insert_default().extend(ours.labels.into_iter().flatten());
    metadata.annotations.get_or_insert_default().insert(HOME.into(), own.namespace.clone());
    metadata.owner_references = ours.owner_references.or(metadata.owner_references);
    let wanted: K = serde_json::from_value(json!({"metadata": metadata, "webhooks": webhooks}))?;
    match seen.object {
        Some(current) if current == wanted => return Ok(seen.version),
        Some(_) => {
            let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
            api.replace(name, &params, &wanted).await?
        }
        // Unlike a POST, an apply carries the name, so the right to create can be limited to it.
        None => api.patch(name, &PatchParams::apply(FIELD_MANAGER), &Patch::Apply(&wanted)).await?,
    };
    tracing::info!(kind = %K::kind(&()), name, webhooks = webhooks.len(), "wrote a webhook configuration");
    Ok(seen.version)
}
