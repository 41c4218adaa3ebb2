//! Where the webhook listens, how the API server reaches it, and where its certificate comes from.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use http::Uri;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::object::is_dns_label;
use crate::units::duration;

const DEFAULT_PORT: u16 = 9443;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Admission")]
#[group(id = "webhook")]
pub struct Options {
    /// Where the webhook listens [default: a loopback --webhook-url's address, or else 0.0.0.0:9443]
    #[arg(long, env = "KUBERULE_WEBHOOK_ADDR", value_name = "IP:PORT")]
    pub webhook_addr: Option<SocketAddr>,
    /// How the API server reaches a webhook outside the cluster: https://HOST:PORT
    #[arg(long, env = "KUBERULE_WEBHOOK_URL", value_name = "URL", value_parser = url, conflicts_with = "webhook_service")]
    pub webhook_url: Option<Uri>,
    /// The Service in --namespace whose port 443 leads to the webhook
    #[arg(long, env = "KUBERULE_WEBHOOK_SERVICE", value_name = "NAME", value_parser = service)]
    pub webhook_service: Option<String>,
    /// A ClusterRole to own the webhook's configurations and Secret, so that they go when it does
    #[arg(long, env = "KUBERULE_WEBHOOK_OWNER", value_name = "NAME")]
    pub webhook_owner: Option<String>,
    /// Serve tls.crt and tls.key from this directory, signed by its ca.crt, instead of issuing certificates
    #[arg(long, env = "KUBERULE_CERT_DIR", value_name = "DIR")]
    pub cert_dir: Option<PathBuf>,
    /// How long issued certificates last; they rotate after about a third of it
    #[arg(long, env = "KUBERULE_CERT_VALIDITY", value_name = "DURATION", default_value = "365d", value_parser = validity)]
    pub cert_validity: Duration,
}

fn url(text: &str) -> Result<Uri, &'static str> {
    let plain = |url: &Uri| url.path() == "/" && url.query().is_none() && !text.contains(['@', '#']);
    text.parse()
        .ok()
        .filter(|url: &Uri| url.scheme_str() == Some("https") && plain(url))
        .ok_or("expected https://HOST:PORT")
}

fn service(name: &str) -> Result<String, &'static str> {
    is_dns_label(name).then(|| name.into()).ok_or("expected the name of a Service, without its namespace")
}

fn validity(text: &str) -> Result<Duration, String> {
    let validity = duration::parse(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_secs(15)..=Duration::from_secs(3650 * 86400);
    allowed.contains(&validity).then_some(validity).ok_or_else(|| "expected between 15s and 3650d".into())
}

impl Options {
    /// `None` if the API server has no way to reach this process.
    pub fn address(&self, namespace: &str) -> Option<Address> {
        let service = |name: &String| Address::Service { namespace: namespace.into(), name: name.clone() };
        self.webhook_url.clone().map(Address::Url).or_else(|| self.webhook_service.as_ref().map(service))
    }

    pub(super) fn listen(&self, address: &Address) -> SocketAddr {
        let loopback = match address.host().as_str() {
            "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
            host => host.parse().ok().filter(IpAddr::is_loopback),
        };
        let port = self.webhook_url.as_ref().and_then(Uri::port_u16).unwrap_or(443);
        let implied = loopback.map_or((Ipv4Addr::UNSPECIFIED.into(), DEFAULT_PORT), |ip| (ip, port));
        self.webhook_addr.unwrap_or(implied.into())
    }
}

#[derive(Clone, Debug)]
pub enum Address {
    Url(Uri),
    Service { namespace: String, name: String },
}

impl Address {
    /// The name that the API server expects in the certificate.
    pub(super) fn host(&self) -> String {
        match self {
            Self::Url(url) => {
                let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
                host.parse::<IpAddr>().map_or_else(|_| host.to_owned(), |ip| ip.to_string())
            }
            Self::Service { namespace, name } => format!("{name}.{namespace}.svc"),
        }
    }

    pub(super) fn client_config(&self, path: &str, authorities: &str) -> Value {
        let bundle = (!authorities.is_empty()).then(|| ByteString(authorities.into()));
        match self {
            Self::Url(url) => {
                json!({"caBundle": bundle, "url": url.to_string().trim_end_matches('/').to_owned() + path})
            }
            Self::Service { namespace, name } => {
                json!({"caBundle": bundle, "service": {"namespace": namespace, "name": name, "port": 443, "path": path}})
            }
        }
    }
}
