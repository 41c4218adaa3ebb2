//! Serves admission to the API server: the HTTPS server, its certificates, and the configurations that point to it.

mod authority;
mod certificates;
mod configuration;
mod hook;
mod options;
mod review;
mod server;
mod singleton;
mod tls;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use tokio::sync::watch;

pub use hook::Hook;
pub use options::Options;
pub use server::Handler;

use server::Server;
use singleton::{Singleton, Stamp};
use tls::Identity;

/// How long the API server waits for an answer.
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// The field manager of what `admit` rules create, by which those requests are known when they come back here.
pub const SIDE_EFFECTS: &str = "kuberule-admission";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen for admission requests on {address}: {source}")]
    Listen { address: SocketAddr, source: std::io::Error },
    #[error("cannot read {}: {source}", path.display())]
    File { path: PathBuf, source: std::io::Error },
    #[error("{0} is not in PEM form")]
    NotPem(&'static str),
    #[error("cannot use the webhook's certificate and key: {0}")]
    Tls(#[from] rustls::Error),
    #[error("cannot issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error(transparent)]
    Follow(#[from] crate::reload::WatchError),
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error(transparent)]
    Encode(#[from] serde_json::Error),
    #[error("the API server did not answer in time")]
    Timeout,
}

/// The name of an instance's certificate Secret and of both its webhook configurations.
pub fn object_name(instance: &str) -> String {
    format!("kuberule-webhook-{instance}")
}

/// Every replica serves; the leader also keeps the configurations.
pub struct Webhook<H> {
    pub options: Options,
    pub client: kube::Client,
    pub namespace: String,
    pub instance: String,
    /// `None` until the rules are known and the handler can answer.
    pub hooks: watch::Receiver<Option<Vec<Hook>>>,
    pub leading: watch::Receiver<bool>,
    /// Set while there are no hooks, and once the server listens.
    pub ready: watch::Sender<bool>,
    pub handler: Arc<H>,
}

impl<H: Handler> Webhook<H> {
    /// Takes no port and issues no certificate until there is a hook.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let identity = Identity::default();
        let stamp = Stamp {
            client: self.client.clone(),
            instance: self.instance.clone(),
            owner: self.options.webhook_owner.clone(),
        };
        let inputs = configuration::Inputs {
            namespace: self.namespace.clone(),
            address: self.options.address(&self.namespace),
            hooks: self.hooks.clone(),
            authorities: identity.authorities.subscribe(),
            leading: self.leading.clone(),
        };
        let mut server = None;
        let outcome = tokio::select! {
            () = shutdown => Ok(()),
            Err(error) = self.serve(&identity, &stamp, &mut server) => Err(error),
            never = configuration::keep::<MutatingWebhookConfiguration>(&stamp, inputs.clone()) => match never {},
            never = configuration::keep::<ValidatingWebhookConfiguration>(&stamp, inputs) => match never {},
        };
        if let Some(server) = server {
            server.stop().await;
        }
        outcome
    }

    async fn serve(
        &self,
        identity: &Identity,
        stamp: &Stamp,
        server: &mut Option<Server>,
    ) -> Result<Infallible, Error> {
        let wanted = |hooks: &Option<Vec<Hook>>| {
            self.ready.send_replace(hooks.as_ref().is_some_and(Vec::is_empty));
            hooks.as_ref().is_some_and(|hooks| !hooks.is_empty())
        };
        if self.hooks.clone().wait_for(wanted).await.is_err() {
            return std::future::pending().await;
        }
        let Some(address) = self.options.address(&self.namespace) else {
            tracing::error!("`admit` rules are not in force: the API server needs --webhook-url or --webhook-service");
            self.ready.send_replace(true);
            return std::future::pending().await;
        };
        // The port is taken before there is a certificate, so that no configuration is written if it cannot be.
        let listen = self.options.listen(&address);
        let started = Server::start(listen, identity.server_config()?, self.handler.clone());
        let listening = server.insert(started.map_err(|source| Error::Listen { address: listen, source })?).address;
        let announce = async {
            let _ = identity.authorities.subscribe().wait_for(Option::is_some).await;
            tracing::info!(address = %listening, "serving admission");
            self.ready.send_replace(true);
            Ok(())
        };
        let certificates = async {
            if let Some(directory) = &self.options.cert_dir {
                return certificates::follow(directory, identity).await;
            }
            let api = kube::Api::namespaced(self.client.clone(), &self.namespace);
            let secret = Singleton { api, name: object_name(&self.instance) };
            let (names, validity) = ([address.host()].into(), self.options.cert_validity);
            Ok(certificates::Shared { secret, stamp, names, validity }.keep(identity).await)
        };
        tokio::try_join!(announce, certificates).map(|((), never)| never)
    }
}
