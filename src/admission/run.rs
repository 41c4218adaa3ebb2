//! Takes one request through a series of rules.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value, json};

use super::request::Variables;
use super::{Gate, Outcome, Request, Verdict, World};
use crate::endpoint::Feed;
use crate::eval::{Effect, Halt, Input, Manifest, Plan, Step, View, evaluate};
use crate::merge::Style;
use crate::object::{Garbled, Instance, KindRef, ObjectId, Query, Stored, is_secret};
use crate::rule::{Mode, Operation, Rule};
use crate::schema::Kind;

/// A rule is evaluated again after each `create` that its later actions read.
const MOST_PASSES: usize = 16;

pub struct Run<'a, W> {
    request: &'a mut Request,
    world: &'a W,
    verdict: Verdict,
    /// The object as it arrived, once a rule has changed it.
    original: Option<Value>,
    /// The object as it is now, in the forms that the evaluator takes.
    subject: Option<(Arc<Stored>, Variables)>,
}

impl<'a, W: World> Run<'a, W> {
    pub fn new(request: &'a mut Request, world: &'a W) -> Self {
        Self { request, world, verdict: Verdict::default(), original: None, subject: None }
    }

    pub fn through<'g>(mut self, gates: impl Iterator<Item = &'g Gate>) -> Verdict {
        for gate in gates {
            let Some(kind) = gate.kind_of(&self.request.object).filter(|_| gate.mismatch(self.request).is_none())
            else {
                continue;
            };
            let denials = self.verdict.denials.len();
            let outcome = match self.rule(gate, kind) {
                Ok(()) if self.verdict.denials.len() > denials => Outcome::Denied,
                Ok(()) => Outcome::Allowed,
                Err(error) => {
                    match gate.fails_closed {
                        true => self.verdict.denials.push(format!("{} failed: {error}", gate.rule.name)),
                        false => {
                            self.verdict.warnings.push(format!("{} failed and was skipped: {error}", gate.rule.name))
                        }
                    }
                    Outcome::Failed(error)
                }
            };
            self.verdict.ran.push((gate.rule.name.clone(), outcome));
        }
        if let Some(original) = &self.original {
            self.verdict.patch = json_patch::diff(original, &self.request.object);
        }
        self.verdict
    }

    /// A rule that fails leaves the object as it found it.
    fn rule(&mut self, gate: &Gate, kind: &Arc<Kind>) -> Result<(), String> {
        let (rule, instance) = (&gate.rule, self.world.instance());
        let (identity, variables) = match self.subject.take() {
            Some(subject) => subject,
            None => {
                let identity = identity(kind, &self.request.object, instance).map_err(|error| error.to_string())?;
                (identity.into(), self.request.variables())
            }
        };
        self.subject = Some((identity.clone(), variables.clone()));
        let input = Input { variables, ..Input::new(rule, Some(identity), instance, self.world.now()) };
        let mut view = WithCreated { cluster: self.world.view(rule, &input.holder), created: Vec::new() };
        for _ in 0..MOST_PASSES {
            let attempt = || evaluate(rule, &input, &view.shared());
            let plan = crate::work::briefly(attempt).map_or_else(|| self.world.evaluate_aside(attempt), Ok)?;
            let Some(steps) = view.steps_until_outdated(rule, &plan) else {
                self.world.observe(rule, &plan);
                return self.commit(rule, kind, &plan, &mut view).map_err(|error| plan.secrets.redact(&error));
            };
            self.create(rule, steps, &mut view).map_err(|error| plan.secrets.redact(&error))?;
        }
        Err(format!("{}: its actions still create what they read after {MOST_PASSES} passes", rule.site))
    }

    fn commit(&mut self, rule: &Rule, kind: &Kind, plan: &Plan, view: &mut WithCreated) -> Result<(), String> {
        let (name, is_audit) = (&rule.name, rule.mode == Mode::Audit);
        let Verdict { denials, warnings, .. } = &mut self.verdict;
        for step in &plan.steps {
            match &step.effect {
                Effect::Deny(message) if !is_audit => denials.push(format!("{name}: {message}")),
                Effect::Deny(message) => warnings.push(format!("{name} would deny: {message}")),
                Effect::Warn(message) => warnings.push(format!("{name}: {message}")),
                _ => {}
            }
        }
        match &plan.halt {
            // What follows a denial often rests on the very thing that it found wanting.
            _ if plan.steps.iter().any(is_denial) => return Ok(()),
            Some(halt) => return Err(describe(halt)),
            None => {}
        }
        let changed = self.changed(kind, plan)?;
        self.create(rule, &plan.steps, view)?;
        if is_audit {
            let created = view.created.iter().map(|object| format!("{name} would create {}", object.id()));
            let patch = changed.map(|changed| json_patch::diff(&self.request.object, &changed)).unwrap_or_default();
            let changed = patch.iter().map(|operation| format!("{name} would change {}", operation.path()));
            self.verdict.warnings.extend(created.chain(changed));
        } else if let Some(changed) = changed {
            let before = std::mem::replace(&mut self.request.object, changed);
            self.original.get_or_insert(before);
            self.subject = None;
        }
        Ok(())
    }

    /// None if the plan has no change for the object. One that is being deleted cannot be changed.
    fn changed(&self, kind: &Kind, plan: &Plan) -> Result<Option<Value>, String> {
        let mut object = Cow::Borrowed(&self.request.object);
        for step in plan.steps.iter().filter(|_| self.request.operation != Operation::Delete) {
            match &step.effect {
                Effect::Patch { fragment, .. } => fragment.want(&kind.schema, Style::Add).merge_into(object.to_mut()),
                Effect::Edit { edit, .. } => {
                    edit.apply(object.to_mut(), &kind.schema).map_err(|error| format!("{}: {error}", step.site))?;
                }
                _ => {}
            }
            if !object["metadata"].is_object() {
                return Err(format!("{}: the result has no metadata", step.site));
            }
        }
        Ok(if let Cow::Owned(object) = object { Some(object) } else { None })
    }

    /// Makes the objects that these steps create, or only imagines them if the request will not be stored.
    fn create(&self, rule: &Rule, steps: &[Step], view: &mut WithCreated) -> Result<(), String> {
        let is_refused = !self.verdict.denials.is_empty() || steps.iter().any(is_denial);
        let is_real = !self.request.dry_run && rule.mode == Mode::Enforce && !is_refused;
        for (step, manifest) in creations(steps) {
            let id = ObjectId::new(&manifest.kind, &manifest.name);
            let failed = |error: &str| format!("{}: cannot create {id}: {error}", step.site);
            let query = Query::default().narrowed_to(&manifest.name);
            let find =
                || Ok::<_, String>(view.find(&manifest.kind, &query).map_err(|halt| failed(&describe(&halt)))?.pop());
            let object = match find()? {
                Some(existing) => existing,
                None if self.request.is_side_effect => {
                    return Err(failed(
                        "this request is itself an `admit` rule's `create`, and the chain could be endless",
                    ));
                }
                None if is_real => {
                    self.world.create(rule, manifest).map_err(|error| failed(&error))?;
                    // If another request was first, this is its object.
                    find()?.ok_or_else(|| failed("it was deleted at once"))?
                }
                None => {
                    let instance = self.world.instance();
                    Stored::whole(&manifest.kind, &manifest.created(instance), instance)
                        .map_err(|error| error.to_string())?
                        .into()
                }
            };
            if !view.has(manifest) {
                view.created.push(object);
            }
        }
        Ok(())
    }
}

