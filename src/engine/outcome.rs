//! The start and the end of a pass: what is remembered, what is reported, and when the holder runs again.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use jiff::Timestamp;

use super::{
    Cause, Engine, Pass, Trouble, after,
    memo::{Memo, Repeats},
    queue::backoff,
    state::State,
    turn::{Seen, Turn},
    writer::Stop,
};
use crate::{
    eval::{Clocks, Halt},
    object::{Holder, ObjectId, Stored},
};

/// A chain of writes this long, each caused by the one before, is taken for a loop.
const LONGEST_CHAIN: u32 = 128;
/// Conflicts are normal, and are reported only when they keep a holder from ever finishing.
const QUIET_CONFLICTS: u32 = 10;
/// Watches do not report the deletion of an object that has stopped matching, so held-back holders look again.
const RECHECK: Duration = Duration::from_secs(300);

/// How a pass went.
pub struct Outcome {
    pub result: Result<(), Stop>,
    pub memo: Memo,
    pub seen: Seen,
    pub is_matched: bool,
    /// It has taken back all that it should.
    pub is_settled: bool,
    pub wake_at: Option<Timestamp>,
    pub writes: u64,
    /// What it wrote, if evaluating it again on those versions could only give the same plan, with nothing to do.
    pub foreseen: HashMap<ObjectId, Option<Arc<Stored>>>,
    /// A hash of what it changed in objects that it had already written.
    pub repair: Option<u64>,
    /// The writer that was seen to revert it.
    pub rival: Option<String>,
    /// Something to report that did not stop it.
    pub remark: Option<Trouble>,
    pub took: Duration,
    pub objects_read: usize,
}

impl State {
    pub(super) fn start(&mut self, engine: &Engine, holder: Holder, cause: Cause, now: Timestamp) -> Pass {
        let lane = self.lanes.get(&holder.rule);
        let was_matched = lane.is_some_and(|lane| lane.matched.contains(&holder));
        let mut memo = self.memos.remove(&holder).unwrap_or_default();
        if was_matched && memo.uid.is_empty() {
            memo.clocks = Clocks::at_rest();
        }
        memo.clocks.is_settled &= !self.edited.remove(&holder);
        if self.due.remove(&holder) {
            (memo.is_due, memo.sent) = (true, Default::default());
        }
        memo.is_broad |= cause.is_broad;
        let rule = lane.map(|lane| lane.rule.clone());
        // A rule that is gone has no account left but the one that its work is seen with.
        let seen_with = || self.cache.held_by(&holder).next().and_then(|(table, _)| table.account.clone());
        let account = rule.as_ref().map_or_else(seen_with, |rule| rule.account.clone());
        let turn = Arc::new(Turn::new(engine, holder, account));
        Pass { turn, rule, memo, cause, now, is_first: !was_matched, knows_all_rules: !self.rules.incomplete }
    }

