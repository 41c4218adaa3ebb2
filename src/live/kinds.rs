//! Hands rules and the inventory to the engine, each only once the schemas of its kinds are known.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::Controller;
use crate::{
    engine::{Inventory, Written},
    object::KindRef,
    process::root_cause,
    rule::RuleSet,
    schema::{Catalog, Kind},
};

const WHILE_WAITING: Duration = Duration::from_secs(2);
/// For a kind that the rules can do without, which may never come.
const WHILE_LACKING: Duration = Duration::from_secs(15);
/// CRDs can be upgraded in place.
const OTHERWISE: Duration = Duration::from_secs(60);

/// An API server that has just started can leave out CRDs, so a kind in use is gone only once it stays away.
fn keep_vanished(
    catalog: &mut Catalog,
    earlier: &Catalog,
    used: &BTreeSet<KindRef>,
    vanished: &mut BTreeMap<KindRef, Instant>,
) {
    const DOUBT: Duration = Duration::from_secs(10);
    let since = std::mem::take(vanished);
    for name in used {
        let find = |catalog: &Catalog| name.resolve(catalog).ok();
        let since = since.get(name).copied().unwrap_or_else(Instant::now);
        if let Some(kind) = find(earlier).filter(|_| find(catalog).is_none() && since.elapsed() < DOUBT) {
            catalog.add(Kind::clone(&kind));
            vanished.insert(name.clone(), since);
        }
    }
}

pub async fn run(
    controller: Controller,
    mut rules: watch::Receiver<Option<RuleSet>>,
    mut inventory: watch::Receiver<Option<Inventory>>,
) {
    let Controller { engine, discovery, signals, .. } = &controller;
    let (mut described, mut is_due, mut last_error) = (BTreeSet::new(), true, String::new());
    let (mut pending_rules, mut vanished) = (None, BTreeMap::new());
    loop {
        if rules.has_changed().unwrap_or_default() {
            pending_rules.clone_from(&rules.borrow_and_update());
        }
        let stored = inventory.borrow_and_update().clone();
        let mut wanted = pending_rules.clone().unwrap_or_else(|| engine.rules()).kinds();
        wanted.extend(stored.iter().flatten().map(Written::kind_ref));
        let resolve = |name: &KindRef| Some(KindRef::exactly(&*name.resolve(&engine.catalog()?).ok()?));

        let mut is_known =
            !is_due && wanted.iter().all(|name| resolve(name).is_some_and(|kind| described.contains(&kind)));
        if !is_known {
            let names: Vec<_> = wanted.iter().map(|name| (name.kind.clone(), name.api_version.clone())).collect();
            let refreshed = discovery.lock().await.refresh(&names).await;
            match refreshed {
                Ok(mut catalog) => {
                    keep_vanished(&mut catalog, &engine.catalog().unwrap_or_default(), &described, &mut vanished);
                    engine.set_catalog(catalog);
                    (described, is_known) = (wanted.iter().filter_map(resolve).collect(), true);
                }
                Err(error) => {
                    let error = root_cause(&error).to_string();
                    if std::mem::replace(&mut last_error, error.clone()) != error {
                        tracing::warn!("cannot discover the cluster's kinds: {error}");
                    }
                }
            }
        }
        if is_known {
            stored.into_iter().for_each(|stored| engine.set_inventory(stored));
            if let Some(rules) = pending_rules.take() {
                engine.set_rules(rules);
            }
            signals.work.notify_one();
            signals.rules_or_kinds_set.notify_one();
        }
        let running = engine.rules();
        let missing: Vec<_> = running.kinds().into_iter().filter(|name| resolve(name).is_none()).collect();
        let is_awaited = |name: &KindRef| !running.rules().all(|rule| rule.can_lack(name));
        let pause = match () {
            () if !is_known || !vanished.is_empty() || missing.iter().any(is_awaited) => WHILE_WAITING,
            () if !missing.is_empty() => WHILE_LACKING,
            () => OTHERWISE,
        };
        is_due = tokio::select! {
            Ok(()) = rules.changed() => {
                rules.mark_changed();
                false
            }
            Ok(()) = inventory.changed() => false,
            () = signals.kinds_changed.notified() => true,
            () = tokio::time::sleep(pause) => true,
        };
    }
}
