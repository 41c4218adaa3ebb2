//! Confines a controller to the objects of one scenario, for `test --live`.
//!
//! It hides all other objects, puts the server's timestamps on the virtual clock, and answers for the world outside.
//! Since every write goes through it, it also knows when the watches have nothing more to deliver.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use kube::Client;
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    api::{self, Manner},
    canary::Canary,
    watch::Event,
};
use crate::{
    admission::{Request, Route},
    cache::WatchId,
    endpoint::Feed,
    engine::{ApiError, Engine, Order, Part, Verb, WatchSpec},
    memory::{Fact, Script},
    object::{Name, ObjectId, Outline, Stored, Version, stamp, text},
    schema::Kind,
};

#[derive(Default)]
pub struct Sandbox {
    pub now: Mutex<Timestamp>,
    /// While this is false, the engine starts no pass.
    pub is_open: Mutex<bool>,
    /// Whether the engine, when it last could have started a pass, had none to start and none running.
    pub is_out_of_work: Mutex<bool>,
    pub script: Mutex<Script>,
    /// The engine's write requests, in order.
    pub writes: Mutex<Vec<(&'static str, ObjectId)>>,
    pub warnings: Mutex<Vec<String>>,
    /// Who `admit` rules are told is asking, in place of the real user.
    pub user: Mutex<Option<Value>>,
    /// While this is true, `admit` rules let everything pass.
    pub is_unruled: Mutex<bool>,
    pub canary: Canary,
    objects: Mutex<BTreeMap<ObjectId, Made>>,
    /// Each timestamp of the server, by UID and meaning, as it is on the virtual clock.
    times: Mutex<HashMap<(String, Option<i64>), Value>>,
    watches: Mutex<HashMap<WatchId, Progress>>,
    feeds: Mutex<HashSet<Feed>>,
}

/// An object that the scenario or the engine has made, or is making.
#[derive(Clone)]
pub struct Made {
    pub kind: Arc<Kind>,
    pub name: Name,
    /// Empty until the server has confirmed the creation.
    pub uid: String,
    /// The `creationTimestamp` that was asked for.
    born: Option<Value>,
    /// As last written or read; none once it is gone.
    latest: Option<Value>,
    /// The reply to a deletion, or to the removal of a finalizer, does not say whether the object has gone.
    is_doubtful: bool,
}

struct Progress {
    spec: WatchSpec,
    is_connecting: bool,
    is_refused: bool,
    delivered: HashMap<Name, Version>,
}

fn version(object: &Value) -> Version {
    Version(text(object, "/metadata/resourceVersion").into())
}

fn foreign(id: &ObjectId) -> ApiError {
    ApiError::new(403, format!("the cluster has a {id} that this scenario did not make"))
}

impl Progress {
    fn lags_behind(&self, made: &Made) -> bool {
        let WatchSpec { kind, scope, .. } = &self.spec;
        if self.is_refused || (&kind.kind, &kind.group) != (&made.kind.kind, &made.kind.group) {
            return false;
        }
        match (made.latest.as_ref().filter(|object| scope.matches_value(object)), self.delivered.get(&made.name)) {
            (Some(object), Some(delivered)) => *delivered < version(object),
            (selected, delivered) => selected.is_some() || delivered.is_some(),
        }
    }
}

impl Sandbox {
    /// Sends a request, unless it would change an object from outside the scenario.
    pub async fn send(
        &self,
        client: &Client,
        kind: &Arc<Kind>,
        name: &Name,
        verb: &Verb,
        manner: Manner<'_>,
    ) -> Result<Bytes, ApiError> {
        let id = ObjectId::new(kind, name);
        let is_own = self.objects.lock().get(&id).is_some_and(|made| !made.uid.is_empty());
        match verb {
            // The watch, and admission, may tell of it before the reply does.
            Verb::Create(object) => {
                let new = || Made {
                    kind: kind.clone(),
                    name: name.clone(),
                    uid: String::new(),
                    born: None,
                    latest: None,
                    is_doubtful: false,
                };
                self.objects.lock().entry(id.clone()).or_insert_with(new).born =
                    object["metadata"].get("creationTimestamp").cloned();
            }
            Verb::Patch(..) | Verb::Delete(_) if !is_own => {
                let is_there = api::get(client, kind, name).await?.is_some();
                return Err(if is_there { foreign(&id) } else { ApiError::new(404, format!("{id} not found")) });
            }
            _ => {}
        }
        let reply = api::send(client, kind, name, verb, manner).await;
        let is_creation = matches!(verb, Verb::Create(_));
        if is_creation && !is_own && (manner.dry_run || reply.is_err()) {
            self.objects.lock().remove(&id);
        }
        let mut object: Value = match reply {
            Err(error) if is_creation && !is_own && error.code == 409 => return Err(foreign(&id)),
            reply => serde_json::from_slice(&reply?).unwrap_or_default(),
        };
        if let Some(made) =
            self.objects.lock().get_mut(&id).filter(|_| !manner.dry_run && !matches!(verb, Verb::Get(_)))
        {
            if is_creation {
                made.uid = text(&object, "/metadata/uid").into();
            }
            made.is_doubtful = matches!(verb, Verb::Delete(_) | Verb::Patch(Part::Scale, _))
                || object["metadata"].get("deletionTimestamp").is_some();
            made.latest = Some(object.clone());
        }
        self.reveal(&id, &mut object);
        Ok(object.to_string().into())
    }