    pub(super) fn finish(&mut self, holder: &Holder, cause: Cause, outcome: Outcome) {
        let Outcome { mut memo, result, .. } = outcome;
        let now = self.settings.now();
        let lacks_data = outcome.seen.is_warming || outcome.seen.staleness.is_some() || self.parked.contains(holder);
        for ended in memo.resubscribe(outcome.seen.subscriptions) {
            self.unsubscribe(holder, ended);
        }
        for (table, name, cause) in self.own_changes.remove(holder).into_iter().flatten() {
            let cached = self.cache.tables.get(&table).and_then(|table| table.get(&name));
            let is_foreseen = |cached: &Arc<Stored>| {
                outcome.foreseen.get(&cached.id()).and_then(Option::as_ref).is_some_and(|it| it.looks_like(cached))
            };
            if !cached.is_some_and(is_foreseen) {
                self.queue.wake(holder, cause);
            }
        }
        memo.stripped.extend(self.memos.remove(holder).into_iter().flat_map(|meanwhile| meanwhile.stripped));
        memo.is_broad &= !outcome.is_settled;

        let is_retried = matches!(result, Err(Stop::Conflict | Stop::Retry { .. }));
        memo.failures = if is_retried { memo.failures + 1 } else { 0 };
        let (mut trouble, mut retry_in) = (outcome.remark, is_retried.then(|| backoff(memo.failures)));
        let is_unfinished = matches!(result, Err(Stop::Again | Stop::Conflict)) && memo.failures < QUIET_CONFLICTS;
        let is_halfway = matches!(result, Err(Stop::Again));
        let error = match &result {
            Err(Stop::Halt(Halt::Failed(error)) | Stop::Retry { error, .. }) => Some(error.clone()),
            _ => None,
        };
        match result {
            Ok(()) => {}
            Err(Stop::Again) => self.queue.wake(holder, Cause { is_broad: memo.is_broad, depth: cause.depth + 1 }),
            Err(Stop::Conflict) => {
                trouble = Some(Trouble::Failing("its objects keep changing before they can be written".into()))
            }
            // An audit often waits for the very writes that it leaves out.
            Err(Stop::Halt(Halt::Waiting(reason))) => match &mut trouble {
                Some(Trouble::Drifting(writes)) => *writes = format!("{writes}; then it would wait: {reason}"),
                other => *other = Some(Trouble::Waiting(reason)),
            },
            Err(Stop::Halt(Halt::Failed(error))) => trouble = Some(Trouble::Failing(error.to_string())),
            Err(Stop::Retry { error, at_least, at_most }) => {
                retry_in = retry_in.map(|wait| wait.min(at_most).max(at_least));
                trouble = Some(Trouble::Failing(error.to_string()));
            }
        }

        memo.repeats = outcome
            .repair
            .map(|repair| Repeats::count(memo.repeats, repair, now))
            .or(memo.repeats.filter(|repeats| !repeats.is_over(now)));
        let mut pause = None;
        if let Some(wait) = memo.repeats.and_then(|repeats| repeats.pause()).filter(|_| outcome.repair.is_some()) {
            let rival =
                outcome.rival.map_or("another writer".into(), |manager| format!("the field manager `{manager}`"));
            (pause, trouble) =
                (Some(wait), Some(Trouble::Fighting(format!("{rival} keeps reverting its work, so it is slowed"))));
        } else if let Some(beyond) = cause.depth.checked_sub(LONGEST_CHAIN).filter(|_| outcome.writes > 0) {
            let text = "its writes keep causing more writes, by itself or through other rules, so it is slowed";
            (pause, trouble) = (Some(Duration::from_secs(1 << beyond.min(6))), Some(Trouble::Fighting(text.into())));
        }

        let mut wake_at = retry_in.map(|wait| after(now, wait)).into_iter().chain(outcome.wake_at).min();
        let held = self.cache.held(&holder.rule);
        if let Some(lane) = self.lanes.get_mut(&holder.rule) {
            lane.counters.count_pass(outcome.took);
            lane.counters.writes += outcome.writes;
            let is_unheard = memo.is_broad && (is_retried || lacks_data);
            lane.consent.set_unheard(holder, if is_unheard { self.cache.held_by(holder).count() } else { 0 });
            if outcome.is_settled {
                lane.consent.withdraw(holder);
            } else if lane.consent.is_announced(holder) {
                wake_at = wake_at.into_iter().chain([after(now, RECHECK)]).min();
            }
            if !is_unfinished || pause.is_some() {
                lane.counters.errors += u64::from(trouble.as_ref().is_some_and(Trouble::is_error));
                lane.report(holder, outcome.is_matched, trouble);
                lane.errors.remove(holder);
                lane.errors.extend(error.map(|error| (holder.clone(), error)));
            }
        } else if held.all > 0 && !self.rules.incomplete && self.gone.insert(holder.rule.clone()) {
            let rule = &*holder.rule;
            tracing::warn!(
                "the rule {rule} is gone, and its work stays; `{{rule: {rule}, mode: retire}}` takes it back"
            );
        }
        let paused = pause.map(|_| Cause { is_broad: memo.is_broad, depth: cause.depth + 1 });
        self.queue.done(holder, pause.map(|wait| after(now, wait)).or(wake_at), paused);
        if is_halfway {
            self.queue.hurry(holder);
        } else {
            self.queue.charge(&holder.rule, outcome.objects_read, now);
        }
        self.decide_on_removals(&holder.rule, held.layered);
        let is_forgotten =
            outcome.is_settled && !outcome.is_matched && memo.stripped.is_empty() && memo.subscriptions.is_empty();
        if !is_forgotten && !memo.is_blank() {
            self.memos.insert(holder.clone(), memo);
        }
        self.revision += 1;
    }

    fn decide_on_removals(&mut self, rule: &str, held: usize) {
        let Some(lane) = self.lanes.get_mut(rule).filter(|lane| lane.is_open() && !self.queue.has_broad(rule)) else {
            return;
        };
        let was_held_back = lane.consent.held_back() > 0;
        lane.consent.decide(held).iter().for_each(|holder| self.queue.wake(holder, Cause::default()));
        if let (false, count @ 1..) = (was_held_back, lane.consent.held_back()) {
            tracing::warn!(
                rule,
                "holding back the removal of {count} of its {held} objects; to allow it, run `kuberule confirm {rule}`"
            );
        }
    }
}

impl super::state::Lane {
    /// Logs a trouble once, when it starts or changes.
    fn report(&mut self, holder: &Holder, is_matched: bool, trouble: Option<Trouble>) {
        if is_matched {
            self.matched.insert(holder.clone());
        } else {
            self.matched.remove(holder);
        }
        let Some(trouble) = trouble else {
            self.troubles.remove(holder);
            return;
        };
        if self.troubles.get(holder) != Some(&trouble) {
            match &trouble {
                Trouble::Waiting(text) => tracing::debug!(%holder, "{text}"),
                Trouble::Drifting(text) => tracing::info!(%holder, "audit: {text}"),
                // An obstacle has been logged once for the whole rule.
                _ if self.obstacle.as_ref() == Some(&trouble) => {}
                Trouble::Failing(text) | Trouble::Fighting(text) => tracing::warn!(%holder, "{text}"),
            }
            self.troubles.insert(holder.clone(), trouble);
        }
    }
}
