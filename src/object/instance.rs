//! The marks that one engine instance leaves on objects.

use std::{fmt, str::FromStr, sync::Arc};

use crate::units::labels::Selector;

/// Every label, annotation and finalizer of the engine is in this domain.
pub const DOMAIN: &str = "kuberule.dev";

/// One installation of the engine. Its marks carry its name, so two instances ignore each other's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    name: Arc<str>,
    prefix: Arc<str>,
    label: Arc<str>,
}

#[derive(Debug, thiserror::Error)]
#[error("an instance name is at most 63 lower-case letters, digits and inner dashes")]
pub struct BadInstanceName;

impl Instance {
    fn new(name: &str) -> Self {
        let prefix = format!("{name}.{DOMAIN}/");
        Self { name: name.into(), label: format!("{prefix}held").into(), prefix: prefix.into() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The label on everything that this instance created, patched or holds a finalizer on.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Selects all that carries [`Self::label`].
    pub fn selector(&self) -> Selector {
        self.label.parse().unwrap_or_default()
    }

    /// The annotation that holds an object's record. It names the kind because the Deployment controller copies
    /// annotations to ReplicaSets, where a shared key would overwrite theirs.
    pub fn annotation(&self, kind: &str) -> String {
        [&self.prefix, kind].concat()
    }

    pub fn finalizer(&self, rule: &str) -> String {
        format!("{}{rule}", self.prefix)
    }

    /// The rule that a finalizer belongs to, if it is this instance's.
    pub fn finalizer_rule<'a>(&self, finalizer: &'a str) -> Option<&'a str> {
        finalizer.strip_prefix(&*self.prefix)
    }

    /// Whether a label or annotation key is a mark of any instance.
    pub fn is_mark(key: &str) -> bool {
        let prefix = key.split_once('/').and_then(|(prefix, _)| prefix.strip_suffix(DOMAIN));
        prefix.is_some_and(|instance| instance.ends_with('.'))
    }
}

impl Default for Instance {
    fn default() -> Self {
        Self::new("default")
    }
}

impl FromStr for Instance {
    type Err = BadInstanceName;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        super::is_dns_label(name).then(|| Self::new(name)).ok_or(BadInstanceName)
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
