//! An `admit` rule, with what follows from its actions: when it runs, where, and how it fails.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Request, Route};
use crate::eval::mismatch;
use crate::object::KindRef;
use crate::rule::{Effect, FailurePolicy, Mode, Operation, Part, Rule, Selector};
use crate::schema::Kind;

#[derive(Clone, Debug, PartialEq)]
pub enum Namespaces {
    Only(BTreeSet<String>),
    Except(BTreeSet<String>),
}

#[derive(Debug)]
pub struct Gate {
    pub rule: Arc<Rule>,
    pub selector: Arc<Selector>,
    /// Those of the selector's kinds that exist.
    pub kinds: Vec<Arc<Kind>>,
    pub operations: BTreeSet<Operation>,
    pub namespaces: Namespaces,
    /// Whether it runs before the rules that only judge.
    pub mutates: bool,
    pub creates: bool,
    /// Whether a request is refused when the rule cannot run.
    pub fails_closed: bool,
}

impl Gate {
    /// `None` for a rule that does not run at admission. `home` is the engine's own namespace.
    pub(super) fn new(
        rule: &Arc<Rule>,
        home: &str,
        resolve: impl FnMut(&KindRef) -> Option<Arc<Kind>>,
    ) -> Option<Self> {
        let admit = rule.admit.as_ref().filter(|_| rule.mode != Mode::Retire)?;
        let selector = rule.subject.clone()?;
        let has = |test: fn(&Effect) -> bool| rule.all_actions().any(|action| test(&action.effect));
        let creates = has(|effect| matches!(effect, Effect::Create(_)));
        let matters = creates || has(|effect| matches!(effect, Effect::Deny(_)));
        let is_enforced = rule.mode == Mode::Enforce;
        Some(Self {
            rule: rule.clone(),
            kinds: selector.kinds.iter().filter_map(resolve).collect(),
            operations: admit.operations.clone(),
            namespaces: namespaces(&selector, home),
            selector,
            mutates: creates || has(|effect| matches!(effect, Effect::Patch(_) | Effect::Edit(_))),
            creates: creates && is_enforced,
            fails_closed: is_enforced && admit.failure_policy.map_or(matters, |policy| policy == FailurePolicy::Fail),
        })
    }

    pub(super) fn is_on(&self, route: &Route) -> bool {
        match route {
            Route::Mutate { first, last } => {
                self.mutates && (first.as_str()..=last.as_str()).contains(&&*self.rule.name)
            }
            Route::Validate => !self.mutates,
        }
    }

    pub fn kind_of(&self, object: &Value) -> Option<&Arc<Kind>> {
        let api_version = object["apiVersion"].as_str()?;
        let (group, version) = crate::schema::group_version(api_version);
        self.kinds.iter().find(|kind| object["kind"] == *kind.kind && kind.group == group && kind.version == version)
    }

    /// Why it does not run for a request about one of its kinds; none if it does.
    pub fn mismatch(&self, request: &Request) -> Option<String> {
        if !self.operations.contains(&request.operation) {
            return Some(format!("its `operations` leave out {}", json!(request.operation)));
        }
        let object = &request.object;
        let is_namespace = object["kind"] == "Namespace" && object["apiVersion"] == "v1";
        let place = object["metadata"][if is_namespace { "name" } else { "namespace" }].as_str().unwrap_or_default();
        match &self.namespaces {
            Namespaces::Except(spared) if spared.contains(place) => {
                Some(format!("{place} is left out unless the rule names it"))
            }
            Namespaces::Only(named) if is_namespace && !named.contains(place) => {
                Some(format!("the rule does not name {place}"))
            }
            _ => mismatch(&self.selector, object),
        }
    }
}

/// A dead webhook must not keep the cluster's own Pods, or the engine's, from coming back.
fn namespaces(selector: &Selector, home: &str) -> Namespaces {
    let selects_namespaces = selector.kinds.iter().all(|kind| kind.kind == "Namespace");
    match (selector.fixed_namespace(None), selector.fixed_names().filter(|_| selects_namespaces)) {
        (Some(namespace), _) => Namespaces::Only([namespace].into()),
        (None, Some(names)) => Namespaces::Only(names.into_iter().collect()),
        (None, None) if selector.namespace.as_ref().and_then(Part::fixed).is_some_and(|all| all == "*") => {
            Namespaces::Except(BTreeSet::new())
        }
        (None, None) => Namespaces::Except(
            ["kube-system", home].into_iter().filter(|name| !name.is_empty()).map(Into::into).collect(),
        ),
    }
}
