//! Polls collections. A listing is whole or it is a failure.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::clients::Connections;
use super::failure::Failure;
use super::line::Line;
use super::wire::{Wire, within};
use crate::endpoint::{Collection, Next, Reply};

const MOST_PAGES: usize = 1000;
const MOST_BYTES: usize = 256 << 20;

/// Dropped once a listing that began after it was sent has been reported.
type Waiter = oneshot::Sender<()>;

/// Reaches the running polls of one target.
#[derive(Default)]
pub(super) struct Refresher(Mutex<Vec<mpsc::UnboundedSender<Waiter>>>);

impl Refresher {
    fn join(&self) -> mpsc::UnboundedReceiver<Waiter> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut polls = self.0.lock();
        polls.retain(|poll| !poll.is_closed());
        polls.push(sender);
        receiver
    }

    /// Returns when every poll has listed anew. Callers that wait at the same time share listings.
    pub async fn refresh(&self) {
        let ask = |poll: &mpsc::UnboundedSender<Waiter>| {
            let (waiter, listed) = oneshot::channel();
            poll.send(waiter).ok().map(|()| listed)
        };
        let listings: Vec<_> = self.0.lock().iter().filter_map(ask).collect();
        futures::future::join_all(listings).await;
    }
}

pub(super) async fn run(line: Arc<Line>, collection: Arc<Collection>, report: impl Fn(Result<Vec<Value>, String>)) {
    let mut requests = line.refresher.join();
    let (hasher, mut last, mut waiters) = (RandomState::new(), None, Vec::new());
    loop {
        waiters.extend(std::iter::from_fn(|| requests.try_recv().ok()));
        let (result, pause) = list(&line, &collection).await;
        let result = result.map_err(|failure| format!("cannot list {} on {}: {failure}", collection.kind, line.target));
        let digest = hasher.hash_one(&result);
        if last.replace(digest) != Some(digest) {
            report(result);
        }
        waiters.clear();
        // The server asked to be left alone, and the collection is marked stale, so callers need not wait.
        if let Some(pause) = pause {
            let _ = tokio::time::timeout(pause, async { while requests.recv().await.is_some() {} }).await;
        }
        let rest = collection.every().saturating_sub(pause.unwrap_or_default());
        waiters.extend(tokio::time::timeout(rest, requests.recv()).await.ok().flatten());
    }
}

/// With the pause that the server asked for, if it refused.
async fn list(line: &Line, collection: &Collection) -> (Result<Vec<Value>, Failure>, Option<Duration>) {
    match line.wire(Connections::Pooled).await {
        Ok(wire) => {
            let listing = Listing { line, wire, budget: Budget::default(), pause: Mutex::default() };
            (listing.all(collection).await, *listing.pause.lock())
        }
        Err(failure) => (Err(failure), None),
    }
}

/// Ends a listing that would never end.
#[derive(Default)]
pub(super) struct Budget(AtomicUsize);

impl Budget {
    pub fn spend(&self, reply: &Reply) -> Result<(), Failure> {
        if self.0.fetch_add(reply.body.len(), Ordering::Relaxed) + reply.body.len() > MOST_BYTES {
            return Err(Failure::Reply(format!("the listing is larger than {} MiB", MOST_BYTES >> 20)));
        }
        Ok(())
    }

    pub fn check_page(number: usize) -> Result<(), Failure> {
        if number > MOST_PAGES { Err(Failure::Reply(format!("there are over {MOST_PAGES} pages"))) } else { Ok(()) }
    }
}

struct Listing<'a> {
    line: &'a Line,
    wire: Arc<Wire>,
    budget: Budget,
    pause: Mutex<Option<Duration>>,
}

impl Listing<'_> {
    fn all<'a>(&'a self, collection: &'a Collection) -> BoxFuture<'a, Result<Vec<Value>, Failure>> {
        async move {
            let Some(parents) = &collection.parent else { return self.under(collection, None).await };
            let parents = self.all(parents).await?;
            let listings = stream::iter(parents).map(|parent| self.under(collection, Some(parent)));
            listings.buffered(self.line.target.limits().concurrency).try_concat().await
        }
        .boxed()
    }

    async fn under(&self, collection: &Collection, parent: Option<Value>) -> Result<Vec<Value>, Failure> {
        let request = collection.first_page(parent.as_ref())?;
        let failed = |problem: String| Failure::Reply(format!("{request}: {problem}"));
        let (mut url, mut items) = (self.wire.url(&request)?, Vec::new());
        for number in 1.. {
            Budget::check_page(number)?;
            let reply = {
                let _turn = self.line.listings.acquire().await;
                self.line.send_to(&self.wire, &url, &request, self.line.bounds()).await?
            };
            self.budget.spend(&reply)?;
            if !reply.status.is_success() {
                *self.pause.lock() = reply.retry_after(Timestamp::now());
            }
            let (page, next) = collection.read_page(&reply, number).map_err(failed)?;
            items.extend(page);
            let next = match next {
                None => break,
                Some(Next::Query(query)) => self.wire.url(&request.clone().with_query(query))?,
                Some(Next::Link(link)) => {
                    within(&url, &link).ok_or_else(|| failed("the next page is on another host".into()))?
                }
            };
            if std::mem::replace(&mut url, next) == url {
                return Err(failed("a page names itself as the next".into()));
            }
        }
        let namespace = parent.as_ref().and_then(|parent| parent["metadata"]["name"].as_str());
        collection.objects(items, namespace).map_err(failed)
    }
}
