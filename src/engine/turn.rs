//! One holder's access to the engine's state during a pass. Each read subscribes under the same lock, so no change
//! can fall between the two.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;
use serde_json::Value;

use super::{Engine, Order, memo::Subscription, state::State};
use crate::{
    cache::{Readiness, TableId},
    diagnostic::Diagnostic,
    endpoint::Feed,
    eval::{Halt, View},
    object::{Garbled, Holder, KindRef, Name, Projection, Query, Stored},
    rule::Rule,
    schema::{Kind, ResolveError},
};

pub struct Turn {
    pub engine: Engine,
    pub holder: Holder,
    pub account: Option<Arc<str>>,
    subscribes: bool,
    pub seen: Mutex<Seen>,
}

#[derive(Default)]
pub struct Seen {
    pub subscriptions: HashSet<Subscription>,
    /// Why something that it read may be out of date.
    pub staleness: Option<String>,
    /// It waits for a first result, which is no news worth a write.
    pub is_warming: bool,
}

/// The object that a holder is named after.
pub enum Subject {
    /// The rule watches nothing, and this is its one holder.
    Nothing,
    Found(Arc<Stored>),
    /// It is not in the cache: deleted, or not selected. Without a kind, the rule no longer watches its kind.
    Missing(Option<Arc<Kind>>),
}

/// Marks a write as the engine's own for as long as it is kept.
pub struct Writing<'a>(&'a Turn, Option<(TableId, Name)>);

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.1.take().map(|key| self.0.engine.state.lock().writing.remove(&key));
    }
}

impl Turn {
    pub fn new(engine: &Engine, holder: Holder, account: Option<Arc<str>>) -> Self {
        Self { engine: engine.clone(), holder, account, subscribes: true, seen: Mutex::default() }
    }

    pub fn unsubscribed(engine: &Engine, holder: Holder, account: Option<Arc<str>>) -> Self {
        Self { subscribes: false, ..Self::new(engine, holder, account) }
    }

    fn park(&self, state: &mut State) {
        state.parked.extend(self.subscribes.then(|| self.holder.clone()));
    }

    /// The table that can answer `query`, once a watch that covers it has synced.
    fn ready_table(&self, state: &mut State, kind: &Kind, query: &Query) -> Result<TableId, Halt> {
        let id = state.cache.find_table(self.account.as_deref(), kind);
        let readiness = id.and_then(|id| Some((id, state.cache.tables.get(&id)?.readiness(query))));
        if let Some((id, Readiness::Ready)) = readiness {
            return Ok(id);
        }
        self.park(state);
        match readiness {
            Some((id, Readiness::Stale(error))) => {
                self.seen.lock().staleness = Some(error);
                Ok(id)
            }
            Some((_, Readiness::Failed(error))) if crate::rule::is_collection(&kind.api_version()) => {
                Err(Halt::Waiting(error))
            }
            Some((_, Readiness::Failed(error))) => Err(Diagnostic::general(error).into()),
            _ => {
                self.seen.lock().is_warming = true;
                Err(Halt::Waiting(format!("waiting for the first listing of {}", kind.plural)))
            }
        }
    }

    fn subscribe(&self, state: &mut State, id: TableId, query: &Query) {
        if let Some(table) = state.cache.tables.get_mut(&id).filter(|_| self.subscribes) {
            self.seen.lock().subscriptions.insert(Subscription::Query(id, table.subscribe(query, &self.holder)));
        }
    }

    /// Needs no subscription: the rule's `watch` wakes the holder.
    pub fn subject(&self, rule: &Rule) -> Result<Subject, Halt> {
        let (watch, (kind, name)) = match (rule.watch(), &self.holder.object) {
            (None, None) if rule.admit.is_none() => return Ok(Subject::Nothing),
            (Some(watch), Some(object)) => (watch, object),
            _ => return Ok(Subject::Missing(None)),
        };
        let Some(kind) = watch.kinds.iter().find(|watched| *watched.kind == **kind) else {
            return Ok(Subject::Missing(None));
        };
        let kind = self.kind(kind)?;
        let state = &mut *self.engine.state.lock();
        let table = state.cache.find_table(self.account.as_deref(), &kind);
        let mut watched = state.lanes.get(&rule.name).into_iter().flat_map(|lane| &lane.watched);
        let Some((_, scope)) = watched.find(|(id, scope)| Some(*id) == table && scope.allows_name(name)).cloned()
        else {
            return Ok(Subject::Missing(Some(kind)));
        };
        let id = self.ready_table(state, &kind, &scope)?;
        let found = state.cache.tables.get(&id).and_then(|table| table.get(name)).cloned();
        Ok(found.map_or(Subject::Missing(Some(kind)), Subject::Found))
    }

