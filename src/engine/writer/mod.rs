//! The one writer. A pass evaluates one holder, commits the plan in order, and takes back what it leaves out.
//!
//! A future is as large as its largest branch, and is copied whenever it is handed on, so rare branches are boxed.

mod audit;
mod condition;
mod held;
mod marks;
mod one_way;
mod send;
mod steps;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::Instrument;

pub use self::one_way::shortened;
use super::{
    Cause, Cluster, Trouble,
    memo::{Memo, Sent},
    outcome::Outcome,
    turn::{Subject, Turn},
};
use crate::{
    diagnostic::{Diagnostic, Site},
    eval::{self, Halt, Input, Plan, Stance, View},
    object::{Instance, ObjectId, Secrets, Stored},
    rule::{self, Mode, Rule},
};

/// Why a pass ends early.
#[derive(Debug)]
pub enum Stop {
    /// It changed something that later actions read.
    Again,
    /// Someone else changed an object first.
    Conflict,
    /// Only a change to what it read can help.
    Halt(Halt),
    Retry {
        error: Diagnostic,
        at_least: Duration,
        at_most: Duration,
    },
}

impl From<Halt> for Stop {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

impl From<Diagnostic> for Stop {
    fn from(error: Diagnostic) -> Self {
        Self::Halt(error.into())
    }
}

impl Stop {
    fn retry(error: Diagnostic) -> Self {
        Self::Retry { error, at_least: Duration::ZERO, at_most: Duration::MAX }
    }

    fn redacted(self, secrets: &Secrets) -> Self {
        match self {
            Self::Halt(halt) => halt.redacted(secrets).into(),
            Self::Retry { error, at_least, at_most } => {
                Self::Retry { error: error.reworded(|message| secrets.redact(message)), at_least, at_most }
            }
            other => other,
        }
    }

    /// Gives an error the place of the action that met it.
    fn at(self, site: &Site) -> Self {
        match self {
            Self::Halt(Halt::Failed(error)) => error.or_at(site).into(),
            Self::Retry { error, at_least, at_most } => Self::Retry { error: error.or_at(site), at_least, at_most },
            other => other,
        }
    }
}

/// One turn of one holder.
pub struct Pass {
    pub(super) turn: Arc<Turn>,
    /// None for a rule that is gone.
    pub(super) rule: Option<Arc<Rule>>,
    pub(super) memo: Memo,
    pub(super) cause: Cause,
    pub(super) now: Timestamp,
    /// The holder has not finished a pass since the engine started.
    pub(super) is_first: bool,
    pub(super) knows_all_rules: bool,
}

struct Writer<'a> {
    pass: &'a Pass,
    turn: &'a Arc<Turn>,
    instance: &'a Instance,
    cluster: &'a dyn Cluster,
    notes: Mutex<Notes>,
}

/// What a pass has done so far.
#[derive(Default)]
struct Notes {
    /// The objects that it has written, as they now are.
    latest: HashMap<ObjectId, Option<Arc<Stored>>>,
    /// How many replies to writes it has taken, and how many of them held no surprise.
    replies: usize,
    foreseen: usize,
    secrets: Secrets,
    sent: Sent,
    writes: u64,
    repair: Option<u64>,
    rival: Option<String>,
    audited: Vec<String>,
    given_up: Option<String>,
    is_settled: bool,
}

impl Pass {
    pub async fn run(self, cluster: &dyn Cluster) {
        let span = tracing::debug_span!("evaluate", rule = &*self.turn.holder.rule, holder = %self.turn.holder);
        self.run_and_report(cluster).instrument(span).await;
    }

