//! Runs `admit` rules over one request. Whatever needs I/O is asked of a [`World`].

mod gate;
mod request;
mod run;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

pub use gate::{Gate, Namespaces};
pub use request::{Outcome, Request, Route, Verdict};
use run::Run;

use crate::eval::{Manifest, Plan, View};
use crate::object::{Holder, Instance, KindRef};
use crate::rule::{Rule, RuleSet};
use crate::schema::Kind;

pub trait World {
    fn instance(&self) -> &Instance;

    fn now(&self) -> Timestamp;

    /// The cluster as the rule may read it. What this finds missing must really be missing.
    fn view(&self, rule: &Arc<Rule>, holder: &Holder) -> Arc<dyn View>;

    /// Creates the object. It is no error if it exists. Never called for a dry run.
    fn create(&self, rule: &Rule, manifest: &Manifest) -> Result<(), String>;

    /// Is shown the last plan of each rule that runs.
    fn observe(&self, _rule: &Arc<Rule>, _plan: &Plan) {}

    /// Runs an evaluation that has proved long where it holds no other request up.
    fn evaluate_aside(&self, evaluate: impl FnOnce() -> Plan) -> Result<Plan, String> {
        Ok(evaluate())
    }
}

/// The `admit` rules of an instance, in name order.
#[derive(Debug, Default)]
pub struct Admission {
    gates: Vec<Gate>,
}

impl Admission {
    /// `home` is the engine's own namespace.
    pub fn new(rules: &RuleSet, home: &str, mut resolve: impl FnMut(&KindRef) -> Option<Arc<Kind>>) -> Self {
        let mut gates: Vec<Gate> = rules.rules().filter_map(|rule| Gate::new(rule, home, &mut resolve)).collect();
        gates.sort_by(|a, b| a.rule.name.cmp(&b.rule.name));
        Self { gates }
    }

    pub fn gates(&self) -> &[Gate] {
        &self.gates
    }

    /// Whether some rule is about this object's kind.
    pub fn concerns(&self, object: &Value) -> bool {
        self.gates.iter().any(|gate| gate.kind_of(object).is_some())
    }

    /// Answers one call from the API server.
    pub fn review(&self, route: &Route, request: &mut Request, world: &impl World) -> Verdict {
        Run::new(request, world).through(self.gates.iter().filter(|gate| gate.is_on(route)))
    }

    /// Does all that the API server would: mutates the request's object and then, unless that is refused, judges it.
    pub fn admit(&self, request: &mut Request, world: &impl World) -> Verdict {
        let mut verdict = Run::new(request, world).through(self.gates.iter().filter(|gate| gate.mutates));
        if verdict.denials.is_empty() {
            let judged = self.review(&Route::Validate, request, world);
            verdict.denials = judged.denials;
            verdict.warnings.extend(judged.warnings);
            verdict.ran.extend(judged.ran);
        }
        verdict
    }
}
