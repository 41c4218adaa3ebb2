//! How the rules are doing.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::state::State;
use crate::{object::Holder, rule::Mode};

/// The upper bounds, in seconds, of the buckets that passes are counted in.
pub const LATENCY_BUCKETS: [f64; 9] = [0.0001, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0];

/// Why a holder has not reached what it asks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Trouble {
    Waiting(String),
    Failing(String),
    /// It fights another writer, or feeds a loop, and is being slowed.
    Fighting(String),
    /// What an `audit` rule would write.
    Drifting(String),
}

impl Trouble {
    pub fn text(&self) -> &str {
        let (Self::Waiting(text) | Self::Failing(text) | Self::Fighting(text) | Self::Drifting(text)) = self;
        text
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Self::Failing(_) | Self::Fighting(_))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters {
    pub evaluations: u64,
    pub errors: u64,
    pub writes: u64,
    /// Passes in each of [`LATENCY_BUCKETS`], and then beyond them. Not cumulative.
    pub latency: [u64; LATENCY_BUCKETS.len() + 1],
    pub seconds: f64,
}

impl Counters {
    pub(super) fn count_pass(&mut self, took: Duration) {
        self.evaluations += 1;
        self.seconds += took.as_secs_f64();
        self.latency[LATENCY_BUCKETS.partition_point(|bound| *bound < took.as_secs_f64())] += 1;
    }
}

/// The serialised part stays the same for as long as the cluster does, across restarts too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RuleStatus {
    pub bundle: String,
    /// None for a rule that is gone and has left work behind.
    pub mode: Option<Mode>,
    pub matched: usize,
    pub holds: usize,
    pub waiting: usize,
    pub failing: usize,
    pub drifting: usize,
    /// Objects that are not taken back until someone confirms.
    pub held_back: usize,
    /// What keeps the whole rule from working, such as a missing CRD or right.
    pub obstacle: Option<Trouble>,
    /// The gravest trouble of the first holder that has it.
    pub example: Option<(Holder, Trouble)>,
    #[serde(skip)]
    pub queued: usize,
    #[serde(skip)]
    pub counters: Counters,
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    pub rules: BTreeMap<Arc<str>, RuleStatus>,
    pub cached_objects: usize,
    pub cached_bytes: usize,
    pub watches: usize,
    pub feeds: usize,
    pub timers: usize,
}

impl State {
    pub(super) fn rule_statuses(&self) -> BTreeMap<Arc<str>, RuleStatus> {
        let held = self.cache.held_by_rule();
        let left_behind = held.iter().filter(|_| !self.rules.incomplete);
        let mut rules: BTreeMap<_, _> = left_behind
            .map(|(name, holds)| (name.clone(), RuleStatus { holds: holds.all, ..RuleStatus::default() }))
            .collect();
        for (name, lane) in &self.lanes {
            let count = |test: fn(&Trouble) -> bool| lane.troubles.values().filter(|trouble| test(trouble)).count();
            let example = lane.troubles.iter().min_by_key(|(holder, trouble)| (!trouble.is_error(), *holder));
            let status = RuleStatus {
                bundle: lane.rule.bundle.to_string(),
                mode: Some(lane.rule.mode),
                matched: lane.matched.len(),
                holds: self.cache.held(name).all,
                waiting: count(|trouble| matches!(trouble, Trouble::Waiting(_))),
                failing: count(Trouble::is_error),
                drifting: count(|trouble| matches!(trouble, Trouble::Drifting(_))),
                held_back: lane.consent.held_back(),
                obstacle: lane.obstacle.clone(),
                example: example.map(|(holder, trouble)| (holder.clone(), trouble.clone())),
                queued: self.queue.depth(name),
                counters: lane.counters.clone(),
            };
            rules.insert(name.clone(), status);
        }
        rules
    }

    pub(super) fn status(&self) -> Status {
        let objects = || self.cache.tables.values().flat_map(|table| table.objects());
        Status {
            rules: self.rule_statuses(),
            cached_objects: objects().count(),
            cached_bytes: objects().map(|object| object.size()).sum(),
            watches: self.cache.tables.values().map(|table| table.watches().len()).sum(),
            feeds: self.feeds.len(),
            timers: self.queue.timers(),
        }
    }
}
