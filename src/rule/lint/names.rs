//! Finds the names in a selector that no object can have, such as a pattern, which would silently match nothing.

use super::Linter;
use crate::{
    object::{KindRef, is_dns_label},
    rule::{Selector, is_collection},
};

/// The built-in kinds whose names need not be DNS subdomains.
const FREELY_NAMED: [&str; 13] = [
    "APIService",
    "CSIDriver",
    "CertificateSigningRequest",
    "ClusterRole",
    "ClusterRoleBinding",
    "ClusterTrustBundle",
    "Event",
    "IPAddress",
    "LeaseCandidate",
    "PodDisruptionBudget",
    "Role",
    "RoleBinding",
    "StorageVersion",
];

fn is_path_segment(name: &str) -> bool {
    !name.contains(['/', '%', '\0']) && name != "." && name != ".."
}

fn is_subdomain(name: &str) -> bool {
    let is_plain = |char: char| char.is_ascii_lowercase() || char.is_ascii_digit();
    let is_part = |part: &str| {
        part.starts_with(is_plain) && part.ends_with(is_plain) && part.chars().all(|char| is_plain(char) || char == '-')
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

fn can_be_served(kind: &KindRef) -> bool {
    let is_version = |version: &str| version.splitn(2, '/').all(is_subdomain);
    is_dns_label(&kind.kind.to_ascii_lowercase().replace('.', "-"))
        && kind.api_version.as_deref().is_none_or(is_version)
}

impl Linter<'_> {
    /// Returns whether its kinds can exist.
    pub(super) fn selected_names(&mut self, selector: &Selector) -> bool {
        // An endpoint names its items as it likes.
        if selector.kinds.iter().any(|kind| kind.api_version.as_deref().is_some_and(is_collection)) {
            return true;
        }
        let error = |keys: &[&str], what: &str, help: &str| {
            let site = keys.iter().find_map(|key| selector.node.get(key)).map_or(selector.site.clone(), |it| it.site());
            site.error(format!("no object can have this {what}")).help(format!("selectors take no patterns: {help}"))
        };
        // A placeholder such as `<NAMESPACE>` is no attempt at a pattern, and sample files have them.
        let is_placeholder = |namespace: &str| namespace.starts_with('<') && namespace.ends_with('>');
        if selector.fixed_namespace(None).is_some_and(|it| !is_dns_label(&it) && !is_placeholder(&it)) {
            self.report(error(&["namespace"], "namespace", "give one name, or `\"*\"` and test it in `when`"), true);
        }
        let names = selector.fixed_names().unwrap_or_default();
        let is_free = selector.kinds.iter().any(|kind| FREELY_NAMED.contains(&kind.kind.as_str()));
        let is_malformed = names.iter().any(|name| !is_path_segment(name));
        if is_malformed || !is_free && names.iter().any(|name| !is_subdomain(name)) {
            // An aggregated API has rules of its own.
            let is_certain = is_malformed || !self.resolve(&selector.kinds).is_empty();
            self.report(error(&["name", "names"], "name", "leave it out, and test the name in `when`"), is_certain);
        }
        let can_exist = selector.kinds.iter().all(can_be_served);
        if !can_exist {
            self.report(error(&["kinds", "kind"], "kind and apiVersion", "list the kinds under `kinds`"), true);
        }
        can_exist
    }
}
