//! The objects of one kind, fed by watches that may overlap and by the engine's own writes.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashSet;
use smallvec::SmallVec;

use super::{WatchId, index::Indexes};
use crate::{
    object::{Holder, Name, Places, Projection, Query, Stored, Twins, Version},
    schema::Kind,
};

pub struct Table {
    pub kind: Arc<Kind>,
    pub account: Option<Arc<str>>,
    pub projection: Arc<Projection>,
    watches: BTreeMap<WatchId, Watch>,
    places: Places<WatchId>,
    entries: BTreeMap<Name, Entry>,
    indexes: Indexes,
    pub twins: Twins,
}

struct Entry {
    object: Arc<Stored>,
    /// The engine knows it to be deleted, and keeps it so that a lagging watch cannot bring it back.
    is_gone: bool,
    /// The watches that have delivered it, or are about to. It is dropped when the last lets go.
    watches: SmallVec<[WatchId; 2]>,
}

pub struct Watch {
    pub id: WatchId,
    pub scope: Query,
    pub metadata_only: bool,
    pub state: WatchState,
    /// How far it has delivered.
    cursor: Version,
    /// What the listing under way has delivered.
    listed: Option<HashSet<Name>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WatchState {
    Listing,
    Synced,
    /// It has never synced.
    Failed(String),
    /// It synced once, and its objects may be out of date.
    Stale(String),
}

/// How far the answer to a query can be trusted.
pub enum Readiness {
    Ready,
    Stale(String),
    Listing,
    Failed(String),
}

/// A change that rules could see.
pub struct Change {
    pub before: Option<Arc<Stored>>,
    pub after: Option<Arc<Stored>>,
    name: Name,
    /// Those who read a query that the object matched or now matches.
    pub readers: Vec<Holder>,
}

impl Change {
    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn versions(&self) -> impl Iterator<Item = &Arc<Stored>> {
        self.before.iter().chain(&self.after)
    }
}

impl Watch {
    pub fn new(id: WatchId, scope: Query, metadata_only: bool) -> Self {
        Self { id, scope, metadata_only, state: WatchState::Listing, cursor: Version::default(), listed: None }
    }
}

impl Table {
    pub(super) fn new(kind: Arc<Kind>, account: Option<Arc<str>>) -> Self {
        let projection = Arc::new(Projection::identity());
        let (watches, places, entries, indexes, twins) = Default::default();
        Self { kind, account, projection, watches, places, entries, indexes, twins }
    }

