//! All that the engine knows, and who must run again when it changes.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    Cause, Counters, Inventory, Order, Settings, Trouble,
    consent::Consent,
    memo::{Memo, Subscription},
    queue::Queue,
    relevance::Relevance,
    watches::kind_of,
};
use crate::{
    cache::{Cache, Change, Indexes, Table, TableId, WatchState},
    diagnostic::Diagnostic,
    endpoint::{Collection, Feed},
    object::{Holder, KindRef, Name, Projection, Query, Stored},
    rule::{Rule, RuleSet},
    schema::{Catalog, Kind, ResolveError},
    units::labels::Selector,
};

pub struct State {
    pub settings: Settings,
    /// Selects what this instance has marked.
    pub mark: Selector,
    pub rules: RuleSet,
    pub has_rules: bool,
    pub lanes: BTreeMap<Arc<str>, Lane>,
    /// None until discovery has answered.
    pub catalog: Option<Catalog>,
    pub collections: HashMap<KindRef, (Arc<Kind>, Arc<Collection>)>,
    /// As stored; none until it has been read.
    pub inventory: Option<Inventory>,
    /// What the current rules need to have in it.
    pub declared: Inventory,
    pub cache: Cache,
    /// For each table, the rules that watch it, as readers of their selectors.
    pub triggers: HashMap<TableId, Indexes>,
    /// The earliest time of any rule's schedule.
    pub next_scheduled: Option<Timestamp>,
    /// Some rule cannot write until the inventory has been stored.
    pub awaits_inventory: bool,
    pub feeds: HashMap<Feed, FeedState>,
    pub queue: Queue,
    pub memos: HashMap<Holder, Memo>,
    /// Holders that wait for a watch to sync or a kind to arrive.
    pub parked: HashSet<Holder>,
    /// Holders whose scheduled time has come, and that have not started on it.
    pub due: HashSet<Holder>,
    /// Holders whose rule has changed, so that a `held` condition may have been true for longer than they know.
    pub edited: HashSet<Holder>,
    /// The writes under way, with their holder and depth. A watch can report one before its reply arrives.
    pub writing: HashMap<(TableId, Name), (Holder, u32)>,
    /// What changed while a holder was writing it. Whether that must wake the holder is known when its pass ends.
    pub own_changes: HashMap<Holder, Vec<(TableId, Name, Cause)>>,
    /// The rules that have been reported as gone.
    pub gone: HashSet<Arc<str>>,
    pub orders: Vec<Order>,
    /// Rises whenever the status may have changed.
    pub revision: u64,
}

/// One rule's part of the state.
pub struct Lane {
    pub rule: Arc<Rule>,
    pub most_running: usize,
    /// What it needs watched.
    pub scopes: Vec<(TableId, Query)>,
    /// The fields that it reads of each table.
    pub reads: HashMap<TableId, Projection>,
    /// The scopes of its `watch`.
    pub watched: Vec<(TableId, Query)>,
    pub declared: Inventory,
    pub missing_kind: Option<ResolveError>,
    /// None of its watches is still making its first listing.
    pub is_synced: bool,
    /// The stored inventory has all that it may write.
    pub is_recorded: bool,
    pub obstacle: Option<Trouble>,
    pub matched: HashSet<Holder>,
    pub troubles: HashMap<Holder, Trouble>,
    /// The errors behind the failing ones, with their source lines.
    pub errors: HashMap<Holder, Diagnostic>,
    pub consent: Consent,
    pub next_scheduled: Option<Timestamp>,
    pub counters: Counters,
}

#[derive(Default)]
pub struct FeedState {
    /// The value, and whether it is stale; none until the first arrives.
    pub result: Option<Result<(Value, bool), String>>,
    pub readers: HashSet<Holder>,
}

