//! Where each rule may have left marked objects. It is stored before the first write, so that a later start, with
//! other rules, still knows which kinds to sweep.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::state::State;
use crate::{
    cache::Readiness,
    object::{KindRef, Query},
    rule::{Access, Mode, Rule},
    schema::Kind,
};

pub type Inventory = BTreeSet<Written>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Written {
    pub rule: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<Arc<str>>,
    pub api_version: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl Written {
    pub fn kind_ref(&self) -> KindRef {
        KindRef::new(&self.kind, Some(&self.api_version))
    }

    /// The kind in kubectl's spelling, which leaves the version open.
    pub fn qualified_kind(&self) -> String {
        self.api_version
            .split_once('/')
            .map_or_else(|| self.kind.clone(), |(group, _)| format!("{}.{group}", self.kind))
    }
}

impl State {
    /// Selects this instance's marked objects in a place.
    pub(super) fn marked(&self, kind: &Kind, namespace: Option<&String>, name: Option<&String>) -> Query {
        Query { namespace: namespace.cloned(), name: name.cloned(), labels: self.mark.clone(), ..Query::default() }
            .served(kind)
    }

    pub(super) fn declared_by(&self, rule: &Rule) -> Inventory {
        let held = rule
            .needs
            .iter()
            .filter(|need| matches!(need.access, Access::Apply | Access::Patch) && rule.mode != Mode::Audit);
        let written = held.filter_map(|need| {
            let kind = self.resolve(&need.kind).ok()?;
            Some(Written {
                rule: rule.name.clone(),
                account: rule.account.clone(),
                api_version: kind.api_version(),
                kind: kind.kind.clone(),
                namespace: need.scope.namespace.clone().filter(|_| kind.namespaced),
                name: need.scope.name.clone(),
            })
        });
        written.collect()
    }

    /// The kind, in whichever version is served now, and the account that sweeps it.
    pub(super) fn sweeper_of(&self, written: &Written) -> Option<(Arc<Kind>, Option<Arc<str>>)> {
        let catalog = self.catalog.as_ref()?;
        let kind = self.resolve(&written.kind_ref()).or_else(|_| catalog.find(&written.qualified_kind())).ok()?;
        Some((kind, self.lanes.get(&written.rule).map_or(&written.account, |lane| &lane.rule.account).clone()))
    }

    fn is_swept(&self, written: &Written) -> bool {
        let swept = self.sweeper_of(written).and_then(|(kind, account)| {
            let id = self.cache.find_table(account.as_deref(), &kind)?;
            let scope = self.marked(&kind, written.namespace.as_ref(), written.name.as_ref());
            let is_seen = matches!(self.cache.tables.get(&id)?.readiness(&scope), Readiness::Ready);
            let mut holdings = self.cache.holdings_of_rule(&written.rule);
            Some(is_seen && !holdings.any(|(_, table, name)| *table == id && scope.allows_name(name)))
        });
        swept.unwrap_or_default()
    }

    /// What should be stored in place of what is. Entries go only when no pass could still be writing to them.
    pub(super) fn inventory_to_store(&self) -> Option<Inventory> {
        let stored = self.inventory.as_ref()?;
        let may_shrink = !self.rules.incomplete && self.is_idle();
        let undeclared = stored.difference(&self.declared);
        let kept: Vec<&Written> =
            undeclared.clone().filter(|written| !(may_shrink && self.is_swept(written))).collect();
        let is_changed = kept.len() < undeclared.count() || !self.declared.is_subset(stored);
        is_changed.then(|| self.declared.iter().chain(kept).cloned().collect())
    }
}