    /// Reads one of the scenario's objects.
    pub async fn get(&self, client: &Client, kind: &Kind, name: &Name) -> Result<Option<Value>, ApiError> {
        let id = ObjectId::new(kind, name);
        let Some(uid) = self.objects.lock().get(&id).map(|made| made.uid.clone()) else { return Ok(None) };
        let mut object = api::get(client, kind, name).await?.filter(|object| object["metadata"]["uid"] == uid);
        if let Some(made) = self.objects.lock().get_mut(&id).filter(|made| made.uid == uid) {
            // A write may have been answered while this read was under way.
            if made.latest.as_ref().zip(object.as_ref()).is_none_or(|(latest, read)| version(latest) <= version(read)) {
                (made.latest, made.is_doubtful) = (object.clone(), false);
            }
        }
        object.take_if(|object| !self.reveal(&id, object));
        Ok(object)
    }

    /// Whether an object is the scenario's. If so, its timestamps are put on the virtual clock.
    fn reveal(&self, id: &ObjectId, object: &mut Value) -> bool {
        let Some(born) = self.objects.lock().get(id).map(|made| made.born.clone()) else { return false };
        let (now, uid) = (*self.now.lock(), text(object, "/metadata/uid").to_owned());
        let grace = object["metadata"]["deletionGracePeriodSeconds"].as_i64().unwrap_or_default();
        let deleted = stamp(now.checked_add(SignedDuration::from_secs(grace)).unwrap_or(now));
        let fields = [
            ("/metadata/creationTimestamp", None, born.unwrap_or(stamp(now).into())),
            ("/metadata/deletionTimestamp", Some(grace), deleted.into()),
        ];
        for (pointer, meaning, time) in fields {
            if let Some(field) = object.pointer_mut(pointer).filter(|field| field.is_string()) {
                *field = self.times.lock().entry((uid.clone(), meaning)).or_insert(time).clone();
            }
        }
        true
    }

    pub(super) fn revealed(&self, kind: &Kind, object: &Outline) -> Option<Value> {
        let mut object = object.to_value();
        self.reveal(&ObjectId::new(kind, &Name::of(&object)), &mut object).then_some(object)
    }

