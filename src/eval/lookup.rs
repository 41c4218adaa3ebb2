//! Turns a selector into queries, and shows the results as the holder may see them.

use std::sync::Arc;

use minijinja::Value;
use serde_json::Value as Json;

use super::{Halt, Reading, Run, frame::Frame, subject::Unparsed};
use crate::{
    diagnostic::Site,
    merge::Layered,
    object::{FieldPath, Holder, KindRef, Name, Query, Stored, is_secret},
    rule::{Id, Names, Part, Selector, scalar_text},
    schema::{Kind, group_version},
    template::{Tree, to_template},
    units::labels,
    work,
};

/// In steps.
const QUERY_COST: usize = 50;

/// Why the selector of a `watch` or an `admit` does not match an object of its kind; none if it does.
pub fn mismatch(selector: &Selector, object: &Json) -> Option<String> {
    let label = |key: &str| object["metadata"]["labels"][key].as_str();
    if let Some(reason) = metadata_mismatch(selector, &Name::of(object), label) {
        return Some(reason);
    }
    if let Some((path, wanted)) =
        selector.fixed.fields.iter().find(|(path, wanted)| !path.values(object).contains(wanted))
    {
        return Some(format!("its {path} is not `{wanted}`"));
    }
    let filter = selector.filter.as_ref().filter(|filter| filter.find(object).is_empty())?;
    Some(format!("`{}` finds nothing in it", filter.as_str()))
}

fn metadata_mismatch<'a>(selector: &Selector, name: &Name, label: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    if let Some(namespace) = selector.fixed_namespace(None).filter(|wanted| !["", wanted].contains(&name.namespace())) {
        return Some(format!("it is not in the namespace {namespace}"));
    }
    if let Some(names) = selector.fixed_names().filter(|names| !names.iter().any(|wanted| wanted == name.name())) {
        return Some(format!("it is not named {}", names.join(" or ")));
    }
    (!selector.fixed.labels.matches(label)).then(|| format!("its labels do not match `{}`", selector.fixed.labels))
}

/// Text that cannot be a label makes the selector invalid, rather than adding to it.
fn only_label_text(text: &str) -> String {
    text.replace(|char: char| !char.is_ascii_alphanumeric() && !"-_./".contains(char), "?")
}

impl Run {
    fn hides(&self, source: Id, other: &Holder) -> bool {
        *other == self.input.holder || (*other > self.input.holder && self.rule.facts.patched.contains(&source))
    }

    fn open(&self, object: &Stored) -> Result<Layered, Halt> {
        let value = object.parse().map_err(|error| self.rule.site.error(error.to_string()))?;
        let opened = Layered::open(value, &self.input.instance);
        opened.map_err(|error| self.rule.site.error(format!("{}: {error}", object.id())).into())
    }

    fn learn_secrets(&self, object: &Stored) {
        if is_secret(&object.kind) && work::keep(object.size()).is_ok() {
            self.notes.lock().secrets.learn(&object.value());
        }
    }

    pub(super) fn note_subject(&self, source: Id, object: &Arc<Stored>) {
        self.learn_secrets(object);
        let query = Query::default().narrowed_to(&object.name);
        self.notes.lock().readings.push(Reading {
            source,
            kind: object.kind.clone(),
            query,
            found: vec![object.clone()],
        });
    }

    /// The rule's own object, without the holder's work and that of later holders. None if it does not match.
    pub(super) fn see_subject(
        self: &Arc<Self>,
        selector: &Selector,
        object: &Arc<Stored>,
    ) -> Result<Option<Value>, Halt> {
        if !object.marked && selector.fixed.fields.is_empty() && selector.filter.is_none() {
            let is_match = metadata_mismatch(selector, &object.name, |key| object.labels.get(key)).is_none();
            return Ok(is_match.then(|| Unparsed::view(self, object)));
        }
        let seen = self.unpatched(selector.id, object, self.open(object)?);
        Ok(mismatch(selector, &seen).is_none().then(|| to_template(&seen)))
    }

    /// Taking a patch off a Secret uncovers values that the stored one does not show.
    fn unpatched(&self, source: Id, object: &Stored, opened: Layered) -> Json {
        let has_uncovered = is_secret(&object.kind) && !opened.record.patched.is_empty();
        let seen = opened.view(|holder| !self.hides(source, holder));
        if has_uncovered {
            self.notes.lock().secrets.learn(&seen);
        }
        seen
    }

