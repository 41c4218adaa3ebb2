//! Finding the API server, and the clients that talk to it.

use std::{num::NonZeroU32, path::PathBuf, sync::Arc, time::Duration};

use governor::{Quota, RateLimiter};
use kube::{
    Client, Config,
    client::{
        ConfigExt,
        middleware::{AuthLayer, BaseUriLayer, ExtraHeadersLayer},
    },
    config::{KubeConfigOptions, Kubeconfig},
};
use tower::ServiceBuilder;

use super::{leadership::Leadership, positive_duration, root_cause, transport::Transport};

/// How to reach the cluster.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, then the Pod's ServiceAccount]
    #[arg(long, env = "KUBERULE_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use
    #[arg(long, env = "KUBERULE_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,

    /// The engine's own namespace, for its state, Lease and rule ConfigMaps [default: that of the context]
    #[arg(long, short, env = "KUBERULE_NAMESPACE", value_name = "NAME")]
    pub namespace: Option<String>,

    /// Most requests per second, watches aside; 0 lifts the limit
    #[arg(long, env = "KUBERULE_QPS", default_value_t = 1000, value_name = "N")]
    pub qps: u32,

    /// Requests that may go out at once before --qps applies
    #[arg(long, env = "KUBERULE_BURST", default_value = "2000", value_name = "N")]
    pub burst: NonZeroU32,

    /// Deadline of each request, and of the start of each watch
    #[arg(long, env = "KUBERULE_REQUEST_TIMEOUT", default_value = "30s", value_name = "DURATION", value_parser = positive_duration)]
    pub request_timeout: Duration,
}

/// Why there is no connection.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(#[from] kube::config::KubeconfigError),
    #[error("found no cluster: pass --kubeconfig or set KUBECONFIG ({})", root_cause(.0))]
    NoCluster(#[from] kube::config::InferConfigError),
    #[error("cannot use the cluster's credentials: {0}")]
    Credentials(#[from] kube::Error),
    #[error("the API server at {server} refuses these credentials")]
    Unauthorized { server: http::Uri },
    #[error("cannot reach the API server at {server}: {cause}")]
    Unreachable { server: http::Uri, cause: String },
}

impl Connection {
    /// Connects, or says why not: for commands that a person is waiting on.
    pub async fn connect(&self) -> Result<Clients, ConnectError> {
        let clients = self.clients().await?;
        clients.probe().await?;
        Ok(clients)
    }

    /// Connects, waiting for as long as the API server is away: for the controller.
    pub async fn connect_patiently(&self) -> Result<Clients, ConnectError> {
        let clients = self.clients().await?;
        let mut pause = Duration::from_millis(250);
        loop {
            match clients.probe().await {
                Err(error @ ConnectError::Unreachable { .. }) => tracing::warn!("{error}; waiting for it"),
                answer => return answer.map(|()| clients),
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(5));
        }
    }

    async fn config(&self) -> Result<Config, ConnectError> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    }

    async fn clients(&self) -> Result<Clients, ConnectError> {
        let config = self.config().await?;
        if config.proxy_url.is_some() {
            tracing::warn!("a proxy is configured, but the API server is always reached directly");
        }
        let quota = NonZeroU32::new(self.qps).map(|qps| Quota::per_second(qps).allow_burst(self.burst));
        let mut transport = Transport::new(&config, self.request_timeout)?;
        transport.limiter = quota.map(|quota| Arc::new(RateLimiter::direct(quota)));
        let cluster = Arc::new(Cluster {
            base: config.base_uri_layer(),
            auth: config.auth_layer()?,
            headers: config.extra_headers_layer()?,
            namespace: self.namespace.clone().unwrap_or(config.default_namespace),
            server: config.cluster_url,
        });
        Ok(Clients { own: cluster.client(transport.clone()), cluster, transport, default_account: None })
    }
}

struct Cluster {
    server: http::Uri,
    namespace: String,
    base: BaseUriLayer,
    auth: Option<AuthLayer>,
    headers: ExtraHeadersLayer,
}

impl Cluster {
    /// Unlike kube's default stack, this never retries: a late second try could outlive the Lease.
    fn client(&self, transport: Transport) -> Client {
        let layers = ServiceBuilder::new().layer(&self.base).option_layer(self.auth.as_ref()).layer(&self.headers);
        Client::new(layers.service(transport), &self.namespace)
    }
}

/// Clients of one cluster. They share a connection pool and a rate limit.
#[derive(Clone)]
pub struct Clients {
    cluster: Arc<Cluster>,
    transport: Transport,
    own: Client,
    /// The ServiceAccount of rules that name none, if not the process's own.
    pub default_account: Option<String>,
}

impl Clients {
    /// The engine's own namespace.
    pub fn namespace(&self) -> &str {
        &self.cluster.namespace
    }

    /// The client with the process's own identity.
    pub fn own(&self) -> Client {
        self.own.clone()
    }

    /// A client that impersonates the ServiceAccount `namespace/name`. Worth keeping, as each has a task.
    pub fn acting_as(&self, account: &str) -> Client {
        let mut transport = self.transport.clone();
        transport.user = Some(format!("system:serviceaccount:{}", account.replacen('/', ":", 1)).into());
        self.cluster.client(transport)
    }

    /// A client outside the rate limit and the leadership guard, so that a busy engine still renews its Lease.
    pub fn unthrottled(&self) -> Client {
        let mut transport = self.transport.clone();
        transport.limiter = None;
        transport.leadership = Leadership::always();
        self.cluster.client(transport)
    }

    /// Clients that refuse every write while this process does not lead, and abandon one that outlasts its term.
    pub fn guarded_by(&self, leadership: Leadership) -> Self {
        let mut transport = self.transport.clone();
        transport.leadership = leadership;
        Self { own: self.cluster.client(transport.clone()), transport, ..self.clone() }
    }

    async fn probe(&self) -> Result<(), ConnectError> {
        let server = self.cluster.server.clone();
        match self.own.apiserver_version().await {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) if status.code == 401 => Err(ConnectError::Unauthorized { server }),
            Err(error) => Err(ConnectError::Unreachable { server, cause: root_cause(&error).to_string() }),
        }
    }
}
