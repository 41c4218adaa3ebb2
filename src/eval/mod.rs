//! The pure evaluator: a rule, an object and a view of the world in; a plan out. No I/O and no clock.

mod frame;
mod lookup;
mod manifest;
mod plan;
mod planner;
mod run;
mod subject;
mod time;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
pub use lookup::mismatch;
pub use plan::{Edit, Effect, Fragment, Halt, Manifest, Plan, Reading, Stance, Step};
use run::Run;
use serde_json::Value;
pub use time::Clocks;

use crate::{
    endpoint::Feed,
    object::{Holder, Instance, KindRef, Query, Stored},
    rule::Rule,
    schema::Kind,
};

/// The world, as one evaluation may read it. Whoever implements this sees every read, and can subscribe to it.
pub trait View: Send + Sync {
    fn kind(&self, kind: &KindRef) -> Result<Arc<Kind>, Halt>;

    /// The matching objects, sorted by name. It adds the holder's own targets of that kind, which may match once the
    /// holder's work is taken off them.
    fn find(&self, kind: &Arc<Kind>, query: &Query) -> Result<Vec<Arc<Stored>>, Halt>;

    fn feed(&self, feed: &Feed) -> Result<Value, Halt>;
}

#[derive(Clone)]
pub struct Input {
    pub instance: Instance,
    pub holder: Holder,
    pub object: Option<Arc<Stored>>,
    /// `object`, `old` and `request`, at admission, where the selector has been matched already.
    pub variables: Vec<(Arc<str>, minijinja::Value)>,
    pub now: Timestamp,
    /// From the holder's previous plan.
    pub clocks: Clocks,
    /// Whether a scheduled time has come.
    pub is_due: bool,
}

impl Input {
    pub fn new(rule: &Rule, object: Option<Arc<Stored>>, instance: &Instance, now: Timestamp) -> Self {
        let subject = object.as_ref().map(|object| (object.kind.kind.as_str().into(), object.name.clone()));
        Self {
            instance: instance.clone(),
            holder: Holder { rule: rule.name.clone(), object: subject },
            object,
            variables: Vec::new(),
            now,
            clocks: Clocks::default(),
            is_due: false,
        }
    }
}

/// Changes every part of a date and time, however it is formatted.
const ANOTHER_TIME: SignedDuration = SignedDuration::from_secs(((400 * 24 + 1) * 60 + 1) * 60 + 1);

pub fn evaluate(rule: &Arc<Rule>, input: &Input, view: &Arc<dyn View>) -> Plan {
    let (mut plan, is_stamped) = planner::plan(Run::new(rule, input, view, SignedDuration::ZERO));
    // Whatever comes out differently at another time is a stamp. At admission and on schedule, stamps are always new.
    if is_stamped && rule.admit.is_none() {
        let (later, _) = planner::plan(Run::new(rule, input, view, ANOTHER_TIME));
        plan.mark_stamps(later, input.is_due);
    }
    plan
}
