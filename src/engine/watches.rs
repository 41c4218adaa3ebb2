//! Keeps the fewest and narrowest watches that cover what the rules need.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Cause, Trouble,
    state::{Lane, State},
};
use crate::{
    cache::{Readiness, TableId, Watch, WatchId, WatchState},
    endpoint::{Collection, Feed},
    object::{Holder, KindRef, Name, Places, Projection, Query},
    rule::{self, Access},
    schema::{Kind, ResolveError, Schema},
};

/// Something for the driver to start or stop.
pub enum Order {
    Watch(WatchSpec),
    StopWatch(WatchId),
    Feed(Feed),
    StopFeed(Feed),
}

#[derive(Clone)]
pub struct WatchSpec {
    pub id: WatchId,
    pub account: Option<Arc<str>>,
    pub kind: Arc<Kind>,
    pub scope: Query,
    pub projection: Arc<Projection>,
    pub metadata_only: bool,
    /// Set where the kind is a polled collection.
    pub collection: Option<Arc<Collection>>,
}

#[derive(Default)]
struct Demand {
    scopes: BTreeSet<Query>,
    projection: Projection,
    has_marks: bool,
}

impl Demand {
    /// Past this many selectors in one place, one wider watch costs the API server and the engine less.
    const CROWD: usize = 16;

    /// Named objects keep their own watches, since rights can be granted by name.
    fn join_crowds(&mut self) {
        let mut places = BTreeMap::<_, Vec<&Query>>::new();
        self.scopes
            .iter()
            .filter(|scope| scope.name.is_none())
            .for_each(|scope| places.entry(&scope.namespace).or_default().push(scope));
        let crowds = places.into_values().filter(|scopes| scopes.len() > Self::CROWD);
        for joined in crowds.filter_map(|scopes| scopes.into_iter().cloned().reduce(Query::or)).collect::<Vec<_>>() {
            self.scopes.retain(|scope| scope.name.is_some() || scope.namespace != joined.namespace);
            self.scopes.insert(joined);
        }
    }
}

/// A collection, as a kind.
pub(super) fn kind_of(collection: &Collection) -> (KindRef, Arc<Kind>) {
    let name = rule::collection_kind(collection);
    let (group, version) = name.api_version.as_deref().and_then(|version| version.split_once('/')).unwrap_or_default();
    let kind = Kind {
        group: group.into(),
        version: version.into(),
        kind: name.kind.clone(),
        plural: name.kind.clone(),
        namespaced: collection.namespaced,
        has_status: false,
        has_scale: false,
        schema: Schema::any(),
    };
    (name, kind.into())
}

impl State {
    /// Runs after any change to the rules, the catalog or the inventory, and when a watch fails.
    pub(super) fn plan_watches(&mut self) {
        if self.catalog.is_none() {
            return;
        }
        let mut demands = BTreeMap::<TableId, Demand>::new();
        let mut lanes = std::mem::take(&mut self.lanes);
        self.triggers.clear();
        for lane in lanes.values_mut() {
            let rule = lane.rule.clone();
            (lane.scopes, lane.missing_kind, lane.declared) = (Vec::new(), None, self.declared_by(&rule));
            lane.reads.clear();
            lane.watched.clear();
            for need in
                rule.needs.iter().filter(|need| need.access.is_marking() || matches!(need.access, Access::Read(_)))
            {
                let kind = match self.resolve(&need.kind) {
                    Ok(kind) => kind,
                    Err(ResolveError::Unknown { .. }) if rule.can_lack(&need.kind) => continue,
                    Err(error) => {
                        lane.missing_kind.get_or_insert(error);
                        continue;
                    }
                };
                let table = self.cache.table_for(rule.account.as_ref(), &kind);
                let demand = demands.entry(table).or_default();
                let scope = match &need.access {
                    Access::Read(projection) => {
                        demand.projection.extend(projection);
                        if rule::is_collection(&kind.api_version()) {
                            Query::default()
                        } else {
                            need.scope.served(&kind)
                        }
                    }
                    _ => self.marked(&kind, need.scope.namespace.as_ref(), need.scope.name.as_ref()),
                };
                let read = lane.reads.entry(table).or_insert_with(Projection::identity);
                match &need.access {
                    Access::Read(projection) => read.extend(projection),
                    // What a holder sees of its target depends on the layers in the record.
                    Access::Apply | Access::Patch => *read = Projection::Whole,
                    _ => {}
                }
                demand.has_marks |= need.access.is_marking();
                demand.scopes.insert(scope.clone());
                lane.scopes.push((table, scope));
            }
            for (watch, kind) in
                rule.watch().into_iter().flat_map(|watch| watch.kinds.iter().map(move |kind| (watch, kind)))
            {
                let Ok(kind) = self.resolve(kind) else { continue };
                let table = self.cache.table_for(rule.account.as_ref(), &kind);
                let watcher =
                    Holder { rule: rule.name.clone(), object: Some((kind.kind.as_str().into(), Name::new("", ""))) };
                for scope in watch.scopes(None).iter().map(|scope| scope.served(&kind)) {
                    self.triggers.entry(table).or_default().subscribe(&scope, &watcher);
                    lane.watched.push((table, scope));
                }
            }
        }
        self.declared = lanes.values().flat_map(|lane| lane.declared.iter().cloned()).collect();
        self.lanes = lanes;
        for written in self.inventory.clone().into_iter().flatten() {
            let Some((kind, account)) = self.sweeper_of(&written) else { continue };
            let table = self.cache.table_for(account.as_ref(), &kind);
            let scope = self.marked(&kind, written.namespace.as_ref(), written.name.as_ref());
            let demand = demands.entry(table).or_default();
            demand.has_marks = true;
            demand.scopes.insert(scope.clone());
            self.lanes.get_mut(&written.rule).into_iter().for_each(|lane| lane.scopes.push((table, scope.clone())));
        }
        for table in self.cache.tables.keys().copied().collect::<Vec<_>>() {
            self.meet(table, demands.remove(&table).unwrap_or_default());
        }
        self.review_lanes(None);
    }