    async fn run_and_report(mut self, cluster: &dyn Cluster) {
        let (started, turn) = (Instant::now(), self.turn.clone());
        let mut plan = Plan { clocks: self.memo.clocks.clone(), ..Plan::default() };
        let subject = self.rule.as_ref().map(|rule| turn.subject(rule));
        if let Some(Ok(Subject::Found(object))) = &subject {
            if !self.memo.uid.is_empty() && self.memo.uid != object.uid {
                (self.memo.clocks, self.memo.sent) = Default::default();
            }
            self.memo.uid.clone_from(&object.uid);
        }
        let writer = Writer {
            pass: &self,
            turn: &turn,
            instance: &turn.engine.settings.instance,
            cluster,
            notes: Mutex::default(),
        };
        let result = match (&self.rule, subject) {
            (Some(rule), Some(Ok(subject))) => writer.reconcile(rule, subject, &mut plan).await,
            (_, Some(Err(halt))) => Err(halt.into()),
            _ => Box::pin(writer.leave_work_in_place()).await,
        };
        plan.wake_at = plan.wake_at.into_iter().chain(writer.next_audit(&plan)).min();
        let notes = writer.notes.into_inner();

        let mut memo = std::mem::take(&mut self.memo);
        // What a pass did not reach may still be asked for, and must not be sent again.
        let is_whole = result.is_ok() && !memo.is_due;
        memo.sent.retain(|_, _| !is_whole);
        memo.sent.extend(notes.sent);
        memo.is_due &= result.is_err();
        memo.stripped.retain(|_| matches!(result, Err(Stop::Retry { .. } | Stop::Conflict)));
        memo.clocks = plan.clocks;
        if self.rule.as_ref().is_some_and(|rule| rule.subject.is_none()) {
            memo.uid = "none".into();
        }
        let drift =
            (!notes.audited.is_empty()).then(|| Trouble::Drifting(format!("would {}", audit::some_of(&notes.audited))));
        let is_foreseen = result.is_ok() && notes.foreseen == notes.replies;
        let outcome = Outcome {
            foreseen: if is_foreseen { notes.latest } else { HashMap::default() },
            result,
            memo,
            seen: std::mem::take(&mut turn.seen.lock()),
            is_matched: match plan.stance {
                Stance::Unmatched => false,
                Stance::Undecided if plan.halt.is_none() => !self.is_first,
                _ => true,
            },
            is_settled: notes.is_settled,
            wake_at: plan.wake_at,
            writes: notes.writes,
            repair: notes.repair,
            rival: notes.rival,
            remark: notes.given_up.map(Trouble::Failing).or(drift),
            took: started.elapsed(),
            objects_read: plan.readings.iter().map(|reading| reading.found.len()).sum(),
        };
        turn.engine.state.lock().finish(&turn.holder, self.cause, outcome);
    }
}

