//! What the `admit` rules would do if an object were sent as it is now.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use jiff::Timestamp;
use serde_json::json;

use super::{Question, Section};
use crate::{
    admission::{Admission, Outcome, Request, World},
    engine::Engine,
    eval::{Manifest, Plan, View},
    object::{Holder, Instance, KindRef},
    rule::{Operation, Rule},
};

struct Onlooker<'a> {
    engine: &'a Engine,
    question: &'a Question<'a>,
    verdict: String,
    /// With whether the plan has halted.
    seen: RefCell<HashMap<Arc<str>, (Section, bool)>>,
}

impl World for Onlooker<'_> {
    fn instance(&self) -> &Instance {
        &self.engine.settings().instance
    }

    fn now(&self) -> Timestamp {
        self.engine.settings().now()
    }

    fn view(&self, rule: &Arc<Rule>, holder: &Holder) -> Arc<dyn View> {
        self.engine.view(rule, holder)
    }

    fn create(&self, _: &Rule, _: &Manifest) -> Result<(), String> {
        Err("an explanation creates nothing".into())
    }

    fn observe(&self, rule: &Arc<Rule>, plan: &Plan) {
        let section = Section::of_plan(rule, &self.question.holder(rule), &self.question.id(), plan, &self.verdict);
        self.seen.borrow_mut().insert(rule.name.clone(), (section, plan.halt.is_some()));
    }
}

/// Each rule is shown for the first of its operations, on a request from a user with no name and no groups.
pub(super) fn explain(engine: &Engine, question: &Question) -> Vec<Section> {
    let Some(object) = question.object.as_ref().map(|object| object.value()) else { return Vec::new() };
    let catalog = engine.catalog().unwrap_or_default();
    let resolve = |name: &KindRef| name.resolve(&catalog).ok();
    let admission = Admission::new(&engine.rules(), question.home, resolve);
    let mut sections = Vec::new();
    for (operation, name) in
        [(Operation::Create, "CREATE"), (Operation::Update, "UPDATE"), (Operation::Delete, "DELETE")]
    {
        let mut request = Request {
            uid: String::new(),
            operation,
            object: object.clone(),
            old: (operation != Operation::Create).then(|| object.clone()),
            user_info: json!({"username": "", "groups": []}),
            dry_run: true,
            is_side_effect: false,
        };
        let world = Onlooker { engine, question, verdict: format!("matches a {name}"), seen: RefCell::default() };
        let verdict = admission.admit(&mut request, &world);
        let gates = admission.gates().iter().filter(|gate| gate.kind_of(&object).is_some());
        for gate in gates.filter(|gate| gate.operations.first() == Some(&operation)) {
            let rule = &gate.rule;
            let (mut section, has_halted) = world.seen.borrow_mut().remove(&rule.name).unwrap_or_else(|| {
                let verdict = match gate.mismatch(&request) {
                    Some(reason) => format!("does not match a {name}: {reason}"),
                    None => format!("is not reached by a {name}"),
                };
                (Section::of_rule(rule, &question.holder(rule), &question.id(), &verdict), false)
            });
            if let Some((_, Outcome::Failed(error))) = verdict.ran.iter().find(|(ran, _)| *ran == rule.name) {
                (!has_halted).then(|| section.add("fails", error));
                section.add("so", if gate.fails_closed { "the request is refused" } else { "the rule is skipped" });
            }
            sections.push(section);
        }
    }
    sections
}
