//! The controller, without its I/O.
//!
//! A driver tells the engine what watches and feeds report, starts and stops them as [`Engine::take_orders`] says, and
//! runs the passes that [`Engine::next_pass`] hands out. `live` drives it against a cluster and `memory` without one,
//! so a dry run or a test cannot disagree with the real thing.

mod cluster;
mod consent;
mod inventory;
mod memo;
mod outcome;
mod queue;
mod relevance;
mod state;
mod status;
mod turn;
mod watches;
mod writer;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use cluster::{ApiError, Cluster, Part, Rehearsal, Request, Verb, Write, is_immutable};
use foldhash::HashSet;
pub use inventory::{Inventory, Written};
use jiff::Timestamp;
use parking_lot::Mutex;
use queue::Cause;
use state::State;
pub use status::{Counters, LATENCY_BUCKETS, RuleStatus, Status, Trouble};
use turn::Turn;
pub use watches::{Order, WatchSpec};
pub use writer::{Pass, shortened};

use crate::{
    admission::Outcome,
    cache::{WatchId, WatchState},
    diagnostic::Diagnostic,
    endpoint::{Feed, Reading},
    eval::View,
    object::{Holder, Instance, Name, Stored, Version},
    rule::{self, Rule, RuleSet},
    schema::Catalog,
};

pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;
pub type DryRun = Arc<dyn Fn(Rehearsal) + Send + Sync>;

#[derive(Clone)]
pub struct Settings {
    pub instance: Instance,
    pub clock: Clock,
    /// If set, it is given each write, none is sent, and the engine goes on as if all had been.
    pub dry_run: Option<DryRun>,
    /// Treats every rule as `mode: audit`, so that each sees the cluster as it is. A dry run is still given each write.
    pub audit: bool,
    /// Whether the cache keeps only the fields that rules read.
    pub trim: bool,
    /// How many passes of one rule run at once, unless the rule says.
    pub rule_workers: usize,
}

impl Settings {
    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            instance: Instance::default(),
            clock: Arc::new(Timestamp::now),
            dry_run: None,
            audit: false,
            trim: true,
            rule_workers: usize::MAX,
        }
    }
}

fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// A handle. The lock is held for single reads and updates, never across an evaluation or a request.
#[derive(Clone)]
pub struct Engine {
    state: Arc<Mutex<State>>,
    settings: Arc<Settings>,
}

