//! Compiles the documents of one bundle.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use serde_json::{Value, json};

use super::{Compiler, Definitions, Rule, expression, syntax, values};
use crate::{
    diagnostic::Diagnostic,
    endpoint::Endpoints,
    load::{self, Bundle},
    object::fingerprint,
    schema::Catalog,
    template::{Read, Tree, is_builtin, to_json, to_template},
    work,
    yaml::{self, Node},
};

const VALUES_KEYS: [&str; 3] = ["values", "schema", "require"];
const DOCUMENT_KEYS: [&str; 7] = ["rule", "values", "schema", "require", "shared", "account", "endpoint"];

pub struct CompiledBundle {
    pub name: Arc<str>,
    pub account: Option<Arc<str>>,
    pub rules: Vec<Arc<Rule>>,
    pub endpoints: Endpoints,
    /// Even if none is enabled.
    pub declares_rules: bool,
    pub(super) values: minijinja::Value,
    /// What the rules' `enabled` read.
    pub(super) switches: Vec<Read>,
}

/// What the rules of a bundle have in common.
pub(super) struct Surroundings {
    pub name: Arc<str>,
    pub account: Option<Arc<str>>,
    pub shared: Arc<Definitions>,
    pub digest: String,
}

/// Compiles a bundle with `overrides` laid over its values. Each broken document gives one error.
pub fn compile(bundle: &Bundle, overrides: &Value) -> Result<CompiledBundle, Vec<Diagnostic>> {
    work::bounded(|| compile_documents(bundle, overrides))
}

/// Shared actions and a rule's `each` have one piece of source compiled many times.
pub(super) fn charge_for_compiling(node: &Node) -> Result<(), Diagnostic> {
    work::spend(1000 + work::size(node.value()) / 8).map_err(|exceeded| exceeded.at(&node.site()))
}

fn compile_documents(bundle: &Bundle, overrides: &Value) -> Result<CompiledBundle, Vec<Diagnostic>> {
    let files = all(bundle.documents.iter().map(yaml::read_nodes))?;
    let documents = all(files.into_iter().flatten().map(|node| Ok((document_key(&node)?, node))))?;
    let of = |keys: &'static [&str]| documents.iter().filter(|(key, _)| keys.contains(key)).map(|(_, node)| node);

    let mut values = json!({});
    for defaults in all(of(&VALUES_KEYS).map(|node| node.parse::<syntax::ValuesSpec>()))? {
        load::overlay(&mut values, &json!(defaults.values.unwrap_or_default()));
    }
    if !overrides.is_null() {
        load::overlay(&mut values, overrides);
    }
    let constants = to_template(&json!({ "values": values }));
    let no_endpoints = Endpoints::default();
    let compiler = Compiler {
        constants: constants.clone(),
        templates: &bundle.templates,
        endpoints: &no_endpoints,
        shared_actions: Vec::new(),
        aliases: Rc::default(),
        next_id: Rc::default(),
        files: Rc::default(),
    };
    let schemas = of(&VALUES_KEYS).filter_map(|node| node.get("schema"));
    all::<()>(schemas.flat_map(|schema| values::misfits(&schema, &values)).map(Err))?;
    let requirements = of(&VALUES_KEYS).filter_map(|node| node.get("require")).flat_map(|list| list.items());
    all(requirements.map(|requirement| values::require(&requirement, &compiler)))?;

    let accounts = all(of(&["account"]).map(|node| account(node, &constants)))?;
    if let Some(second) = of(&["account"]).nth(1) {
        return Err(vec![second.site().error("a bundle acts as one account")]);
    }
    let account = accounts.into_iter().next();
    let mut endpoints = Endpoints::default();
    all(of(&["endpoint"]).map(|node| {
        is_enabled(node, &constants)?.then(|| endpoints.add(node, &constants, account.as_deref())).transpose()
    }))?;

    all(of(&["shared"]).map(|node| node.parse::<syntax::SharedDocument>()))?;
    let shared: Vec<Node> = of(&["shared"]).filter_map(|node| node.get("shared")).collect();
    let shared_actions = shared_entries(&shared, "actions")?;
    let aliases = compiler.compile_aliases(&shared)?.into();
    let compiler = Compiler { endpoints: &endpoints, shared_actions, aliases, ..compiler };
    let surroundings = Surroundings {
        name: bundle.name.as_str().into(),
        shared: Definitions::compile(&shared, &compiler)?,
        digest: fingerprint(&(
            shared.iter().map(Node::value).collect::<Vec<_>>(),
            &values,
            compiler.files.take(),
            endpoints.digest(),
            &account,
        )),
        account,
    };
    super::analysis::check_shared(&surroundings.shared)?;
    let rules = all(of(&["rule"]).map(|node| rules(node, &compiler, &surroundings)))?;
    let rules: Vec<_> = rules.into_iter().flatten().collect();
    super::set::check_names(&rules)?;
    let switches =
        all(of(&["rule"]).filter(|node| node.get("each").is_none()).map(|node| expression(node, "enabled")))?;
    let compiled = CompiledBundle {
        name: surroundings.name,
        account: surroundings.account,
        rules,
        declares_rules: of(&["rule"]).next().is_some(),
        values: compiler.values(),
        switches: switches
            .iter()
            .flatten()
            .flat_map(|switch| switch.reads())
            .filter(|read| read.variable == "values")
            .cloned()
            .collect(),
        endpoints,
    };
    let certain = super::lint(&compiled, &Catalog::builtin()).into_iter().filter(|finding| finding.is_certain);
    all::<()>(certain.map(|finding| Err(finding.error))).map(|_| compiled)
}

