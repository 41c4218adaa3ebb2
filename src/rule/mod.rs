//! Compiles bundles into rules. All that can be known without objects is known, and checked, here.

mod action;
mod aliases;
mod analysis;
mod bundle;
mod constants;
mod definitions;
mod lint;
mod needs;
mod output;
mod selector;
mod set;
pub mod syntax;
mod values;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    rc::Rc,
    sync::Arc,
};

pub use action::{Action, Body, Effect};
pub use analysis::{ActionFacts, Facts, Reads};
pub use bundle::{CompiledBundle, compile};
pub use definitions::{Definition, Definitions, Each, Formula, Let};
use jiff::{Timestamp, tz::TimeZone};
pub use lint::{Finding, lint};
pub use needs::{Access, Need};
pub use output::{Output, Place};
pub use selector::{Names, Part, Selector, collection_kind, is_collection};
use serde_json::Value;
pub use set::RuleSet;
pub use syntax::{FailurePolicy, Mode, Operation};

pub use crate::units::json::scalar_text;
use crate::{
    diagnostic::{Diagnostic, Site},
    endpoint::Endpoints,
    load::TemplateFiles,
    object::{fingerprint, is_dns_label},
    template::{Expression, File, Tree},
    yaml::Node,
};

/// The name of the log event that a `warn` action makes outside admission.
pub const WARN_EVENT: &str = "warn action";

/// Tells apart the selectors and actions of one bundle.
pub type Id = u32;

#[derive(Debug)]
pub struct Rule {
    pub name: Arc<str>,
    pub description: Option<String>,
    pub bundle: Arc<str>,
    pub site: Site,
    /// Changes when anything that decides what the rule does has changed.
    pub digest: String,
    /// The ServiceAccount to act as: `name` in the engine's namespace, or `namespace/name`.
    pub account: Option<Arc<str>>,
    pub mode: Mode,
    /// What binds `object`: the `watch`, or the selector of `admit`.
    pub subject: Option<Arc<Selector>>,
    pub admit: Option<Admit>,
    pub values: minijinja::Value,
    pub shared: Arc<Definitions>,
    pub definitions: Arc<Definitions>,
    pub when: Option<Expression>,
    pub schedule: Option<Schedule>,
    pub actions: Vec<Action>,
    pub on_delete: Vec<Action>,
    pub condition: Option<String>,
    pub workers: Option<usize>,
    serial: Option<bool>,
    pub needs_consent: bool,
    pub facts: Facts,
    pub needs: Vec<Need>,
}

#[derive(Debug)]
pub struct Admit {
    pub operations: BTreeSet<Operation>,
    pub failure_policy: Option<FailurePolicy>,
}

#[derive(Debug)]
pub struct Schedule(Box<croner::Cron>);

impl Schedule {
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let time = TimeZone::UTC.to_datetime(Timestamp::from_second(time.as_second()).ok()?);
        TimeZone::UTC.to_timestamp(self.0.find_next_occurrence(&time, false).ok()?).ok()
    }
}

/// What the parts of one bundle are compiled against.
#[derive(Clone)]
struct Compiler<'a> {
    /// A template context that has `values` and nothing else.
    constants: minijinja::Value,
    templates: &'a TemplateFiles,
    endpoints: &'a Endpoints,
    /// The lists of actions that rules may name. One that is being compiled is left out, so none can hold itself.
    shared_actions: Vec<(String, Node)>,
    aliases: Rc<aliases::Aliases>,
    next_id: Rc<Cell<Id>>,
    /// The digests of the template files that it has compiled.
    files: Rc<RefCell<Vec<String>>>,
}

impl Compiler<'_> {
    fn id(&self) -> Id {
        self.next_id.replace(self.next_id.get() + 1)
    }

    fn values(&self) -> minijinja::Value {
        self.constants.get_attr("values").unwrap_or_default()
    }

    fn file(&self, name: &Node) -> Result<File, Diagnostic> {
        File::compile(name, self.templates).inspect(|file| self.files.borrow_mut().push(file.digest().into()))
    }

    /// Compiles a value, and works it out now if it reads nothing but `values`.
    fn part(&self, node: &Node) -> Result<Part, Diagnostic> {
        let tree = Tree::compile(node)?;
        Ok(constants::fold(&tree, self.values())?.map_or(Part::Templated(tree), Part::Fixed))
    }

    /// A value that must be known at load.
    fn constant(&self, node: &Node) -> Result<Value, Diagnostic> {
        match self.part(node)? {
            Part::Fixed(value) => Ok(value),
            Part::Templated(tree) if tree.reads().iter().all(|read| read.variable == "values") => {
                tree.render(&self.constants)
            }
            Part::Templated(_) => Err(node.site().error("this must be known at load, so it may read only `values`")),
        }
    }
}

fn expression(node: &Node, key: &str) -> Result<Option<Expression>, Diagnostic> {
    node.get(key).as_ref().map(Expression::compile).transpose()
}

