//! Bundles in ConfigMaps.

use std::time::Duration;

use kube::Client;
use serde_json::Value;

use super::{loads::Edition, state, watch::Source};
use crate::{
    diagnostic::Diagnostic,
    engine::ApiError,
    load::Bundle,
    object::{Instance, Query, fingerprint, text},
    package::{INSTANCE_LABEL, RULES_LABEL},
    process::client::Clients,
    rule::CompiledBundle,
};

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct ConfigMapOptions {
    /// Also take bundles from the ConfigMaps in --namespace that are labelled kuberule.dev/rules
    #[arg(long, env = "KUBERULE_CONFIGMAPS")]
    pub configmaps: bool,

    /// Refuse a ConfigMap's bundle unless its `account` is the ConfigMap's own name
    #[arg(long, env = "KUBERULE_REQUIRE_ACCOUNT", requires = "configmaps")]
    require_account: bool,
}

impl ConfigMapOptions {
    /// Finds what the loader would refuse in a ConfigMap, short of a clash with another bundle.
    pub fn check(
        self,
        instance: Instance,
        overrides: impl Fn() -> Result<Value, Diagnostic> + Send + Sync + 'static,
    ) -> Option<super::RulesCheck> {
        let check = move |config_map: &Value| {
            // Values that cannot be read are not this ConfigMap's fault.
            let Some(values) = overrides().ok().filter(|_| is_for(config_map, &instance)) else { return Ok(()) };
            let bundle = crate::rule::compile(&read(config_map).1?, &values)?;
            Ok(self.admit(bundle).map(drop)?)
        };
        self.configmaps.then(|| Box::new(check) as _)
    }

    /// Whoever edits a ConfigMap can change its `account`, but not its name.
    pub(super) fn admit(self, bundle: CompiledBundle) -> Result<CompiledBundle, Diagnostic> {
        if !self.require_account || bundle.account.as_ref() == Some(&bundle.name) {
            return Ok(bundle);
        }
        let problem =
            Diagnostic::general("with --require-account, a bundle must act as the ServiceAccount of its own name");
        Err(problem.help(format!("it needs the document `account: {}`", bundle.name)))
    }
}

/// The ConfigMaps in a namespace that are bundles, of any instance.
pub(super) fn source(client: Client, namespace: &str, timeout: Duration) -> Source {
    let labels = RULES_LABEL.parse().expect("a label's key is a selector");
    let scope = Query { namespace: Some(namespace.into()), labels, ..Query::default() };
    Source { client, kind: state::kind().into(), scope, metadata_only: false, timeout }
}

/// The bundles that an instance would load now.
pub async fn fetch(clients: &Clients, instance: &Instance) -> Result<Vec<Result<Bundle, Diagnostic>>, ApiError> {
    let all = source(clients.own(), clients.namespace(), Duration::ZERO).snapshot().await?;
    Ok(all.iter().filter(|object| is_for(object, instance)).map(|object| read(object).1).collect())
}

pub(super) fn is_for(config_map: &Value, instance: &Instance) -> bool {
    config_map["metadata"]["labels"][INSTANCE_LABEL].as_str().is_none_or(|name| name == instance.name())
}

pub(super) fn read(config_map: &Value) -> (Edition, Result<Bundle, Diagnostic>) {
    let (name, data) = (text(config_map, "/metadata/name"), &config_map["data"]);
    let edition =
        Edition { name: name.into(), uid: text(config_map, "/metadata/uid").into(), digest: fingerprint(data) };
    let files = serde_json::from_value(data.clone()).unwrap_or_default();
    // A mistyped key would otherwise read as the removal of every rule.
    let has_rule_file = |bundle: Bundle| match bundle.documents[..] {
        [] if !data.is_null() => {
            Err(Diagnostic::general(format!("{name} has no rule file")).help("a key under `data` must end in .yaml"))
        }
        _ => Ok(bundle),
    };
    (edition, Bundle::from_files(name, files).and_then(has_rule_file))
}
