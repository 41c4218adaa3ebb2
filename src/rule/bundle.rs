//! Compiles the documents of one bundle.

use std::{cell::Cell, sync::Arc};

use serde_json::{Value, json};

use super::{Compiler, Definitions, Formula, Rule, expression, syntax};
use crate::{
    diagnostic::Diagnostic,
    endpoint::Endpoints,
    load::{self, Bundle},
    object::fingerprint,
    template::{Read, Tree, is_builtin, to_template},
    yaml::{self, Node},
};

const DOCUMENT_KEYS: [&str; 6] = ["rule", "values", "require", "shared", "account", "endpoint"];

pub struct CompiledBundle {
    pub name: Arc<str>,
    pub account: Option<Arc<str>>,
    pub rules: Vec<Arc<Rule>>,
    pub endpoints: Endpoints,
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
    let files = all(bundle.documents.iter().map(yaml::read_nodes))?;
    let documents = all(files.into_iter().flatten().map(|node| Ok((document_key(&node)?, node))))?;
    let of = |keys: &'static [&str]| documents.iter().filter(|(key, _)| keys.contains(key)).map(|(_, node)| node);

    let mut values = json!({});
    for defaults in all(of(&["values", "require"]).map(|node| node.parse::<syntax::ValuesSpec>()))? {
        load::overlay(&mut values, &json!(defaults.values.unwrap_or_default()));
    }
    if !overrides.is_null() {
        load::overlay(&mut values, overrides);
    }
    let constants = to_template(&json!({ "values": values }));
    let requirements = of(&["values", "require"]).filter_map(|node| node.get("require")).flat_map(|list| list.items());
    all(requirements.map(|requirement| require(&requirement, &constants)))?;

    let accounts = all(of(&["account"]).map(|node| account(node, &constants)))?;
    if let Some(second) = of(&["account"]).nth(1) {
        return Err(vec![second.site().error("a bundle acts as one account")]);
    }
    let account = accounts.into_iter().next();
    let mut endpoints = Endpoints::default();
    all(of(&["endpoint"]).map(|node| endpoints.add(node, &constants, account.as_deref())))?;

    let compiler = Compiler { constants, templates: &bundle.templates, endpoints: &endpoints, next_id: Cell::new(0) };
    all(of(&["shared"]).map(|node| node.parse::<syntax::SharedDocument>()))?;
    let shared: Vec<Node> = of(&["shared"]).filter_map(|node| node.get("shared")).collect();
    let surroundings = Surroundings {
        name: bundle.name.as_str().into(),
        digest: fingerprint(&(
            &values,
            shared.iter().map(Node::value).collect::<Vec<_>>(),
            endpoints.digest(),
            &account,
        )),
        shared: Definitions::compile(&shared, &compiler).map_err(|error| vec![error])?,
        account,
    };
    let rules = all(of(&["rule"]).map(|node| {
        let enabled = expression(node, "enabled")?.map_or(Ok(true), |enabled| {
            only_values(enabled.reads(), &[])?;
            enabled.test(&compiler.constants)
        })?;
        // A rule that is off may rest on values that are not set.
        node.parse::<syntax::RuleSpec>()?;
        enabled.then(|| Rule::compile(node, &compiler, &surroundings).map(Arc::new)).transpose()
    }))?;
    let rules: Vec<_> = rules.into_iter().flatten().collect();
    super::set::check_names(&rules).map_err(|error| vec![error])?;
    Ok(CompiledBundle { name: surroundings.name, account: surroundings.account, rules, endpoints })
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
                error.help("this is a manifest: move it out of the rules, or `apply` it from one")
            }
            Some((key, _)) => error.suggest(key, DOCUMENT_KEYS),
            None => error,
        }
    })
}

fn only_values(reads: &[Read], also: &[&str]) -> Result<(), Diagnostic> {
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

fn require(requirement: &Node, constants: &minijinja::Value) -> Result<(), Diagnostic> {
    let (Some(that), Some(message)) = (expression(requirement, "that")?, requirement.get("message")) else {
        return Ok(());
    };
    let message = Tree::compile(&message)?;
    only_values(that.reads(), &["item"])?;
    let items = match requirement.get("each") {
        Some(each) => {
            let each = Formula::compile(&each)?;
            only_values(each.reads(), &[])?;
            each.items(constants)?
        }
        None => vec![minijinja::Value::UNDEFINED],
    };
    for item in items {
        let context = minijinja::Value::from_pairs([
            ("values", constants.get_attr("values").unwrap_or_default()),
            ("item", item),
        ]);
        if !that.test(&context)? {
            let message = message.render_text(&context, |text| text.to_owned())?;
            return Err(that.site().error(format!("bad values: {message}")));
        }
    }
    Ok(())
}