    /// None if it does not match as this holder sees it.
    fn see(&self, selector: &Selector, query: &Query, object: &Stored) -> Result<Option<Value>, Halt> {
        self.learn_secrets(object);
        self.spend(1)?;
        let is_plain = !object.holders.iter().any(|holder| self.hides(selector.id, holder));
        if let Some(view) = object.shared_view.get().filter(|_| is_plain && selector.filter.is_none()) {
            return Ok(Some(view.clone()));
        }
        // What is opened only to be shared is paid for once, by whoever reads it first.
        if !is_plain || selector.filter.is_some() {
            self.spend(object.size() / 16)?;
        }
        let opened = self.open(object)?;
        let is_own_output = selector.is_list() && opened.record.applied.contains_key(&self.input.holder);
        let seen = if is_plain { opened.object } else { self.unpatched(selector.id, object, opened) };
        let is_filtered = selector.filter.as_ref().is_some_and(|filter| filter.find(&seen).is_empty());
        Ok(match () {
            () if is_own_output || is_filtered => None,
            () if is_plain => Some(object.shared_view.get_or_init(|| to_template(&seen)).clone()),
            () => query.matches_value(&seen).then(|| to_template(&seen)),
        })
    }

    /// `resource_name(object)`: `deployments.apps` or `pods`, for anything with a `kind` and an `apiVersion`.
    pub(super) fn resource_name(self: &Arc<Self>) -> Value {
        let run = self.clone();
        Value::from_function(move |object: Value| -> Result<Value, minijinja::Error> {
            let field = |key| object.get_attr(key).unwrap_or_default();
            let (kind, api_version) = (field("kind"), field("apiVersion"));
            let Some(kind) = kind.as_str() else { return Ok(Value::UNDEFINED) };
            let kind = run.view.kind(&KindRef::new(kind, api_version.as_str())).map_err(|halt| run.unwind(halt))?;
            Ok(format!("{}.{}", kind.plural, kind.group).trim_end_matches('.').into())
        })
    }

    /// Refuses a namespace that a namespaced object has chosen, unless it is that object's own.
    pub(super) fn check_steering(&self, id: Id, namespace: Option<&str>, site: &Site) -> Result<(), Halt> {
        if namespace.is_some() && namespace == self.home() {
            return Ok(());
        }
        let notes = self.notes.lock();
        for source in self.rule.facts.steering.get(&id).into_iter().flatten() {
            let readings = notes.readings.iter().filter(|reading| reading.source == *source && reading.kind.namespaced);
            let found = || readings.clone().flat_map(|reading| &reading.found);
            if let Some(object) =
                found().next().filter(|_| !found().any(|object| Some(object.name.namespace()) == namespace))
            {
                let error = site
                    .error(format!("this namespace is computed from {}, and is not that object's own", object.id()));
                return Err(error
                    .help("set `crossNamespace: true` if those who can edit that object may choose it")
                    .into());
            }
        }
        Ok(())
    }
}

impl Frame {
    pub(super) fn look_up(self: &Arc<Self>, selector: &Selector) -> Result<Value, Halt> {
        let text = |name: &Json| scalar_text(name).filter(|name| !name.is_empty());
        let one = |name: Option<String>| -> Result<Value, Halt> {
            let found = name.map(|name| self.select(selector, Some(name))).transpose()?;
            Ok(found.and_then(|found| found.into_iter().next()).into())
        };
        match &selector.names {
            Names::Any => Ok(self.select(selector, None)?.into()),
            Names::One(name) => one(self.text(name)?),
            Names::Many(Part::Fixed(names)) => {
                names.as_array().into_iter().flatten().map(|name| one(text(name))).collect()
            }
            Names::Many(Part::Templated(names)) => {
                let list = self.with(|context| names.eval(context))?;
                let is_list =
                    matches!(list.kind(), minijinja::value::ValueKind::Seq | minijinja::value::ValueKind::Iterable);
                if !is_list && list.is_true() {
                    return Err(names.site().error(format!("`names` needs a list, not a {}", list.kind())).into());
                }
                let names = list.try_iter().into_iter().flatten();
                names.map(|name| one(crate::template::to_json(&name).ok().as_ref().and_then(text))).collect()
            }
        }
    }

    /// None where the part is empty or undefined.
    fn text(self: &Arc<Self>, part: &Part) -> Result<Option<String>, Halt> {
        match part {
            Part::Fixed(value) => Ok(scalar_text(value).filter(|text| !text.is_empty())),
            Part::Templated(tree) => self.rendered_text(tree),
        }
    }

    fn rendered_text(self: &Arc<Self>, tree: &Tree) -> Result<Option<String>, Halt> {
        match self.with(|context| tree.render_optional(context))? {
            Some(Json::Array(_) | Json::Object(_)) => {
                Err(tree.site().error("expected a string here, not a list or a map").into())
            }
            value => Ok(value.as_ref().and_then(scalar_text).filter(|text| !text.is_empty())),
        }
    }

