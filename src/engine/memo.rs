//! What the engine remembers of a holder between passes. A restart forgets it, so nothing here is needed to undo work.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use crate::{
    cache::TableId,
    endpoint::Feed,
    eval::Clocks,
    object::{Query, Stored},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subscription {
    Query(TableId, Arc<Query>),
    Feed(Feed),
}

/// Hashes of the events, warnings and calls that have been sent, each with why it was given up, if it was.
pub type Sent = HashMap<u64, Option<String>>;

#[derive(Default)]
pub struct Memo {
    pub subscriptions: Vec<Subscription>,
    /// Of the watched object. One that is deleted and made again starts afresh.
    pub uid: Box<str>,
    pub clocks: Clocks,
    pub sent: Sent,
    pub failures: u32,
    /// A scheduled time has come, and its actions are not all done.
    pub is_due: bool,
    /// A broad cause has not been fully acted on yet.
    pub is_broad: bool,
    pub repeats: Option<Repeats>,
    /// Held objects whose marks someone else has removed, as they last were.
    pub stripped: Vec<Arc<Stored>>,
}

impl Memo {
    /// Whether forgetting it changes nothing.
    pub fn is_blank(&self) -> bool {
        self.subscriptions.is_empty()
            && self.clocks == Clocks::at_rest()
            && self.sent.is_empty()
            && self.stripped.is_empty()
            && self.repeats.is_none()
            && (self.failures, self.is_due, self.is_broad) == (0, false, false)
    }

    /// Takes on the new subscriptions, and returns those that have ended.
    #[expect(clippy::mutable_key_type, reason = "a feed is hashed by its settings, which never change")]
    pub fn resubscribe(&mut self, new: HashSet<Subscription>) -> Vec<Subscription> {
        let ended = self.subscriptions.drain(..).filter(|old| !new.contains(old)).collect();
        self.subscriptions = new.into_iter().collect();
        ended
    }
}

/// The same change, made again and again because someone keeps reverting it.
#[derive(Clone, Copy, Debug)]
pub struct Repeats {
    change: u64,
    count: u32,
    last: Timestamp,
}

impl Repeats {
    const TOLERATED: u32 = 5;
    const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

    pub fn count(earlier: Option<Self>, change: u64, now: Timestamp) -> Self {
        let earlier = earlier.filter(|earlier| earlier.change == change && !earlier.is_over(now));
        Self { change, count: earlier.map_or(0, |earlier| earlier.count) + 1, last: now }
    }

    pub fn is_over(&self, now: Timestamp) -> bool {
        self.over_at() <= now
    }

    pub fn over_at(&self) -> Timestamp {
        super::after(self.last, self.pause().unwrap_or_default() + Self::FORGOTTEN_AFTER)
    }

    /// Whether one more would make it a fight.
    pub fn is_suspect(&self) -> bool {
        self.count >= Self::TOLERATED
    }

    pub fn pause(&self) -> Option<Duration> {
        let beyond = self.count.checked_sub(Self::TOLERATED + 1)?;
        Some(Duration::from_secs(1 << beyond.min(8)))
    }
}