    /// An object that a watch has sent, as the engine is to see it.
    pub(super) fn deliver(&self, engine: &Engine, spec: &WatchSpec, object: &Outline) -> Option<Stored> {
        let object = self.revealed(&spec.kind, object)?;
        self.watches.lock().get_mut(&spec.id)?.delivered.insert(Name::of(&object), version(&object));
        Stored::from_json(&spec.kind, object.to_string().as_bytes(), &spec.projection, &engine.settings().instance).ok()
    }

    pub(super) fn notice(&self, watch: WatchId, event: &Event) {
        let mut watches = self.watches.lock();
        let Some(progress) = watches.get_mut(&watch) else { return };
        match event {
            Event::ListingBegun => progress.delivered.clear(),
            Event::Deleted(name, _) => drop(progress.delivered.remove(name)),
            // Other errors pass, such as that of a server that is still filling its cache for a new CRD.
            Event::Failed(error) => {
                progress.is_connecting = error.is_some();
                progress.is_refused = error.is_some_and(|error| (400..429).contains(&error.code));
            }
            _ => {}
        }
    }

    /// Returns whether the order was for the world outside, and so is dealt with.
    pub(super) fn obey(&self, engine: &Engine, order: &Order) -> bool {
        match order {
            Order::Watch(spec) => {
                self.watches.lock().insert(
                    spec.id,
                    Progress {
                        spec: spec.clone(),
                        is_connecting: spec.collection.is_none(),
                        is_refused: false,
                        delivered: HashMap::new(),
                    },
                );
                self.script.lock().show_collection(engine, spec);
                return spec.collection.is_some();
            }
            Order::Feed(feed) => {
                self.feeds.lock().insert(feed.clone());
                self.script.lock().show_feed(engine, feed);
                return true;
            }
            Order::StopWatch(id) => drop(self.watches.lock().remove(id)),
            Order::StopFeed(feed) => drop(self.feeds.lock().remove(feed)),
        }
        false
    }

    /// Whether `admit` rules are to see a request. If so, it is made what they are to see.
    pub(super) fn admits(&self, route: &Route, request: &mut Request) -> bool {
        self.canary.notice(route, request);
        let id = ObjectId::of(&request.object);
        if let Some(user) = self.user.lock().clone().filter(|_| !request.is_side_effect) {
            request.user_info = user;
        }
        !*self.is_unruled.lock()
            && request.old.iter_mut().chain([&mut request.object]).all(|object| self.reveal(&id, object))
    }

    pub fn tell(&self, engine: Option<&Engine>, fact: Fact) {
        let mut script = self.script.lock();
        script.tell(fact, *self.now.lock());
        let Some(engine) = engine else { return };
        self.feeds.lock().iter().for_each(|feed| script.show_feed(engine, feed));
        self.watches.lock().values().for_each(|watch| script.show_collection(engine, &watch.spec));
    }

    /// The engine has stopped.
    pub fn forget_sources(&self) {
        self.watches.lock().clear();
        self.feeds.lock().clear();
    }

    pub fn made(&self) -> Vec<Made> {
        self.objects.lock().values().cloned().collect()
    }

    /// The objects that must be read before it is known what the watches have to deliver.
    pub fn doubtful(&self) -> Vec<Made> {
        self.objects.lock().values().filter(|made| made.is_doubtful).cloned().collect()
    }

    /// The objects whose latest state the engine may not have been told.
    pub fn undelivered(&self) -> Vec<Made> {
        let (objects, watches) = (self.objects.lock(), self.watches.lock());
        let is_undelivered = |made: &&Made| made.is_doubtful || watches.values().any(|watch| watch.lags_behind(made));
        objects.values().filter(is_undelivered).cloned().collect()
    }

    pub fn is_caught_up(&self) -> bool {
        let are_open = self.watches.lock().values().all(|watch| watch.is_refused || !watch.is_connecting);
        are_open && self.undelivered().is_empty()
    }

    /// A pass starts only on an up-to-date cache, so a scenario takes the same course every time.
    pub(super) fn allows_pass(&self) -> bool {
        *self.is_open.lock() && self.is_caught_up()
    }
}