    fn select(self: &Arc<Self>, selector: &Selector, name: Option<String>) -> Result<Vec<Value>, Halt> {
        self.run.spend(QUERY_COST)?;
        let Some(query) = self.query(selector, name)? else { return Ok(Vec::new()) };
        let mut seen = Vec::new();
        for kind in self.kinds(selector)? {
            let query = Query { namespace: query.namespace.clone().filter(|_| kind.namespaced), ..query.clone() };
            if kind.namespaced && matches!(selector.namespace, Some(Part::Templated(_))) && !selector.cross_namespace {
                self.run.check_steering(selector.id, query.namespace.as_deref(), &selector.site)?;
            }
            if kind.namespaced && query.name.is_some() && query.namespace.is_none() && selector.namespace.is_none() {
                return Err(selector
                    .site
                    .error(format!("a {} is found by name only within a `namespace`", kind.kind))
                    .into());
            }
            let mut found = Vec::new();
            for object in self.run.view.find(&kind, &query)? {
                if let Some(view) = self.run.see(selector, &query, &object)? {
                    seen.push(view);
                    found.push(object);
                }
            }
            self.run.notes.lock().readings.push(Reading { source: selector.id, kind, query, found });
        }
        Ok(seen)
    }

    fn kinds(self: &Arc<Self>, selector: &Selector) -> Result<Vec<Arc<Kind>>, Halt> {
        let text = |tree: &Option<Tree>| tree.as_ref().map(|tree| self.rendered_text(tree)).transpose();
        let resolve = |kind: &KindRef| match self.run.view.kind(kind) {
            Err(Halt::Waiting(_)) if selector.is_optional => None,
            resolved => Some(resolved),
        };
        let (kind, api_version) = match (text(&selector.kind)?, text(&selector.api_version)?) {
            (None, None) => return selector.kinds.iter().filter_map(resolve).collect(),
            (Some(None), _) | (_, Some(None)) => return Ok(Vec::new()),
            (kind, api_version) => (kind.flatten(), api_version.flatten()),
        };
        let asked = |listed: &KindRef| KindRef {
            kind: kind.clone().unwrap_or_else(|| listed.kind.clone()),
            api_version: api_version.clone(),
        };
        let group = |version| group_version(version).0;
        // Another version of a listed kind is the same objects.
        for listed in selector.kinds.iter().filter(|listed| listed.kind == asked(listed).kind) {
            if listed
                .api_version
                .as_deref()
                .zip(api_version.as_deref())
                .is_none_or(|(ours, theirs)| group(ours) == group(theirs))
            {
                let Some(resolved) = resolve(listed).transpose()? else { return Ok(Vec::new()) };
                if api_version.as_deref().is_none_or(|version| group(version) == resolved.group) {
                    return Ok(vec![resolved]);
                }
            }
        }
        let asked = KindRef { kind: kind.unwrap_or_default(), api_version };
        Err(selector.site.error(format!("the kind {asked} is not among this lookup's `kinds`")).into())
    }

    /// None if a templated part is empty, so that nothing matches.
    fn query(self: &Arc<Self>, selector: &Selector, name: Option<String>) -> Result<Option<Query>, Halt> {
        let mut query = Query { name, ..selector.fixed.clone() };
        query.namespace = match &selector.namespace {
            None => self.run.home().map(Into::into),
            Some(part) => match self.text(part)? {
                None => return Ok(None),
                namespace => namespace.filter(|namespace| namespace != "*"),
            },
        };
        if let Some((tree, is_joined)) = &selector.labels {
            let is_blank =
                |value: &Json| value.is_null() || value == "" || value.as_object().is_some_and(|map| map.is_empty());
            let rendered = self.with(|context| tree.render_optional(context))?;
            let Some(mut rendered) = rendered.filter(|labels| !is_blank(labels)) else { return Ok(None) };
            if *is_joined {
                rendered = self.with(|context| tree.render_text(context, only_label_text))?.into();
            }
            let labels =
                labels::Selector::from_value(&rendered).map_err(|error| tree.site().error(error.to_string()))?;
            query.labels = query.labels.and(labels);
        }
        for (path, tree) in &selector.fields {
            let Some(value) = self.rendered_text(tree)? else { return Ok(None) };
            query.fields.insert(path.clone(), value);
        }
        if let Some(owner) = &selector.owned_by {
            let owner = self.with(|context| owner.eval(context))?;
            let uid = owner.get_attr("metadata").and_then(|metadata| metadata.get_attr("uid")).unwrap_or(owner);
            let Some(uid) = uid.as_str().filter(|uid| !uid.is_empty()) else { return Ok(None) };
            query.fields.insert(FieldPath::owner(), uid.into());
        }
        Ok(Some(query))
    }
}
