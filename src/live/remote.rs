//! The real world, as the engine's writer and its endpoints reach it.

use std::{collections::HashMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use parking_lot::Mutex;

use super::api::{self, Manner};
use crate::{
    endpoint::{Call, CallOutcome, Credentials},
    engine::{ApiError, Cluster, Request},
    merge::MANAGER_PREFIX,
    object::Name,
    outside::{self, Outside},
    process::{client::Clients, leadership::Leadership},
};

/// A client for each account that rules act as.
pub struct Accounts {
    clients: Clients,
    known: Mutex<HashMap<String, Client>>,
}

impl Accounts {
    pub fn new(clients: Clients) -> Self {
        Self { clients, known: Mutex::default() }
    }

    pub fn namespace(&self) -> &str {
        self.clients.namespace()
    }

    pub fn client(&self, account: Option<&str>) -> Client {
        let Some(account) = account else { return self.clients.own() };
        let account = if account.contains('/') { account.into() } else { format!("{}/{account}", self.namespace()) };
        self.known.lock().entry(account).or_insert_with_key(|account| self.clients.acting_as(Some(account))).clone()
    }
}

impl outside::Secrets for Accounts {
    fn get<'a>(
        &'a self,
        account: Option<&'a str>,
        namespace: &'a str,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Option<Credentials>, String>> {
        async move {
            let secret =
                api::get(&self.client(account), &api::core_kind("Secret", "secrets"), &Name::new(namespace, name))
                    .await;
            Ok(secret.map_err(|error| error.message)?.map(|secret| {
                let data = secret["data"].as_object().into_iter().flatten();
                data.filter_map(|(key, value)| Some((key.clone(), BASE64_STANDARD.decode(value.as_str()?).ok()?)))
                    .collect()
            }))
        }
        .boxed()
    }
}

pub struct Remote {
    pub accounts: Arc<Accounts>,
    pub outside: Outside,
    pub leadership: Leadership,
}

impl Remote {
    /// No write leaves through it while another replica may be the leader.
    pub fn new(clients: &Clients, leadership: Leadership) -> Self {
        let accounts = Arc::new(Accounts::new(clients.guarded_by(leadership.clone())));
        Self { outside: Outside::new(accounts.clone()), accounts, leadership }
    }
}

impl Cluster for Remote {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Bytes, ApiError>> {
        async move {
            let manner = Manner { field_manager: &format!("{MANAGER_PREFIX}{}", request.rule), dry_run: false };
            api::send(
                &self.accounts.client(request.account.as_deref()),
                &request.kind,
                &request.name,
                &request.verb,
                manner,
            )
            .await
        }
        .boxed()
    }

    fn call<'a>(&'a self, call: &'a Call) -> BoxFuture<'a, CallOutcome> {
        async move {
            let outcome = match self.leadership.time_left() {
                Some(left) => tokio::time::timeout(left, self.outside.call(call)).await.ok(),
                None => None,
            };
            outcome.unwrap_or_else(|| CallOutcome::Retry {
                reason: "this replica's lease ran out first".into(),
                after: None,
            })
        }
        .boxed()
    }
}
