//! Talks to endpoints: runs probes, polls collections and makes calls. What to ask is decided in `endpoint`.

mod calls;
mod clients;
mod credentials;
mod failure;
mod feeds;
mod line;
mod polls;
mod session;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use credentials::Secrets;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use self::clients::Clients;
use self::line::Line;
use crate::endpoint::{Call, CallOutcome, Collection, Feed, Reading, Target};

/// A target that nothing uses keeps its session for at least this long, and at most twice as long.
const IDLE: Duration = Duration::from_secs(10 * 60);

/// The engine's one way out of the cluster.
#[derive(Clone)]
pub struct Outside {
    secrets: Arc<dyn Secrets>,
    clients: Arc<Clients>,
    lines: Arc<Mutex<Lines>>,
}

struct Lines {
    /// With whether each was asked for since the last sweep.
    by_target: HashMap<Target, (Arc<Line>, bool)>,
    swept: Instant,
}

impl Outside {
    pub fn new(secrets: Arc<dyn Secrets>) -> Self {
        let lines = Lines { by_target: HashMap::new(), swept: Instant::now() };
        Self { secrets, clients: Arc::new(Clients::new()), lines: Arc::new(Mutex::new(lines)) }
    }

    /// Reports each change in a probe or a remote lookup, until dropped.
    pub fn feed<R>(&self, feed: Feed, report: R) -> impl Future<Output = ()> + Send + use<R>
    where
        R: Fn(Result<Reading, String>) + Send + 'static,
    {
        feeds::run(self.line(feed.target()), feed, report)
    }

    /// Reports each whole listing that differs from the last report, and each new failure, until dropped.
    pub fn poll<R>(&self, collection: Arc<Collection>, report: R) -> impl Future<Output = ()> + Send + use<R>
    where
        R: Fn(Result<Vec<Value>, String>) + Send + 'static,
    {
        polls::run(self.line(&collection.target), collection, report)
    }

    /// Makes one attempt. If the endpoint may have changed, its collections are reported before this returns.
    pub async fn call(&self, call: &Call) -> CallOutcome {
        calls::make(&self.line(&call.target), call).await
    }

    fn line(&self, target: &Target) -> Arc<Line> {
        let mut lines = self.lines.lock();
        if lines.swept.elapsed() > IDLE {
            lines.by_target.retain(|_, (line, used)| std::mem::take(used) || Arc::strong_count(line) > 1);
            lines.swept = Instant::now();
        }
        let open = || (Arc::new(Line::new(target.clone(), self.secrets.clone(), self.clients.clone())), true);
        let (line, used) = lines.by_target.entry(target.clone()).or_insert_with(open);
        *used = true;
        line.clone()
    }
}