/// The rules that a document makes: one, or one for each item of its `each`, less those that are not enabled.
fn rules(node: &Node, compiler: &Compiler, bundle: &Surroundings) -> Result<Vec<Arc<Rule>>, Diagnostic> {
    let spec: syntax::RuleSpec = node.parse()?;
    let with_item = |item: &minijinja::Value| {
        charge_for_compiling(node)?;
        let item = to_json(item).map_err(|error| node.site().error(error.to_string()))?;
        // Only the top level is copied. What lies under it is shared.
        let all = compiler.values();
        let entries = all.as_object().and_then(|values| values.try_iter_pairs());
        let mut values: BTreeMap<_, _> = entries.into_iter().flatten().collect();
        work::keep(work::MAP_BYTES + values.len() * size_of::<[minijinja::Value; 2]>())
            .map_err(|exceeded| exceeded.at(&node.site()))?;
        values.insert(spec.item.as_deref().unwrap_or("item").into(), to_template(&item));
        Ok((minijinja::Value::from_pairs([("values", minijinja::Value::from_object(values))]), item))
    };
    let contexts: Result<Vec<_>, Diagnostic> = match (node.get("each"), node.get("as")) {
        (Some(each), _) => values::items(&each, compiler)?.iter().map(with_item).collect(),
        (None, Some(name)) => Err(name.key_site().error("`as` needs an `each`")),
        (None, None) => Ok(vec![(compiler.constants.clone(), Value::Null)]),
    };
    let mut rules = Vec::new();
    for (constants, item) in contexts? {
        // A rule that is off may rest on values that are not set.
        if is_enabled(node, &constants)? {
            let compiler = Compiler { constants, files: Rc::default(), ..compiler.clone() };
            rules.push(Rule::compile(node, &item, &compiler, bundle)?.into());
        }
    }
    Ok(rules)
}

fn is_enabled(node: &Node, constants: &minijinja::Value) -> Result<bool, Diagnostic> {
    let Some(enabled) = expression(node, "enabled")? else { return Ok(true) };
    only_values(enabled.reads(), &[])?;
    enabled.test(constants)
}

pub(super) fn shared_entries(shared: &[Node], key: &str) -> Result<Vec<(String, Node)>, Diagnostic> {
    let mut lists: Vec<(String, Node)> = Vec::new();
    for (name, list) in shared.iter().filter_map(|shared| shared.get(key)).flat_map(|lists| lists.entries()) {
        if let Some((_, first)) = lists.iter().find(|(other, _)| *other == name) {
            return Err(list.key_site().error(format!("`{name}` is already defined at {}", first.key_site())));
        }
        lists.push((name, list));
    }
    Ok(lists)
}

/// Every value, or else every distinct error.
fn all<T>(results: impl IntoIterator<Item = Result<T, Diagnostic>>) -> Result<Vec<T>, Vec<Diagnostic>> {
    let (mut values, mut errors) = (Vec::new(), Vec::new());
    for result in results {
        match result {
            Ok(value) => values.push(value),
            Err(error) => errors.extend((!errors.contains(&error)).then_some(error)),
        }
    }
    if errors.is_empty() { Ok(values) } else { Err(errors) }
}

fn document_key(node: &Node) -> Result<&'static str, Diagnostic> {
    DOCUMENT_KEYS.into_iter().find(|key| node.get(key).is_some()).ok_or_else(|| {
        let error = node.site().error("expected a document with `rule`, `values`, `shared`, `account` or `endpoint`");
        match node.entries().first() {
            _ if node.get("apiVersion").is_some() => {
                error.help("this is a manifest: to `apply` it, name its file *.j2 or move it under templates/")
            }
            Some((key, _)) => error.suggest(key, DOCUMENT_KEYS),
            None => error,
        }
    })
}

pub(super) fn only_values(reads: &[Read], also: &[&str]) -> Result<(), Diagnostic> {
    let is_known = |read: &&Read| {
        read.variable == "values" || also.contains(&read.variable.as_str()) || is_builtin(&read.variable)
    };
    match reads.iter().find(|read| !is_known(read)) {
        Some(read) => {
            Err(read.site.error(format!("unknown variable `{}`", read.variable)).help("only `values` is known at load"))
        }
        None => Ok(()),
    }
}

fn account(node: &Node, constants: &minijinja::Value) -> Result<Arc<str>, Diagnostic> {
    node.parse::<syntax::AccountSpec>()?;
    let node = node.get("account").unwrap_or_else(|| node.clone());
    let account = Tree::compile(&node)?.render_text(constants, |text| text.to_owned())?;
    let is_name = |name: &str| name.split('.').all(crate::object::is_dns_label);
    let is_valid = account.splitn(2, '/').all(is_name);
    is_valid
        .then(|| account.into())
        .ok_or_else(|| node.site().error("expected a ServiceAccount as `name` or `namespace/name`"))
}
