//! Runs the watches, polls and feeds that the engine orders.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::task::{AbortHandle, JoinSet};

use super::{
    Controller,
    watch::{Event, Source},
};
use crate::{
    cache::WatchId,
    endpoint::{Collection, Feed},
    engine::{Order, WatchSpec},
    object::{Outline, Stored},
};

#[derive(Default)]
pub struct Sources {
    /// Dropping it stops them all.
    tasks: JoinSet<()>,
    watches: HashMap<WatchId, AbortHandle>,
    feeds: HashMap<Feed, AbortHandle>,
}

impl Sources {
    pub fn obey(&mut self, controller: &Controller, watch_timeout: Duration) {
        for order in controller.engine.take_orders() {
            if controller.remote.sandbox.as_ref().is_some_and(|sandbox| sandbox.obey(&controller.engine, &order)) {
                continue;
            }
            let controller = controller.clone();
            let stopped = match order {
                Order::Watch(spec) => {
                    let id = spec.id;
                    let task = match spec.collection.clone() {
                        Some(collection) => self.tasks.spawn(poll(controller, spec, collection)),
                        None => self.tasks.spawn(watch(controller, spec, watch_timeout)),
                    };
                    self.watches.insert(id, task)
                }
                Order::Feed(feed) => {
                    let (key, outside) = (feed.clone(), controller.remote.outside.clone());
                    let task = self.tasks.spawn(outside.feed(feed.clone(), move |result| {
                        controller.engine.set_feed(&feed, result);
                        controller.signals.work.notify_one();
                    }));
                    self.feeds.insert(key, task)
                }
                Order::StopWatch(id) => self.watches.remove(&id),
                Order::StopFeed(feed) => self.feeds.remove(&feed),
            };
            stopped.iter().for_each(AbortHandle::abort);
        }
        while self.tasks.try_join_next().is_some() {}
    }
}

async fn watch(controller: Controller, spec: WatchSpec, timeout: Duration) {
    let Controller { engine, remote, signals, .. } = &controller;
    let client = remote.accounts.client(spec.account.as_deref());
    let source = Source {
        client,
        kind: spec.kind.clone(),
        scope: spec.scope.clone(),
        metadata_only: spec.metadata_only,
        timeout,
    };
    let stored = |object: &Outline| match &remote.sandbox {
        Some(sandbox) => sandbox.deliver(engine, &spec, object),
        None => Some(Stored::new(&spec.kind, object, &spec.projection, &engine.settings().instance)),
    };
    let report = |event: Event| {
        remote.sandbox.iter().for_each(|sandbox| sandbox.notice(spec.id, &event));
        match event {
            Event::ListingBegun => engine.begin_listing(spec.id),
            Event::Page(objects) => engine.listed(spec.id, objects.iter().filter_map(stored)),
            Event::ListingEnded(version) => engine.end_listing(spec.id, version),
            Event::Changed(object) => {
                // A sandbox follows every version, to know when the cache has caught up.
                let is_followed = remote.sandbox.is_some();
                let is_known = !is_followed && engine.confirmed(&spec, &object.name(), &object.version());
                let is_news = !is_known && stored(object).is_some_and(|object| engine.changed(spec.id, object));
                if !is_news && !is_followed {
                    return;
                }
            }
            Event::Deleted(name, version) => engine.deleted(spec.id, name, version),
            Event::Failed(error) => {
                if error.is_some_and(|error| error.code == 404) {
                    signals.kinds_changed.notify_one();
                }
                engine.set_watch_error(
                    spec.id,
                    error.map(|error| format!("cannot list and watch {}{}: {error}", spec.kind.plural, spec.scope)),
                );
            }
        }
        signals.work.notify_one();
    };
    source.follow(report).await;
}

async fn poll(controller: Controller, spec: WatchSpec, collection: Arc<Collection>) {
    let outside = controller.remote.outside.clone();
    let report = move |result| {
        controller.engine.polled(&spec, result);
        controller.signals.work.notify_one();
    };
    outside.poll(collection, report).await;
}