impl Writer<'_> {
    async fn reconcile(&self, rule: &Arc<Rule>, subject: Subject, plan: &mut Plan) -> Result<(), Stop> {
        if !self.pass.memo.stripped.is_empty() {
            Box::pin(self.restore_marks()).await?;
        }
        let object = match subject {
            Subject::Nothing => None,
            Subject::Found(object) => Some(object),
            Subject::Missing(kind) => {
                plan.stance = Stance::Unmatched;
                let is_deleted = match kind {
                    Some(kind) if !self.turn.holdings().is_empty() => Box::pin(self.is_deleted(rule, &kind)).await?,
                    _ => false,
                };
                return self.take_back(rule, &Default::default(), is_deleted).await;
            }
        };
        let memo = &self.pass.memo;
        let input = Input {
            clocks: memo.clocks.clone(),
            is_due: memo.is_due,
            holder: self.turn.holder.clone(),
            ..Input::new(rule, object.clone(), self.instance, self.pass.now)
        };
        *plan = self.evaluate(rule, input).await;
        self.notes.lock().secrets = plan.secrets.clone();
        let result = self.commit(rule, object.as_ref(), plan).await.map_err(|stop| stop.redacted(&plan.secrets));
        match object.zip(rule.condition.as_deref()).filter(|_| rule.mode != Mode::Audit) {
            Some((object, name)) => {
                let written = Box::pin(self.write_condition(&object, name, plan.stance, &result)).await;
                if matches!(result, Err(Stop::Halt(_))) { written.and(result) } else { result.and(written) }
            }
            None => result,
        }
    }

    async fn evaluate(&self, rule: &Arc<Rule>, input: Input) -> Plan {
        let (rule, view) = (rule.clone(), self.turn.clone() as Arc<dyn View>);
        let evaluate = move || eval::evaluate(&rule, &input, &view);
        match crate::work::briefly(&evaluate) {
            Some(plan) => plan,
            None => self.cluster.evaluate_aside(Box::new(evaluate)).await,
        }
    }

    async fn commit(&self, rule: &Rule, object: Option<&Arc<Stored>>, plan: &Plan) -> Result<(), Stop> {
        let finalized = object.filter(|_| !rule.on_delete.is_empty());
        match (plan.stance, finalized) {
            (Stance::Asking, Some(object)) => Box::pin(self.set_finalizer(object, true)).await?,
            // It has been through `onDelete` already, or was being deleted before the rule saw it.
            (Stance::Finalizing, Some(object)) if !self.has_finalizer(object) => return Ok(()),
            _ => {}
        }
        let asked = self.commit_steps(rule, plan).await?;
        let verdict = plan.halt.clone().map_or(Ok(()), |halt| Err(halt.into()));
        match (plan.stance, object) {
            (Stance::Finalizing, Some(object)) if verdict.is_ok() => {
                self.require_fresh_reads()?;
                Box::pin(self.set_finalizer(object, false)).await
            }
            _ if !plan.is_complete() => verdict,
            _ => {
                let keeps_finalizer = plan.stance == Stance::Asking && finalized.is_some();
                let asked = held::Asked { layers: asked, keeps_finalizer };
                self.take_back(rule, &asked, rule.mode == Mode::Retire).await.and(verdict)
            }
        }
    }

    /// The cache may lag, so the API server is asked before anything is taken back for a missing object.
    async fn is_deleted(&self, rule: &Rule, kind: &Arc<crate::schema::Kind>) -> Result<bool, Stop> {
        let Some((_, name)) = self.turn.holder.object.as_ref().filter(|_| !rule::is_collection(&kind.api_version()))
        else {
            return Ok(true);
        };
        if name.namespace().is_empty() == kind.namespaced {
            return Ok(false);
        }
        let object = match self.fetch(kind, name).await {
            Ok(Some(object)) => object,
            Ok(None) => return Ok(true),
            // The rule has been narrowed, and its rights with it.
            Err(error) if error.code == 403 => return Ok(false),
            Err(error) => return Err(self.failure("get", &ObjectId::new(kind, name), &error)),
        };
        let is_selected = rule.watch().is_some_and(|watch| eval::mismatch(watch, &object.value()).is_none());
        if is_selected { Err(Stop::Conflict) } else { Ok(false) }
    }

    /// For a rule that is gone. Only its finalizers go, which would otherwise block deletions for ever.
    async fn leave_work_in_place(&self) -> Result<(), Stop> {
        for (object, _) in self.turn.holdings().iter().filter(|_| self.pass.knows_all_rules) {
            self.set_finalizer(object, false).await?;
        }
        self.notes.lock().is_settled = true;
        Ok(())
    }

    /// What cannot be undone waits while anything that it rests on may be out of date.
    fn require_fresh_reads(&self) -> Result<(), Stop> {
        self.turn
            .seen
            .lock()
            .staleness
            .clone()
            .map_or(Ok(()), |why| Err(Halt::Waiting(format!("waiting for fresh data: {why}")).into()))
    }

    /// An object as this pass has left it; none if it has deleted it.
    fn current(&self, evaluated: &Arc<Stored>) -> Option<Arc<Stored>> {
        self.notes.lock().latest.get(&evaluated.id()).cloned().unwrap_or_else(|| Some(evaluated.clone()))
    }

    fn is_audit(&self) -> bool {
        self.turn.engine.settings.audit || self.pass.rule.as_ref().is_some_and(|rule| rule.mode == Mode::Audit)
    }
}