    /// An output, if the cache has it. One that the holder does not hold is subscribed to, as nothing else would wake it.
    pub fn output(&self, kind: &Kind, name: &Name, subscribe_if_absent: bool) -> Result<Option<Arc<Stored>>, Halt> {
        let state = &mut *self.engine.state.lock();
        let query = Query::default().narrowed_to(name);
        let id = self.ready_table(state, kind, &Query { labels: state.mark.clone(), ..query.clone() })?;
        let found = state.cache.tables.get(&id).and_then(|table| table.get(name)).cloned();
        if found.as_ref().map_or(subscribe_if_absent, |found| !found.holders.contains(&self.holder)) {
            self.subscribe(state, id, &query);
        }
        Ok(found)
    }

    /// What the holder holds, each with the account that sees it.
    pub fn holdings(&self) -> Vec<(Arc<Stored>, Option<Arc<str>>)> {
        let state = self.engine.state.lock();
        state.cache.held_by(&self.holder).map(|(table, object)| (object.clone(), table.account.clone())).collect()
    }

    pub fn may_take_back(&self, count: usize, is_broad: bool) -> bool {
        let state = &mut *self.engine.state.lock();
        let held = state.cache.held(&self.holder.rule).layered;
        let is_broad = is_broad || state.queue.is_broad(&self.holder);
        state.lanes.get_mut(&self.holder.rule).is_some_and(|lane| lane.consent.ask(&self.holder, count, held, is_broad))
    }

    pub fn writing(&self, kind: &Kind, name: &Name, depth: u32) -> Writing<'_> {
        let mut state = self.engine.state.lock();
        let key = state.cache.find_table(self.account.as_deref(), kind).map(|table| (table, name.clone()));
        state.writing.extend(key.clone().map(|key| (key, (self.holder.clone(), depth + 1))));
        Writing(self, key)
    }

    /// Puts a reply into the cache, so that the next evaluation sees it whether or not the watch has caught up.
    pub fn learn(&self, kind: &Arc<Kind>, json: &[u8], is_rehearsed: bool) -> Result<Arc<Stored>, Garbled> {
        let state = &mut *self.engine.state.lock();
        let id = state.cache.find_table(self.account.as_deref(), kind);
        let mut table = id.and_then(|id| state.cache.tables.get_mut(&id));
        let projection = table.as_ref().map_or(&Projection::Whole, |table| &table.projection);
        let object = Stored::from_json(kind, json, projection, &self.engine.settings.instance)?;
        let object = match &mut table {
            Some(table) => table.twins.share(object),
            None => Arc::new(object),
        };
        if let Some((id, change)) = id.zip(table.and_then(|table| table.learn(object.clone(), is_rehearsed))) {
            state.dispatch(id, change, false);
        }
        Ok(object)
    }

    pub fn bury(&self, object: &Stored) {
        let state = &mut *self.engine.state.lock();
        let Some(id) = state.cache.find_table(self.account.as_deref(), &object.kind) else { return };
        let change = state.cache.tables.get_mut(&id).and_then(|table| table.bury(object));
        change.into_iter().for_each(|change| state.dispatch(id, change, false));
    }
}

impl View for Turn {
    fn kind(&self, kind: &KindRef) -> Result<Arc<Kind>, Halt> {
        let state = &mut *self.engine.state.lock();
        state.resolve(kind).map_err(|error| {
            self.park(state);
            match error {
                ResolveError::Unknown { .. } => Halt::Waiting(format!("waiting for a CRD: {error}")),
                ResolveError::Ambiguous { .. } => Diagnostic::general(error.to_string()).into(),
            }
        })
    }

    fn find(&self, kind: &Arc<Kind>, query: &Query) -> Result<Vec<Arc<Stored>>, Halt> {
        let state = &mut *self.engine.state.lock();
        let id = self.ready_table(state, kind, query)?;
        self.subscribe(state, id, query);
        let mut found = state.cache.tables.get_mut(&id).map(|table| table.find(query)).unwrap_or_default();
        // Only a holder's own patch can hide an object from a query, and only by its labels or fields.
        if !query.labels.is_empty() || !query.fields.is_empty() {
            let count = found.len();
            found.extend(state.cache.held_in(&self.holder, id, query).cloned());
            if found.len() > count {
                found.sort_by(|a, b| a.name.cmp(&b.name));
                found.dedup_by(|a, b| a.name == b.name);
            }
        }
        Ok(found)
    }

    fn feed(&self, feed: &Feed) -> Result<Value, Halt> {
        let state = &mut *self.engine.state.lock();
        let mut seen = self.seen.lock();
        if self.subscribes {
            state.orders.extend((!state.feeds.contains_key(feed)).then(|| Order::Feed(feed.clone())));
            state.feeds.entry(feed.clone()).or_default().readers.insert(self.holder.clone());
            seen.subscriptions.insert(Subscription::Feed(feed.clone()));
        }
        match state.feeds.get(feed).and_then(|feed| feed.result.as_ref()) {
            Some(Ok((value, is_stale))) => {
                seen.staleness =
                    seen.staleness.take().or(is_stale.then(|| format!("the last reading of {feed} failed")));
                Ok(value.clone())
            }
            Some(Err(error)) => Err(Halt::Waiting(format!("{feed}: {error}"))),
            None => {
                seen.is_warming = true;
                Err(Halt::Waiting(format!("waiting for the first result of {feed}")))
            }
        }
    }
}
