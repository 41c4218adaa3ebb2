//! What a rule touches. Watches, the cache's fields and RBAC all follow from this.

use super::{Action, Effect, Place, Rule, Selector};
use crate::object::{KindRef, Projection, Query};

#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    pub kind: KindRef,
    /// Covers the objects concerned.
    pub scope: Query,
    pub access: Access,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Access {
    Read(Projection),
    Apply,
    Create,
    /// A patch or a finalizer.
    Patch,
    Edit,
    /// A write under `status`, beside whatever else the action needs.
    Status,
    Scale,
    Delete,
    /// An Event about such an object.
    Event,
}

impl Access {
    /// Whether the engine labels what it writes, and watches for that label.
    pub fn is_marking(&self) -> bool {
        matches!(self, Self::Apply | Self::Create | Self::Patch)
    }

    pub fn is_one_way(&self) -> bool {
        matches!(self, Self::Create | Self::Edit | Self::Scale | Self::Delete)
    }
}

impl Rule {
    /// Whether it can work on a cluster without this kind, which only optional lookups or a choice of `kinds` name.
    pub fn can_lack(&self, kind: &KindRef) -> bool {
        let mut selectors = self.facts.sources.values().filter(|selector| selector.kinds.contains(kind));
        let is_output = |need: &Need| need.kind == *kind && matches!(need.access, Access::Apply | Access::Create);
        selectors.all(|selector| selector.is_optional || selector.kind.is_some()) && !self.needs.iter().any(is_output)
    }
}

struct Needs<'a> {
    rule: &'a Rule,
    /// The namespace that lookups and outputs default to, if every `object` has the same.
    home: Option<String>,
    found: Vec<Need>,
}

pub(super) fn of(rule: &Rule) -> Vec<Need> {
    let home = rule.subject.as_ref().and_then(|subject| match (&subject.kinds[..], subject.fixed_names().as_deref()) {
        ([kind], Some([name])) if kind.kind == "Namespace" => Some(name.clone()),
        _ => subject.fixed_namespace(None),
    });
    let mut needs = Needs { rule, home, found: Vec::new() };
    for (id, projection) in &rule.facts.reads {
        rule.facts.sources.get(id).inspect(|source| needs.select(source, Access::Read(projection.clone())));
    }
    rule.all_actions().for_each(|action| needs.action(action));
    if let Some(watch) = rule.watch() {
        if !rule.on_delete.is_empty() {
            needs.select(watch, Access::Patch);
        }
        if rule.condition.is_some() {
            let mut read = Projection::default();
            [&["status", "conditions"], &["metadata", "generation"]].into_iter().for_each(|path| read.add(path));
            [Access::Read(read), Access::Status].into_iter().for_each(|access| needs.select(watch, access));
        }
    }
    needs.found
}

impl Needs<'_> {
    fn add(&mut self, kind: &KindRef, scope: Query, access: Access) {
        let need = Need { kind: kind.clone(), scope, access };
        self.found.extend((!self.found.contains(&need)).then_some(need));
    }

    fn select(&mut self, selector: &Selector, access: Access) {
        let is_subject = self.rule.is_subject(selector.id);
        // At admission the object arrives in the request, and goes back in the reply.
        if is_subject && self.rule.admit.is_some() {
            return;
        }
        for scope in selector.scopes(self.home.as_deref().filter(|_| !is_subject)) {
            selector.kinds.iter().for_each(|kind| self.add(kind, scope.clone(), access.clone()));
        }
    }

    fn action(&mut self, action: &Action) {
        let status = action.body().filter(|body| body.has_status()).map(|_| Access::Status);
        let mut replicas = Projection::default();
        replicas.add(&["spec", "replicas"]);
        let accesses = match &action.effect {
            Effect::Apply(output) | Effect::Create(output) => {
                for (kind, place) in &output.kinds {
                    let namespace = match place {
                        Place::Default => self.home.clone(),
                        Place::Fixed(namespace) => Some(namespace.clone()),
                        Place::Anywhere => None,
                    };
                    let access = if action.is_held() { Access::Apply } else { Access::Create };
                    for access in [access].into_iter().chain(status.clone()) {
                        self.add(kind, Query { namespace: namespace.clone(), ..Query::default() }, access);
                    }
                }
                return;
            }
            Effect::Patch(body) => vec![Access::Patch, Access::Read(body.reach())],
            Effect::Edit(body) => vec![Access::Edit, Access::Read(body.reach())],
            Effect::Scale(_) => vec![Access::Scale, Access::Read(replicas)],
            Effect::Delete { .. } => vec![Access::Delete],
            Effect::Event(_) => vec![Access::Event],
            _ => return,
        };
        for target in self.rule.targets(action) {
            accesses.iter().chain(&status).for_each(|access| self.select(target, access.clone()));
        }
    }
}
