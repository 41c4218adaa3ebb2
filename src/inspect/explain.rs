//! Finds every holder that has to do with one object, and says where each stands.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Section, admission, section::field_list};
use crate::{
    diagnostic::Diagnostic,
    engine::{Engine, Trouble},
    eval::{Halt, Input, Plan, Stance, evaluate, mismatch},
    merge::Layered,
    object::{Holder, KindRef, Name, ObjectId, Stored},
    rule::{Access, Rule},
    schema::Kind,
};

/// The object to explain.
pub struct Question<'a> {
    pub kind: Arc<Kind>,
    pub name: Name,
    /// None if it does not exist.
    pub object: Option<Arc<Stored>>,
    /// The engine's own namespace.
    pub home: &'a str,
}

impl Question<'_> {
    pub fn id(&self) -> ObjectId {
        ObjectId::new(&self.kind, &self.name)
    }

    pub(super) fn holder(&self, rule: &Rule) -> Holder {
        Holder { rule: rule.name.clone(), object: Some((self.kind.kind.as_str().into(), self.name.clone())) }
    }
}

struct Explainer<'a> {
    engine: &'a Engine,
    question: &'a Question<'a>,
    layered: Layered,
    troubles: BTreeMap<Holder, Trouble>,
}

/// The engine must be at rest. The sections are in the order of layers, and admission comes first.
pub fn explain(engine: &Engine, question: &Question) -> Result<Vec<Section>, Diagnostic> {
    let opened = question.object.as_ref().map(|object| Layered::open(object.value(), &engine.settings().instance));
    let layered = opened.transpose().map_err(|error| Diagnostic::general(format!("{}: {error}", question.id())))?;
    let explainer = Explainer { engine, question, layered: layered.unwrap_or_default(), troubles: engine.troubles() };
    let rules = engine.rules();
    let rules: BTreeMap<_, _> = rules.rules().map(|rule| (&rule.name, rule)).collect();

    let mut holders: BTreeSet<Holder> =
        question.object.iter().flat_map(|object| object.holders.iter().cloned()).collect();
    let watchers = rules.values().filter(|rule| question.object.is_some() && explainer.is_watched_by(rule));
    holders.extend(watchers.map(|rule| question.holder(rule)));
    let writers = rules.values().filter(|rule| rule.admit.is_none() && explainer.may_be_written_by(rule));
    let others: BTreeSet<Holder> = writers.flat_map(|rule| engine.holders(&rule.name)).collect();

    let mut sections = admission::explain(engine, question);
    for holder in holders.union(&others) {
        let section = match rules.get(&holder.rule) {
            Some(rule) => explainer.holder(rule, holder, holders.contains(holder)),
            None => {
                Some(Section::new(holder, format!("{holder}: is not among these rules, so its work stays in place")))
            }
        };
        sections.extend(section.map(|section| explainer.with_holdings(section)));
    }
    Ok(sections)
}

impl Explainer<'_> {
    fn is_its_kind(&self, name: &KindRef) -> bool {
        let (ours, catalog) = (&self.question.kind, self.engine.catalog().unwrap_or_default());
        let theirs = name.resolve(&catalog);
        name.kind == ours.kind && theirs.is_ok_and(|theirs| theirs.group == ours.group)
    }

    fn is_watched_by(&self, rule: &Rule) -> bool {
        rule.watch().is_some_and(|watch| watch.kinds.iter().any(|kind| self.is_its_kind(kind)))
    }

    fn may_be_written_by(&self, rule: &Rule) -> bool {
        let writes = rule.needs.iter().filter(|need| !matches!(need.access, Access::Read(_)));
        writes.filter(|need| need.scope.allows_name(&self.question.name)).any(|need| self.is_its_kind(&need.kind))
    }

    /// None if the rule does not match the holder's object.
    fn plan(&self, rule: &Arc<Rule>, holder: &Holder) -> Result<Option<Plan>, Halt> {
        let object = self.engine.subject(rule, holder)?;
        if object.is_some() != holder.object.is_some() {
            return Ok(None);
        }
        let settings = self.engine.settings();
        let input = Input::new(rule, object, &settings.instance, settings.now());
        Ok(Some(evaluate(rule, &input, &self.engine.view(rule, holder)))
            .filter(|plan| plan.stance != Stance::Unmatched))
    }

    /// None if the holder turns out to have nothing to do with the object.
    fn holder(&self, rule: &Arc<Rule>, holder: &Holder, is_involved: bool) -> Option<Section> {
        let (id, is_own) = (self.question.id(), *holder == self.question.holder(rule));
        let plan = self.plan(rule, holder).unwrap_or_else(|halt| Some(Plan { halt: Some(halt), ..Plan::default() }));
        let Some(plan) = plan else {
            let reason = rule.watch().filter(|_| is_own).and_then(|watch| mismatch(watch, &self.layered.object));
            let verdict = reason.map_or("no longer matches".into(), |reason| format!("does not match: {reason}"));
            return is_involved.then(|| self.with_trouble(Section::of_rule(rule, holder, &id, &verdict), None));
        };
        let asks = plan.steps.iter().any(|step| step.effect.object().as_ref() == Some(&id));
        let verdict = match () {
            () if is_own => "matches",
            () if asks => "writes it",
            () if is_involved => "has written it",
            () if self.may_be_missing_output(holder, &plan) => "writes this kind here",
            () => return None,
        };
        let mut section = Section::of_plan(rule, holder, &id, &plan, verdict);
        if rule.schedule.is_some() {
            section.add("skips", "one-way actions, until its `schedule` is due");
        }
        Some(self.with_trouble(section, plan.halt.as_ref()))
    }

    /// A plan that has stopped short does not tell what it would have asked for, so its neighbourhood must do.
    fn may_be_missing_output(&self, holder: &Holder, plan: &Plan) -> bool {
        let namespace = self.question.name.namespace();
        let is_near = holder.object.as_ref().is_none_or(|(kind, name)| {
            namespace == if &**kind == "Namespace" { name.name() } else { name.namespace() }
        });
        self.question.object.is_none() && is_near && (plan.halt.is_some() || plan.stance == Stance::Idle)
    }

    /// Adds what only the writer finds out.
    fn with_trouble(&self, mut section: Section, halt: Option<&Halt>) -> Section {
        let told = halt.map(|halt| match halt {
            Halt::Waiting(reason) => reason.clone(),
            Halt::Failed(error) => error.to_string(),
        });
        match self.troubles.get(&section.holder).filter(|trouble| Some(trouble.text()) != told.as_deref()) {
            Some(Trouble::Drifting(text)) => section.add("pending", text),
            Some(Trouble::Waiting(text)) => section.add("waits", text),
            Some(Trouble::Failing(text) | Trouble::Fighting(text)) => section.add("fails", text),
            None => {}
        }
        section
    }

    fn with_holdings(&self, mut section: Section) -> Section {
        let Layered { object, record, .. } = &self.layered;
        for layer in [&record.applied, &record.patched] {
            layer.get(&section.holder).into_iter().for_each(|fields| section.add("holds", field_list(fields, object)));
        }
        let finalizer = self.engine.settings().instance.finalizer(&section.holder.rule);
        if object["metadata"]["finalizers"].as_array().is_some_and(|all| all.iter().any(|name| *name == *finalizer)) {
            section.add("holds", format!("the finalizer {finalizer}"));
        }
        section
    }
}