/// What the evaluator needs besides the variable `object`: whose it is, and a Secret's values, to keep them hidden.
///
/// It has no record. Whoever sends the request writes that too, and could hide fields under a forged layer.
fn identity(kind: &Arc<Kind>, object: &Value, instance: &Instance) -> Result<Stored, Garbled> {
    let (metadata, data) = (&object["metadata"], is_secret(kind).then_some(&object["data"]));
    let metadata = json!({"name": metadata["name"], "namespace": metadata["namespace"], "uid": metadata["uid"]});
    Stored::whole(kind, &json!({"metadata": metadata, "data": data}), instance)
}

fn is_denial(step: &Step) -> bool {
    matches!(step.effect, Effect::Deny(_))
}

fn creations(steps: &[Step]) -> impl Iterator<Item = (&Step, &Manifest)> {
    steps
        .iter()
        .filter_map(|step| if let Effect::Create(manifest) = &step.effect { Some((step, manifest)) } else { None })
}

fn describe(halt: &Halt) -> String {
    match halt {
        Halt::Waiting(reason) => reason.clone(),
        Halt::Failed(error) => error.to_string(),
    }
}

/// The cluster, and what one rule has created in it: no cache has that yet, and on a dry run none ever will.
#[derive(Clone)]
struct WithCreated {
    cluster: Arc<dyn View>,
    created: Vec<Arc<Stored>>,
}

impl WithCreated {
    fn shared(&self) -> Arc<dyn View> {
        if self.created.is_empty() { self.cluster.clone() } else { Arc::new(self.clone()) }
    }

    fn has(&self, manifest: &Manifest) -> bool {
        self.created.iter().any(|object| object.name == manifest.name && is_same(&object.kind, &manifest.kind))
    }

    /// The steps up to the first action that creates something which later actions looked for and did not find.
    fn steps_until_outdated<'p>(&self, rule: &Rule, plan: &'p Plan) -> Option<&'p [Step]> {
        let outdates = |(step, manifest): (&Step, &Manifest)| {
            let is_read_later =
                |id| rule.facts.actions.get(&step.action).is_some_and(|facts| facts.later_reads.contains_key(id));
            !self.has(manifest)
                && plan.readings.iter().filter(|reading| is_read_later(&reading.source)).any(|reading| {
                    is_same(&reading.kind, &manifest.kind)
                        && reading.query.matches_value(&manifest.content.value)
                        && reading.found.iter().all(|found| found.name != manifest.name)
                })
        };
        let mut end = 0;
        let mut actions = plan.steps.chunk_by(|a, b| a.action == b.action).inspect(|steps| end += steps.len());
        actions.find(|steps| creations(steps).any(outdates))?;
        plan.steps.get(..end)
    }
}

fn is_same(a: &Kind, b: &Kind) -> bool {
    (&a.group, &a.kind) == (&b.group, &b.kind)
}

impl View for WithCreated {
    fn kind(&self, kind: &KindRef) -> Result<Arc<Kind>, Halt> {
        self.cluster.kind(kind)
    }

    fn find(&self, kind: &Arc<Kind>, query: &Query) -> Result<Vec<Arc<Stored>>, Halt> {
        let is_wanted = |object: &&Arc<Stored>| is_same(&object.kind, kind) && query.matches(object);
        let mut found: Vec<_> = self.created.iter().filter(is_wanted).cloned().collect();
        found.extend(self.cluster.find(kind, query)?);
        found.sort_by(|a, b| a.name.cmp(&b.name));
        found.dedup_by(|a, b| a.name == b.name);
        Ok(found)
    }

    fn feed(&self, feed: &Feed) -> Result<Value, Halt> {
        self.cluster.feed(feed)
    }
}