/// What the driver tells the engine.
impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self { state: Arc::new(Mutex::new(State::new(settings.clone()))), settings: settings.into() }
    }

    pub fn set_rules(&self, rules: RuleSet) {
        self.state.lock().set_rules(rules);
    }

    pub fn set_catalog(&self, catalog: Catalog) {
        let mut state = self.state.lock();
        if state.catalog.as_ref() != Some(&catalog) {
            let before: Vec<_> = state.lanes.values().map(|lane| lane.missing_kind.clone()).collect();
            state.catalog = Some(catalog);
            state.plan_watches();
            // A kind that has arrived may already be cached for another rule, and then no event announces its objects.
            let changed = state.lanes.iter().zip(before).filter(|((_, lane), missing)| lane.missing_kind != *missing);
            let changed: HashSet<_> = changed.map(|((name, _), _)| name.clone()).collect();
            state.wake_rules(&changed);
        }
    }

    /// Tells the engine what is stored. No rule writes until all that it may write is.
    pub fn set_inventory(&self, inventory: Inventory) {
        let mut state = self.state.lock();
        if state.inventory.as_ref() != Some(&inventory) {
            state.inventory = Some(inventory);
            state.plan_watches();
        }
    }

    pub fn begin_listing(&self, watch: WatchId) {
        self.state.lock().cache.tables.get_mut(&watch.table).into_iter().for_each(|table| table.begin_listing(watch));
    }

    /// A page of a listing.
    pub fn listed(&self, watch: WatchId, objects: impl IntoIterator<Item = Stored>) {
        // The lock is taken for each, since making the next one may take a while.
        for object in objects {
            let state = &mut *self.state.lock();
            let Some(table) = state.cache.tables.get_mut(&watch.table) else { return };
            // Whatever changed while a watch was down is found at once, like a start-up. A poll is only a slow watch.
            let is_broad = !rule::is_collection(&table.kind.api_version());
            table.observe(watch, object).into_iter().for_each(|change| state.dispatch(watch.table, change, is_broad));
        }
    }

    pub fn end_listing(&self, watch: WatchId, version: &Version) {
        let mut state = self.state.lock();
        let was_synced = state.cache.watch(watch).is_some_and(|watch| watch.state == WatchState::Synced);
        let changes = state.cache.tables.get_mut(&watch.table).map(|table| table.end_listing(watch, version));
        changes.into_iter().flatten().for_each(|change| state.dispatch(watch.table, change, true));
        if !was_synced {
            state.review_lanes(Some(watch));
        }
    }

    /// A whole listing at once.
    pub fn replace_all(&self, watch: WatchId, objects: Vec<Stored>, version: &Version) {
        self.begin_listing(watch);
        self.listed(watch, objects);
        self.end_listing(watch, version);
    }

    /// What a poll of a collection gave. After a failure the last items stay, as stale ones.
    pub fn polled(&self, watch: &WatchSpec, result: Result<Vec<serde_json::Value>, String>) {
        let stored =
            |item| Stored::whole(&watch.kind, &item, &self.settings.instance).map_err(|error| error.to_string());
        match result.and_then(|items| items.into_iter().map(stored).collect()) {
            Ok(items) => self.replace_all(watch.id, items, &Version::default()),
            Err(error) => self.set_watch_error(watch.id, Some(error)),
        }
    }

    /// Returns whether any rule could tell.
    pub fn changed(&self, watch: WatchId, object: Stored) -> bool {
        let mut state = self.state.lock();
        let change = state.cache.tables.get_mut(&watch.table).and_then(|table| table.observe(watch, object));
        change.map(|change| state.dispatch(watch.table, change, false)).is_some()
    }

    /// Takes an event for a version that the cache has already, such as the result of the engine's own write. Returns
    /// false if the event has news, or the watch no longer selects the object.
    pub fn confirmed(&self, watch: &WatchSpec, name: &Name, version: &Version) -> bool {
        let mut state = self.state.lock();
        let Some(table) = state.cache.tables.get_mut(&watch.id.table) else { return false };
        let known = table.get(name).filter(|known| known.version == *version && watch.scope.matches(known)).cloned();
        known.map(|known| table.observe_shared(watch.id, known)).is_some()
    }

    pub fn deleted(&self, watch: WatchId, name: &Name, version: &Version) {
        let mut state = self.state.lock();
        let change = state.cache.tables.get_mut(&watch.table).and_then(|table| table.forget(watch, name, version));
        change.into_iter().for_each(|change| state.dispatch(watch.table, change, false));
    }

    /// A watch cannot list or connect; with `None`, it has connected again where it left off.
    pub fn set_watch_error(&self, id: WatchId, error: Option<String>) {
        let mut state = self.state.lock();
        let Some(watch) = state.cache.tables.get_mut(&id.table).and_then(|table| table.watch_mut(id)) else { return };
        let new = match (&watch.state, error) {
            (WatchState::Listing | WatchState::Failed(_), Some(error)) => WatchState::Failed(error),
            (WatchState::Listing | WatchState::Failed(_), None) => return,
            (_, error) => error.map_or(WatchState::Synced, WatchState::Stale),
        };
        if std::mem::replace(&mut watch.state, new.clone()) != new {
            state.plan_watches();
        }
    }

    pub fn set_feed(&self, feed: &Feed, result: Result<Reading, String>) {
        let mut state = self.state.lock();
        let result = Some(result.map(|reading| (reading.value, reading.stale)));
        let Some(feed) = state.feeds.get_mut(feed).filter(|feed| feed.result != result) else { return };
        feed.result = result;
        let readers: Vec<Holder> = feed.readers.iter().cloned().collect();
        state.wake_readers(&readers, Cause::default());
    }

    /// Counts the rules that ran in one call of the webhook.
    pub fn count_admission(&self, ran: &[(Arc<str>, Outcome)], took: Duration) {
        let mut state = self.state.lock();
        for (rule, outcome) in ran {
            let Some(lane) = state.lanes.get_mut(rule) else { continue };
            lane.counters.count_pass(took);
            lane.counters.errors += u64::from(matches!(outcome, Outcome::Failed(_)));
        }
    }

    /// Lets a rule take back what it holds back now. Returns how many objects that is.
    pub fn confirm(&self, rule: &str) -> usize {
        let mut state = self.state.lock();
        let Some(consent) =
            state.lanes.get_mut(rule).map(|lane| &mut lane.consent).filter(|consent| consent.held_back() > 0)
        else {
            return 0;
        };
        let (count, holders) = (consent.held_back(), consent.grant());
        holders.iter().for_each(|holder| state.queue.wake(holder, Cause::default()));
        count
    }
}