impl Lane {
    fn new(rule: Arc<Rule>) -> Self {
        Self {
            rule,
            most_running: 0,
            scopes: Vec::new(),
            reads: HashMap::default(),
            declared: Inventory::new(),
            watched: Vec::new(),
            missing_kind: None,
            is_synced: false,
            is_recorded: false,
            obstacle: None,
            matched: HashSet::default(),
            troubles: HashMap::default(),
            errors: HashMap::default(),
            consent: Consent::default(),
            next_scheduled: None,
            counters: Counters::default(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_synced && self.is_recorded
    }
}

impl State {
    pub fn new(settings: Settings) -> Self {
        let mut rules = RuleSet::default();
        rules.incomplete = true;
        Self {
            mark: settings.instance.selector(),
            settings,
            rules,
            has_rules: false,
            lanes: BTreeMap::new(),
            catalog: None,
            collections: HashMap::default(),
            inventory: None,
            declared: Inventory::new(),
            cache: Cache::default(),
            triggers: HashMap::default(),
            next_scheduled: None,
            awaits_inventory: false,
            feeds: HashMap::default(),
            queue: Queue::default(),
            memos: HashMap::default(),
            parked: HashSet::default(),
            due: HashSet::default(),
            edited: HashSet::default(),
            writing: HashMap::default(),
            own_changes: HashMap::default(),
            gone: HashSet::default(),
            orders: Vec::new(),
            revision: 0,
        }
    }

    pub fn resolve(&self, kind: &KindRef) -> Result<Arc<Kind>, ResolveError> {
        match (self.collections.get(kind), &self.catalog) {
            (Some((kind, _)), _) => Ok(kind.clone()),
            (None, Some(catalog)) => kind.resolve(catalog),
            (None, None) => kind.resolve(&Catalog::default()),
        }
    }

    /// Swaps the rules whole. Only those that changed are evaluated again.
    pub fn set_rules(&mut self, rules: RuleSet) {
        let (mut old, now) = (std::mem::take(&mut self.lanes), self.settings.now());
        let mut changed = Vec::new();
        for rule in rules.rules() {
            let earlier = old.remove(&rule.name);
            let is_changed = earlier.as_ref().is_none_or(|lane| lane.rule.digest != rule.digest);
            let mut lane = earlier.unwrap_or_else(|| Lane::new(rule.clone()));
            if is_changed {
                lane.most_running =
                    if rule.is_serial() { 1 } else { rule.workers.unwrap_or(self.settings.rule_workers) };
                lane.next_scheduled = rule.schedule.as_ref().and_then(|schedule| schedule.next_after(now));
                lane.consent.revoke();
                self.edited.extend(lane.matched.iter().filter(|_| !rule.facts.clocks.is_empty()).cloned());
                changed.push(rule.name.clone());
            }
            lane.rule = rule.clone();
            self.lanes.insert(rule.name.clone(), lane);
        }
        let collections = rules.bundles().iter().flat_map(|bundle| bundle.endpoints.collections());
        self.collections = collections
            .map(|collection| (kind_of(collection), collection))
            .map(|((name, kind), collection)| (name, (kind, collection.clone())))
            .collect();
        (self.rules, self.has_rules) = (rules, true);
        self.next_scheduled = self.lanes.values().filter_map(|lane| lane.next_scheduled).min();
        self.gone.retain(|rule| !self.lanes.contains_key(rule));
        self.plan_watches();

        // What the holders of a removed rule have read is let go by their last pass.
        let left = (!old.is_empty()).then(|| self.memos.keys().filter(|holder| old.contains_key(&holder.rule)));
        left.into_iter().flatten().for_each(|holder| self.queue.resume(holder, Cause::BROAD));
        let held = self.cache.held_by_rule().keys().filter(|rule| !self.lanes.contains_key(*rule)).cloned();
        let affected: HashSet<Arc<str>> = changed.into_iter().chain(old.into_keys()).chain(held).collect();
        self.wake_rules(&affected);
    }

    /// Wakes every holder that these rules have or could have.
    pub fn wake_rules(&mut self, rules: &HashSet<Arc<str>>) {
        let mut holders: Vec<Holder> = Vec::new();
        for rule in rules {
            holders.extend(self.cache.holdings_of_rule(rule).map(|(holder, ..)| holder.clone()));
            let Some(lane) = self.lanes.get(rule) else { continue };
            holders.extend(lane.matched.iter().chain(lane.troubles.keys()).cloned());
            for (table, scope) in
                lane.watched.iter().filter_map(|(id, scope)| Some((self.cache.tables.get(id)?, scope)))
            {
                let kind: Arc<str> = table.kind.kind.as_str().into();
                let selected = table.objects_in(scope);
                holders.extend(
                    selected.map(|it| Holder { rule: rule.clone(), object: Some((kind.clone(), it.name.clone())) }),
                );
            }
            holders.extend(lane.rule.subject.is_none().then(|| Holder { rule: rule.clone(), object: None }));
        }
        holders.iter().for_each(|holder| self.queue.resume(holder, Cause::BROAD));
    }

    /// Wakes whoever watches, read or holds a changed object.
    pub fn dispatch(&mut self, table: TableId, change: Change, is_broad: bool) {
        let (writer, depth) = self.writing.get(&(table, change.name().clone())).cloned().unzip();
        let lost_marks = change.after.as_ref().is_none_or(|after| after.holders.is_empty());
        if let Some(before) = change.before.as_ref().filter(|_| depth.is_none() && lost_marks) {
            for holder in &before.holders {
                let stripped = &mut self.memos.entry(holder.clone()).or_default().stripped;
                stripped.retain(|earlier| earlier.name != before.name || earlier.kind.kind != before.kind.kind);
                stripped.push(before.clone());
            }
        }
        let cause = Cause { is_broad, depth: depth.unwrap_or_default() };
        self.wake_for(table, &change, cause, writer.filter(|_| !is_broad));
    }

    /// An object has left the cache only because its watch was stopped.
    pub fn dispatch_eviction(&mut self, table: TableId, change: &Change) {
        self.wake_for(table, change, Cause::BROAD, None);
    }

    /// A holder for each rule whose `watch` selects an object.
    fn watchers<'a>(&'a self, table: TableId, object: &'a Stored) -> impl Iterator<Item = Holder> {
        let watchers = self.triggers.get(&table).into_iter().flat_map(|triggers| triggers.readers_of(object));
        watchers.map(|Holder { rule, object: watched }| Holder {
            rule: rule.clone(),
            object: watched.as_ref().map(|(kind, _)| (kind.clone(), object.name.clone())),
        })
    }

    fn wake_for(&mut self, table: TableId, change: &Change, cause: Cause, writer: Option<Holder>) {
        self.cache.note(table, change);
        self.revision += 1;
        let watchers: Vec<Holder> = change.versions().flat_map(|object| self.watchers(table, object)).collect();
        let mut relevance =
            Relevance::new(table, self.cache.tables.get(&table).map(|table| &*table.projection), change);
        let mut concerns = |rule: &Arc<str>| relevance.concerns(self.lanes.get(rule));
        let holders = change.versions().flat_map(|object| &object.holders);
        let mut concerns_writer = false;
        for holder in watchers.iter().filter(|holder| concerns(&holder.rule)).chain(holders) {
            if writer.as_ref() == Some(holder) {
                concerns_writer = true;
            } else {
                self.queue.wake(holder, cause);
            }
        }
        if let Some(writer) = writer.filter(|_| concerns_writer) {
            self.own_changes.entry(writer).or_default().push((table, change.name().clone(), cause));
        }
        let readers: Vec<Holder> = change.readers.iter().filter(|reader| concerns(&reader.rule)).cloned().collect();
        self.wake_readers(&readers, cause);
    }

    /// A change is broad for a rule when several of its holders have read the same thing.
    pub fn wake_readers(&mut self, readers: &[Holder], cause: Cause) {
        let mut first_of = HashMap::default();
        let several = readers.iter().filter(|reader| *first_of.entry(&reader.rule).or_insert(*reader) != *reader);
        let broad: HashSet<&Arc<str>> = several.map(|reader| &reader.rule).collect();
        for reader in readers {
            self.queue.wake(reader, Cause { is_broad: cause.is_broad || broad.contains(&reader.rule), ..cause });
        }
    }

    pub fn unsubscribe(&mut self, holder: &Holder, subscription: Subscription) {
        match subscription {
            Subscription::Query(table, query) => {
                self.cache.tables.get_mut(&table).into_iter().for_each(|table| table.unsubscribe(&query, holder));
            }
            Subscription::Feed(feed) => {
                if self
                    .feeds
                    .get_mut(&feed)
                    .is_some_and(|state| state.readers.remove(holder) && state.readers.is_empty())
                {
                    self.feeds.remove(&feed);
                    self.orders.push(Order::StopFeed(feed));
                }
            }
        }
    }

    pub fn fire_schedules(&mut self, now: Timestamp) {
        if self.next_scheduled.is_none_or(|time| time > now) {
            return;
        }
        for lane in self.lanes.values_mut().filter(|lane| lane.next_scheduled.is_some_and(|time| time <= now)) {
            // A time that passed while this replica stood by, or slept, was missed.
            let is_missed = lane.next_scheduled.is_some_and(|time| now.duration_since(time).as_secs() >= 60);
            lane.next_scheduled = lane.rule.schedule.as_ref().and_then(|schedule| schedule.next_after(now));
            for holder in lane.matched.iter().filter(|_| !is_missed) {
                self.due.insert(holder.clone());
                self.queue.wake(holder, Cause::default());
            }
        }
        self.next_scheduled = self.lanes.values().filter_map(|lane| lane.next_scheduled).min();
    }

    pub fn is_idle(&self) -> bool {
        let is_listing = |table: &Table| table.watches().any(|watch| watch.state == WatchState::Listing);
        self.has_rules
            && self.catalog.is_some()
            && self.inventory.is_some()
            && self.queue.is_idle()
            && !self.cache.tables.values().any(is_listing)
    }
}