    pub fn get(&self, name: &Name) -> Option<&Arc<Stored>> {
        self.entries.get(name).filter(|entry| !entry.is_gone).map(|entry| &entry.object)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<Stored>> {
        self.entries.values().filter(|entry| !entry.is_gone).map(|entry| &entry.object)
    }

    /// The objects that a scope selects, found without making an index.
    pub fn objects_in<'a>(&'a self, scope: &'a Query) -> impl Iterator<Item = &'a Arc<Stored>> {
        let present = self.entries.range(scope.span(&self.kind)).filter(|(_, entry)| !entry.is_gone);
        present.map(|(_, entry)| &entry.object).filter(|object| scope.matches(object))
    }

    pub fn readiness(&self, query: &Query) -> Readiness {
        let near = self.places.around(query).filter_map(|id| self.watches.get(id));
        let covering = near.filter(|watch| watch.scope.covers(query));
        let rank = |watch: &&Watch| match watch.state {
            WatchState::Synced => 0,
            WatchState::Stale(_) => 1,
            WatchState::Listing => 2,
            WatchState::Failed(_) => 3,
        };
        match covering.min_by_key(rank).map(|watch| &watch.state) {
            Some(WatchState::Synced) => Readiness::Ready,
            Some(WatchState::Stale(error)) => Readiness::Stale(error.clone()),
            Some(WatchState::Failed(error)) => Readiness::Failed(error.clone()),
            Some(WatchState::Listing) | None => Readiness::Listing,
        }
    }

    pub fn find(&mut self, query: &Query) -> Vec<Arc<Stored>> {
        if let Some(name) = query.name.as_ref().filter(|_| query.namespace.is_some() || !self.kind.namespaced) {
            let name = Name::new(query.namespace.as_deref().unwrap_or_default(), name);
            return self.get(&name).filter(|object| query.matches(object)).cloned().into_iter().collect();
        }
        let all = self.entries.values().filter(|entry| !entry.is_gone).map(|entry| &entry.object);
        let candidates = self.indexes.candidates(query, all).filter_map(|name| self.entries.get(name));
        candidates.filter(|entry| query.matches_metadata(&entry.object)).map(|entry| entry.object.clone()).collect()
    }

    pub fn subscribe(&mut self, query: &Query, holder: &Holder) -> Arc<Query> {
        self.indexes.subscribe(query, holder)
    }

    pub fn unsubscribe(&mut self, query: &Query, holder: &Holder) {
        self.indexes.unsubscribe(query, holder);
    }

    pub fn readers(&self) -> impl Iterator<Item = &Holder> {
        self.indexes.readers()
    }

    pub fn watches(&self) -> impl ExactSizeIterator<Item = &Watch> {
        self.watches.values()
    }

    pub fn watch(&self, id: WatchId) -> Option<&Watch> {
        self.watches.get(&id)
    }

    pub fn watch_mut(&mut self, id: WatchId) -> Option<&mut Watch> {
        self.watches.get_mut(&id)
    }

    pub fn add_watch(&mut self, watch: Watch) {
        self.places.insert(&watch.scope, watch.id);
        self.watches.insert(watch.id, watch);
    }

    pub fn begin_listing(&mut self, id: WatchId) {
        self.watch_mut(id).into_iter().for_each(|watch| watch.listed = Some(HashSet::default()));
    }

    /// A watch has delivered an object, in a listing or as an event.
    pub fn observe(&mut self, id: WatchId, object: Stored) -> Option<Change> {
        let object = self.twins.share(object);
        self.observe_shared(id, object)
    }

    pub fn observe_shared(&mut self, id: WatchId, object: Arc<Stored>) -> Option<Change> {
        let watch = self.watch_mut(id)?;
        match &mut watch.listed {
            Some(listed) => drop(listed.insert(object.name.clone())),
            None => watch.cursor.clone_from(&object.version),
        }
        self.put(object, [id].into_iter().collect())
    }

    /// A watch has let go of an object: it was deleted, or no longer matches.
    pub fn forget(&mut self, id: WatchId, name: &Name, version: &Version) -> Option<Change> {
        let watch = self.watches.get_mut(&id)?;
        watch.cursor.clone_from(version);
        let entry = self.entries.get(name)?;
        let is_back = !entry.is_gone && entry.object.version > *version && watch.scope.matches(&entry.object);
        if is_back { None } else { self.release(id, name) }
    }

    /// Lets go of what a complete listing did not have.
    pub fn end_listing(&mut self, id: WatchId, version: &Version) -> Vec<Change> {
        let Some(watch) = self.watch_mut(id) else { return Vec::new() };
        let listed = watch.listed.take().unwrap_or_default();
        (watch.state, watch.cursor) = (WatchState::Synced, version.clone());
        self.release_all(id, |entry| !listed.contains(&entry.object.name) && entry.object.version <= *version)
    }

    pub fn remove_watch(&mut self, id: WatchId) -> Vec<Change> {
        let changes = self.release_all(id, |_| true);
        self.watches.remove(&id).inspect(|watch| self.places.remove(&watch.scope, &id));
        changes
    }

    /// The engine has written or fetched an object. Only a watch that has yet to deliver this version may keep it,
    /// as one that is past it may already have seen it deleted. A dry run's objects are kept regardless.
    pub fn learn(&mut self, object: Arc<Stored>, is_rehearsed: bool) -> Option<Change> {
        let near = self.places.around_name(&object.name).filter_map(|id| self.watches.get(id));
        let awaiting = near.filter(|watch| is_rehearsed || watch.cursor < object.version);
        let watches: SmallVec<_> =
            awaiting.filter(|watch| watch.scope.matches(&object)).map(|watch| watch.id).collect();
        if is_rehearsed && self.entries.get(&object.name).is_some_and(|entry| entry.is_gone) {
            self.entries.remove(&object.name);
        }
        (!watches.is_empty() || self.entries.contains_key(&object.name)).then(|| self.put(object, watches))?
    }

    /// The engine has deleted an object, or found it missing.
    pub fn bury(&mut self, object: &Stored) -> Option<Change> {
        let entry =
            self.entries.get_mut(&object.name).filter(|entry| !entry.is_gone && entry.object.uid == object.uid)?;
        entry.is_gone = true;
        let before = entry.object.clone();
        self.change(Some(before), None)
    }

    fn put(&mut self, object: Arc<Stored>, watches: SmallVec<[WatchId; 2]>) -> Option<Change> {
        let Some(entry) = self.entries.get_mut(&object.name) else {
            self.entries.insert(object.name.clone(), Entry { object: object.clone(), is_gone: false, watches });
            return self.change(None, Some(object));
        };
        for watch in watches {
            entry.watches.extend((!entry.watches.contains(&watch)).then_some(watch));
        }
        if object.version < entry.object.version || (entry.is_gone && object.uid == entry.object.uid) {
            return None;
        }
        let before =
            Some(std::mem::replace(&mut entry.object, object.clone())).filter(|_| !std::mem::take(&mut entry.is_gone));
        if before.as_ref().is_some_and(|before| before.looks_like(&object)) {
            None
        } else {
            self.change(before, Some(object))
        }
    }

    fn release(&mut self, id: WatchId, name: &Name) -> Option<Change> {
        let watches = &mut self.entries.get_mut(name)?.watches;
        watches.retain(|watch| *watch != id);
        let entry = watches.is_empty().then(|| self.entries.remove(name))?.filter(|entry| !entry.is_gone)?;
        self.change(Some(entry.object), None)
    }

    fn release_all(&mut self, id: WatchId, is_dropped: impl Fn(&Entry) -> bool) -> Vec<Change> {
        let Some(watch) = self.watches.get(&id) else { return Vec::new() };
        let dropped = self
            .entries
            .range(watch.scope.span(&self.kind))
            .filter(|(_, entry)| entry.watches.contains(&id) && is_dropped(entry));
        let names: Vec<Name> = dropped.map(|(name, _)| name.clone()).collect();
        names.iter().filter_map(|name| self.release(id, name)).collect()
    }

    fn change(&mut self, before: Option<Arc<Stored>>, after: Option<Arc<Stored>>) -> Option<Change> {
        let name = before.as_ref().or(after.as_ref())?.name.clone();
        let mut readers = Vec::new();
        before.iter().for_each(|before| self.indexes.update(before, false, &mut readers));
        after.iter().for_each(|after| self.indexes.update(after, true, &mut readers));
        Some(Change { before, after, name, readers })
    }
}