impl Rule {
    /// `item` is that of the document's `each`, or null.
    fn compile(
        node: &Node,
        item: &Value,
        compiler: &Compiler,
        bundle: &bundle::Surroundings,
    ) -> Result<Self, Diagnostic> {
        let spec: syntax::RuleSpec = node.parse()?;
        let at = |key: &str| node.get(key).map_or_else(|| node.site(), |value| value.key_site());
        let name = node.get("rule").map(|name| compiler.constant(&name)).transpose()?;
        let name = name.as_ref().and_then(scalar_text).unwrap_or_default();
        if !is_dns_label(&name) {
            return Err(at("rule").error("a rule's name is at most 63 lower-case letters, digits and inner dashes"));
        }
        let only_with_watch = ["onDelete", "condition"].into_iter().filter(|_| spec.watch.is_none());
        let not_at_admission =
            ["watch", "schedule", "workers", "serial", "consent"].into_iter().filter(|_| spec.admit.is_some());
        if let Some(key) = only_with_watch.chain(not_at_admission).find(|key| node.get(key).is_some()) {
            let needs = if spec.admit.is_some() { "cannot be used with `admit`" } else { "needs a `watch`" };
            return Err(at(key).error(format!("`{key}` {needs}")));
        }
        let subject = node.get("watch").or_else(|| node.get("admit"));
        let subject = subject.map(|node| Selector::subject(&node, compiler)).transpose()?;
        let schedule = node.get("schedule").map(|node| {
            let text = compiler.constant(&node)?;
            let cron = text.as_str().unwrap_or_default().parse();
            cron.map(|cron| Schedule(Box::new(cron)))
                .map_err(|error| node.site().error(format!("bad cron expression: {error}")))
        });
        let actions = |key| node.get(key).map_or(Ok(Vec::new()), |node| Action::compile_all(&node, compiler));

        let mut rule = Self {
            name: name.into(),
            description: spec.description,
            bundle: bundle.name.clone(),
            site: at("rule"),
            digest: String::new(),
            account: bundle.account.clone(),
            mode: node
                .get("mode")
                .map_or(Ok(Mode::Enforce), |mode| Node::detached(compiler.constant(&mode)?, mode.site()).parse())?,
            admit: spec.admit.map(|admit| Admit {
                operations: admit.operations.unwrap_or_else(|| [Operation::Create].into()),
                failure_policy: admit.failure_policy,
            }),
            subject: subject.map(Arc::new),
            values: compiler.values(),
            shared: bundle.shared.clone(),
            definitions: Definitions::compile(std::slice::from_ref(node), compiler)?,
            when: expression(node, "when")?,
            schedule: schedule.transpose()?,
            actions: actions("actions")?,
            on_delete: actions("onDelete")?,
            condition: spec.condition,
            workers: spec.workers.map(Into::into),
            serial: spec.serial,
            needs_consent: spec.consent.unwrap_or(true),
            facts: Facts::default(),
            needs: Vec::new(),
        };
        rule.check_actions()?;
        rule.facts = analysis::analyse(&rule)?;
        rule.needs = needs::of(&rule);
        rule.digest = fingerprint(&(node.value(), &bundle.digest, item, compiler.files.take(), &rule.facts.clocks));
        Ok(rule)
    }

    fn check_actions(&self) -> Result<(), Diagnostic> {
        if self.actions.is_empty() && self.on_delete.is_empty() && self.condition.is_none() && self.mode != Mode::Retire
        {
            return Err(self.site.error("this rule has no `actions`"));
        }
        if let Some(held) = Action::flatten(&self.on_delete).find(|action| action.is_held()) {
            return Err(held.site.error("`onDelete` takes only one-way actions").help("use `create` or `edit`"));
        }
        let at_admission = |action: &&Action| {
            use Effect::*;
            let on_object = matches!(action.effect, Patch(_) | Edit(_)) && action.target.is_none();
            on_object || matches!(action.effect, Create(_) | Deny(_) | Warn(_) | Group(_))
        };
        match self.all_actions().find(|action| self.admit.is_some() && !at_admission(action)) {
            Some(action) => Err(action
                .site
                .error("an `admit` rule can only `patch` or `edit` its object, `create`, `deny` and `warn`")),
            None => Ok(()),
        }
    }

    /// As if its `mode` had been edited.
    pub fn set_mode(&mut self, mode: Mode) {
        if std::mem::replace(&mut self.mode, mode) != mode {
            self.digest = fingerprint(&(&self.digest, mode));
        }
    }

    /// Every action, groups and their members included, in the order written.
    pub fn all_actions(&self) -> impl Iterator<Item = &Action> {
        Action::flatten(&self.actions).chain(Action::flatten(&self.on_delete))
    }

    /// Whether this is the selector that binds `object`.
    pub fn is_subject(&self, selector: Id) -> bool {
        self.subject.as_ref().is_some_and(|subject| subject.id == selector)
    }

    /// The selectors that an action's targets can come from.
    pub fn targets(&self, action: &Action) -> impl Iterator<Item = &Arc<Selector>> + use<'_> {
        let ids = self.facts.actions.get(&action.id).into_iter().flat_map(|facts| &facts.targets);
        ids.filter_map(|id| self.facts.sources.get(id))
    }

    pub fn watch(&self) -> Option<&Arc<Selector>> {
        self.subject.as_ref().filter(|_| self.admit.is_none())
    }

    /// Whether two of its plans could each rest on a list that the other changes.
    pub fn is_serial(&self) -> bool {
        let is_list = |source: &&Arc<Selector>| !self.is_subject(source.id) && source.is_list();
        let listed: Vec<_> = self.facts.sources.values().filter(is_list).flat_map(|source| &source.kinds).collect();
        let mut changed = self.needs.iter().filter(|need| need.access.is_one_way());
        self.serial.unwrap_or_else(|| changed.any(|need| listed.iter().any(|kind| kind.agrees_with(&need.kind))))
    }
}