/// What the driver asks of the engine.
impl Engine {
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn rules(&self) -> RuleSet {
        self.state.lock().rules.clone()
    }

    pub fn catalog(&self) -> Option<Catalog> {
        self.state.lock().catalog.clone()
    }

    /// What the engine takes to be stored.
    pub fn inventory(&self) -> Option<Inventory> {
        self.state.lock().inventory.clone()
    }

    /// Whether some rule cannot write until the inventory has been stored.
    pub fn awaits_inventory(&self) -> bool {
        self.state.lock().awaits_inventory
    }

    pub fn inventory_to_store(&self) -> Option<Inventory> {
        self.state.lock().inventory_to_store()
    }

    pub fn take_orders(&self) -> Vec<Order> {
        std::mem::take(&mut self.state.lock().orders)
    }

    /// The next piece of work, which must be run to its end.
    pub fn next_pass(&self) -> Option<Pass> {
        let (mut state, now) = (self.state.lock(), self.settings.now());
        state.queue.fire_timers(now);
        state.fire_schedules(now);
        let State { queue, lanes, .. } = &mut *state;
        let next = queue.next(now, |rule| {
            lanes.get(rule).map_or(usize::MAX, |lane| if lane.is_open() { lane.most_running } else { 0 })
        });
        let Some((holder, cause)) = next else {
            state.queue.shrink();
            return None;
        };
        Some(state.start(self, holder, cause, now))
    }

    /// When there will be work even if nothing changes.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let state = self.state.lock();
        state.next_scheduled.into_iter().chain(state.queue.next_timer()).min()
    }

    /// Whether every watch has synced or failed, and no pass runs or waits to.
    pub fn is_idle(&self) -> bool {
        self.state.lock().is_idle()
    }

    /// Whether some probe or remote lookup has yet to give its first result.
    pub fn awaits_feeds(&self) -> bool {
        self.state.lock().feeds.values().any(|feed| feed.result.is_none())
    }

    /// The holders of a rule whose objects it matches, or that are in trouble.
    pub fn holders(&self, rule: &str) -> Vec<Holder> {
        let state = self.state.lock();
        state
            .lanes
            .get(rule)
            .into_iter()
            .flat_map(|lane| lane.matched.iter().chain(lane.troubles.keys()))
            .cloned()
            .collect()
    }

    /// The object that a holder is named after, if the rule's watch has it.
    pub fn subject(&self, rule: &Rule, holder: &Holder) -> Result<Option<Arc<Stored>>, crate::eval::Halt> {
        let subject = Turn::unsubscribed(self, holder.clone(), rule.account.clone()).subject(rule)?;
        Ok(if let turn::Subject::Found(object) = subject { Some(object) } else { None })
    }

    /// Whether every rule's watches have synced or failed.
    pub fn is_synced(&self) -> bool {
        let state = self.state.lock();
        state.has_rules && state.catalog.is_some() && state.lanes.values().all(|lane| lane.is_synced)
    }

    /// The cache as a rule's account sees it. Reading it subscribes to nothing.
    pub fn view(&self, rule: &Rule, holder: &Holder) -> Arc<dyn View> {
        Arc::new(Turn::unsubscribed(self, holder.clone(), rule.account.clone()))
    }

    /// Rises whenever [`Self::rule_statuses`] may have changed.
    pub fn revision(&self) -> u64 {
        self.state.lock().revision
    }

    pub fn rule_statuses(&self) -> BTreeMap<Arc<str>, RuleStatus> {
        self.state.lock().rule_statuses()
    }

    /// Also counts the cache, which takes longer.
    pub fn status(&self) -> Status {
        self.state.lock().status()
    }

    /// The error that makes a holder fail, with its source line.
    pub fn error_of(&self, holder: &Holder) -> Option<Diagnostic> {
        self.state.lock().lanes.get(&holder.rule)?.errors.get(holder).cloned()
    }

    /// Every holder that is not where it wants to be.
    pub fn troubles(&self) -> BTreeMap<Holder, Trouble> {
        let state = self.state.lock();
        state
            .lanes
            .values()
            .flat_map(|lane| &lane.troubles)
            .map(|(holder, trouble)| (holder.clone(), trouble.clone()))
            .collect()
    }
}
