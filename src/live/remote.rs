//! The real world, as the engine's writer and its endpoints reach it.

use std::{collections::HashMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use parking_lot::Mutex;

use super::{
    Sandbox,
    api::{self, Manner},
};
use crate::{
    endpoint::{Call, CallOutcome, Credentials},
    engine::{ApiError, Cluster, Request, Verb},
    eval::Plan,
    merge::MANAGER_PREFIX,
    object::{Name, ObjectId},
    outside::{self, Outside},
    process::{client::Clients, leadership::Leadership},
    schema::Kind,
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

    /// For the engine's own objects.
    pub fn own(&self) -> Client {
        self.clients.own()
    }

    /// For what a rule reads and writes.
    pub fn client(&self, account: Option<&str>) -> Client {
        let Some(account) = account.or(self.clients.default_account.as_deref()) else { return self.own() };
        let account = if account.contains('/') { account.into() } else { format!("{}/{account}", self.namespace()) };
        self.known.lock().entry(account).or_insert_with_key(|account| self.clients.acting_as(account)).clone()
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
    pub sandbox: Option<Arc<Sandbox>>,
}

impl Remote {
    /// No write leaves through it while another replica may be the leader.
    pub fn new(clients: &Clients, leadership: Leadership) -> Self {
        let accounts = Arc::new(Accounts::new(clients.guarded_by(leadership.clone())));
        Self { outside: Outside::new(accounts.clone()), accounts, leadership, sandbox: None }
    }

    /// A request that a rule has asked for.
    pub(super) async fn request(
        &self,
        client: &Client,
        kind: &Arc<Kind>,
        name: &Name,
        verb: &Verb,
        manner: Manner<'_>,
    ) -> Result<Bytes, ApiError> {
        let Some(sandbox) = &self.sandbox else { return api::send(client, kind, name, verb, manner).await };
        if !matches!(verb, Verb::Get(_)) {
            sandbox.writes.lock().push((verb.name(), ObjectId::new(kind, name)));
        }
        Box::pin(sandbox.send(client, kind, name, verb, manner)).await
    }
}

impl Cluster for Remote {
    fn evaluate_aside(&self, evaluate: Box<dyn FnOnce() -> Plan + Send>) -> BoxFuture<'_, Plan> {
        // Each may take a core, and memory up to the limit.
        static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        async move {
            let _turn = ONE_AT_A_TIME.lock().await;
            match tokio::task::spawn_blocking(evaluate).await.map_err(|error| error.try_into_panic()) {
                Ok(plan) => plan,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                // The runtime is shutting down.
                Err(Err(_)) => std::future::pending().await,
            }
        }
        .boxed()
    }

    fn send(&self, request: Request) -> BoxFuture<'_, Result<Bytes, ApiError>> {
        async move {
            let manner = Manner { field_manager: &format!("{MANAGER_PREFIX}{}", request.rule), dry_run: false };
            self.request(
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
            if let Some(sandbox) = &self.sandbox {
                return sandbox.script.lock().answer(call);
            }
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
