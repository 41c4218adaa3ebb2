//! One object that the webhook keeps for itself, read and watched by name so that its rights can be limited to it.

use std::fmt::Debug;
use std::time::Duration;

use futures::TryStreamExt;
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ListParams, ObjectMeta, WatchEvent, WatchParams};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::Error;
use crate::process::root_cause;

pub const FIELD_MANAGER: &str = "kuberule";
/// The server ends a watch after this many seconds. One that outlasts them has stalled.
const WATCH_SECONDS: u32 = 240;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
pub const RETRY: Duration = Duration::from_secs(1);

/// The name, label and owner that the Secret and both configurations share.
pub struct Stamp {
    pub client: Client,
    pub instance: String,
    /// A ClusterRole.
    pub owner: Option<String>,
}

impl Stamp {
    pub async fn metadata(&self) -> Result<ObjectMeta, Error> {
        let owner = match &self.owner {
            Some(name) => Api::<ClusterRole>::all(self.client.clone()).get(name).await?.owner_ref(&()),
            None => None,
        };
        Ok(ObjectMeta {
            name: Some(super::object_name(&self.instance)),
            labels: Some([("kuberule.dev/webhook".into(), self.instance.clone())].into()),
            owner_references: owner.map(|owner: OwnerReference| vec![owner]),
            ..ObjectMeta::default()
        })
    }
}

pub struct Singleton<K> {
    pub api: Api<K>,
    pub name: String,
}

/// The object, if it exists, at a version from which a watch can start.
pub struct Seen<K> {
    pub object: Option<K>,
    pub version: String,
}

impl<K: Resource + Clone + Debug + DeserializeOwned> Singleton<K> {
    pub async fn read(&self) -> Result<Seen<K>, Error> {
        let list = self.api.list(&ListParams::default().fields(&self.selector())).await?;
        Ok(Seen { version: list.metadata.resource_version.unwrap_or_default(), object: list.items.into_iter().next() })
    }

    /// Returns when the object may have changed since `version`.
    pub async fn changed(&self, version: &str) {
        let params = WatchParams::default().fields(&self.selector()).timeout(WATCH_SECONDS).disable_bookmarks();
        let event = async { std::pin::pin!(self.api.watch(&params, version).await?).try_next().await };
        let stalled = Duration::from_secs(WATCH_SECONDS.into()) + REQUEST_TIMEOUT;
        let event = timeout(stalled, event).await;
        if !matches!(event, Ok(Ok(Some(WatchEvent::Added(_) | WatchEvent::Modified(_) | WatchEvent::Deleted(_))))) {
            sleep(RETRY).await;
        }
    }

    fn selector(&self) -> String {
        format!("metadata.name={}", self.name)
    }
}

/// Bounds a step, and backs off after failures that come in a row.
#[derive(Default)]
pub struct Attempts {
    failures: u32,
}

impl Attempts {
    pub async fn run<T>(&mut self, job: &str, step: impl Future<Output = Result<T, Error>>) -> Option<T> {
        let error = match timeout(REQUEST_TIMEOUT, step).await.unwrap_or(Err(Error::Timeout)) {
            Ok(done) => {
                self.failures = 0;
                return Some(done);
            }
            Err(error) => error,
        };
        let lost_race = matches!(&error, Error::Api(kube::Error::Api(status)) if status.code == 409);
        if !lost_race || self.failures > 0 {
            tracing::warn!(error = %root_cause(&error), "cannot {job}; trying again");
            sleep(RETRY * (1 << self.failures.min(4))).await;
        }
        self.failures += 1;
        None
    }
}