    fn meet(&mut self, id: TableId, mut demand: Demand) {
        let Some(name) = self.cache.tables.get(&id).map(|table| KindRef::exactly(&table.kind)) else { return };
        let (served, collection) =
            (self.resolve(&name).ok(), self.collections.get(&name).map(|(_, collection)| collection.clone()));
        let Some(table) = self.cache.tables.get_mut(&id) else { return };
        demand.join_crowds();
        if !self.settings.trim || collection.is_some() {
            demand.projection = Projection::Whole;
        }
        // Cached objects lack the fields that a new rule reads, or carry an old schema, so they are listed again.
        let is_outdated =
            !table.projection.includes(&demand.projection) || served.as_ref().is_some_and(|kind| *kind != table.kind);
        if is_outdated {
            Arc::make_mut(&mut table.projection).extend(&demand.projection);
            table.kind = served.unwrap_or_else(|| table.kind.clone());
        }
        let metadata_only = table.projection.is_only_metadata() && !demand.has_marks;
        let is_kept = |watch: &&Watch| {
            !is_outdated && demand.scopes.contains(&watch.scope) && (metadata_only || !watch.metadata_only)
        };
        let (kept, stopped): (Vec<&Watch>, Vec<&Watch>) = table.watches().partition(is_kept);
        let kept: BTreeMap<&Query, &WatchState> = kept.iter().map(|watch| (&watch.scope, &watch.state)).collect();
        // One rule's watch may be forbidden where another's narrower one is not.
        let has_failed = |scope: &Query| matches!(kept.get(scope), Some(WatchState::Failed(_)));
        let is_wider = |other: &Query, scope: &Query| other.covers(scope) && (other < scope || !scope.covers(other));
        let demanded: Places<&Query> = demand.scopes.iter().collect();
        let is_needed = |scope: &&Query| {
            !kept.contains_key(scope)
                && !demanded.around(scope).any(|other| is_wider(other, scope) && !has_failed(other))
        };
        let started: Vec<Query> = demand.scopes.iter().filter(is_needed).cloned().collect();
        let stopped: Vec<WatchId> = stopped.iter().map(|watch| watch.id).collect();
        let (account, kind, projection) = (table.account.clone(), table.kind.clone(), table.projection.clone());

        for watch in stopped {
            self.orders.push(Order::StopWatch(watch));
            let changes = self.cache.tables.get_mut(&id).map(|table| table.remove_watch(watch));
            changes.into_iter().flatten().for_each(|change| self.dispatch_eviction(id, &change));
        }
        for scope in started {
            let watch = self.cache.new_watch_id(id);
            self.cache
                .tables
                .get_mut(&id)
                .into_iter()
                .for_each(|table| table.add_watch(Watch::new(watch, scope.clone(), metadata_only)));
            let (account, kind, projection, collection) =
                (account.clone(), kind.clone(), projection.clone(), collection.clone());
            self.orders.push(Order::Watch(WatchSpec {
                id: watch,
                account,
                kind,
                scope,
                projection,
                metadata_only,
                collection,
            }));
        }
        if demand.scopes.is_empty() {
            let readers: Vec<_> =
                self.cache.tables.remove(&id).iter().flat_map(|table| table.readers().cloned()).collect();
            readers.iter().for_each(|reader| self.queue.wake(reader, Cause::BROAD));
        }
    }

    /// Works out which rules can run, and lets those that waited for a watch or a kind try again. If only one
    /// watch has changed, it looks only at the rules that this one serves.
    pub(super) fn review_lanes(&mut self, changed: Option<WatchId>) {
        let changed = changed.and_then(|id| self.cache.watch(id));
        let is_served = |lane: &&mut Lane| {
            let serves = |watch: &Watch| {
                lane.scopes.iter().any(|(table, scope)| *table == watch.id.table && watch.scope.covers(scope))
            };
            changed.is_none_or(serves)
        };
        for lane in self.lanes.values_mut().filter(is_served) {
            let mut obstacle = lane.missing_kind.as_ref().map(|error| match error {
                ResolveError::Unknown { .. } => Trouble::Waiting(format!("waiting for a CRD: {error}")),
                ResolveError::Ambiguous { .. } => Trouble::Failing(error.to_string()),
            });
            lane.is_synced = true;
            for (table, scope) in &lane.scopes {
                match self.cache.tables.get(table).map(|table| table.readiness(scope)) {
                    Some(Readiness::Listing) => lane.is_synced = false,
                    Some(Readiness::Failed(error) | Readiness::Stale(error)) => {
                        obstacle = Some(Trouble::Failing(error))
                    }
                    Some(Readiness::Ready) | None => {}
                }
            }
            lane.is_recorded = self.inventory.as_ref().is_some_and(|stored| lane.declared.is_subset(stored));
            if let Some(trouble) = obstacle.as_ref().filter(|_| obstacle != lane.obstacle) {
                tracing::warn!(rule = &*lane.rule.name, "{}", trouble.text());
            }
            lane.obstacle = obstacle;
        }
        self.awaits_inventory = self.lanes.values().any(|lane| !lane.is_recorded);
        for holder in std::mem::take(&mut self.parked) {
            self.queue.wake(&holder, Cause::BROAD);
        }
        self.revision += 1;
    }
}
