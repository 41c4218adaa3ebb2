//! `kuberule explain`

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    str::FromStr,
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::Value;

use super::{Error, InstanceArg, rules::RuleArgs, trial::TrialArgs};
use crate::{
    diagnostic::{Diagnostic, OneLine},
    engine::{Engine, Settings},
    inspect::{self, Question, Section, Trial},
    live::{api, config_maps},
    load,
    memory::{Simulation, assume_absent_kinds, learn_kinds},
    object::{Name, ObjectId, Stored},
    process::{client::Clients, logging},
    rule::RuleSet,
    schema::{Catalog, Kind},
};

#[derive(clap::Args)]
#[command(mut_arg("paths", |paths| paths.required(false).index(2).help("Rule files or directories [default: the rule ConfigMaps in --namespace]")))]
pub struct Explain {
    /// The object, in --namespace; or KIND/NAMESPACE/NAME
    #[arg(value_name = "KIND/NAME", index = 1)]
    object: Wanted,

    #[command(flatten)]
    rules: RuleArgs,

    /// Objects to use in place of a cluster: a file, a directory, or - for stdin
    #[arg(short, long, value_name = "FILE", requires = "paths")]
    filename: Vec<PathBuf>,

    #[command(flatten)]
    instance: InstanceArg,

    #[command(flatten)]
    cluster: TrialArgs,
}

#[derive(Clone)]
struct Wanted {
    kind: String,
    namespace: Option<String>,
    name: String,
}

impl FromStr for Wanted {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, namespace, name) = match text.split('/').collect::<Vec<_>>()[..] {
            [kind, name] => (kind, None, name),
            [kind, namespace, name] => (kind, Some(namespace), name),
            _ => ("", None, ""),
        };
        if kind.is_empty() || name.is_empty() || namespace == Some("") {
            return Err("expected KIND/NAME or KIND/NAMESPACE/NAME");
        }
        Ok(Self { kind: kind.into(), namespace: namespace.map(Into::into), name: name.into() })
    }
}

impl Wanted {
    fn kind(&self, catalog: &Catalog) -> Result<Arc<Kind>, Diagnostic> {
        catalog.find(&self.kind).map_err(|error| Diagnostic::general(error.to_string()))
    }

    fn name(&self, kind: &Kind, default_namespace: &str) -> Name {
        Name::new(if kind.namespaced { self.namespace.as_deref().unwrap_or(default_namespace) } else { "" }, &self.name)
    }
}

impl Explain {
    pub fn run(self) -> Result<ExitCode, Error> {
        if self.filename.is_empty() { super::block_on(self.in_cluster()) } else { self.in_files() }
    }

    fn stored(&self, kind: &Arc<Kind>, object: Option<&Value>) -> Result<Option<Arc<Stored>>, Error> {
        object
            .map(|object| Stored::whole(kind, object, &self.instance.instance).map(Arc::new))
            .transpose()
            .map_err(Error::other)
    }

    async fn in_cluster(&self) -> Result<ExitCode, Error> {
        let given = (!self.rules.paths.is_empty()).then(|| self.rules.compile()).transpose()?;
        let clients = self.cluster.connection.connect().await?;
        let mut rules = match given {
            Some(rules) => rules,
            None => self.installed_rules(&clients).await?,
        };
        rules.incomplete = true;
        let settings = Settings { instance: self.instance.instance.clone(), audit: true, ..Settings::default() };
        let trial = Trial::run(&clients, rules, settings, self.cluster.timeout).await?;

        let (kind, client) = (self.object.kind(&trial.engine.catalog().unwrap_or_default())?, clients.own());
        let name = self.object.name(&kind, clients.namespace());
        let object = self.stored(&kind, api::get(&client, &kind, &name).await?.as_ref())?;
        // With rules from files, --namespace says only where the object is.
        let home = if self.rules.paths.is_empty() { clients.namespace() } else { "" };
        let question = Question { kind, name, object, home };
        let mut sections = inspect::explain(&trial.engine, &question)?;
        for section in &mut sections {
            let (holder, is_own) = (section.holder.clone(), section.is_about(&question.id()));
            let changes = trial.changes.objects.iter().filter(|(id, _)| is_own || **id == question.id());
            for (id, change) in changes.filter(|(_, change)| change.holders.contains(&holder)) {
                let refusal = change.preview(id, &client).await.refusal;
                refusal
                    .and_then(|refusal| trial.objection(id, change, &refusal))
                    .into_iter()
                    .for_each(|text| section.add("fails", text));
            }
        }
        print(&trial.engine, &question, "", &sections)
    }

    /// One broken ConfigMap does not keep the others from being explained.
    async fn installed_rules(&self, clients: &Clients) -> Result<RuleSet, Error> {
        let (overrides, mut rules) = (self.rules.overrides()?, RuleSet::default());
        let bundles = config_maps::fetch(clients, &self.instance.instance).await?;
        if bundles.is_empty() {
            let error =
                Diagnostic::general(format!("there are no rule ConfigMaps in the namespace {}", clients.namespace()));
            return Err(error.help("give the rules' PATH, or the engine's --namespace and KIND/NAMESPACE/NAME").into());
        }
        for bundle in bundles {
            let added = bundle.map_err(Vec::from).and_then(|bundle| rules.compile_and_add(&bundle, &overrides));
            added.err().into_iter().flatten().for_each(|error| eprintln!("warning: a bundle is left out: {error}"));
        }
        Ok(rules)
    }

    /// An object in the files is explained as it is there. Any other can only be an output, so the rules run first.
    fn in_files(&self) -> Result<ExitCode, Error> {
        let _quiet = logging::mute();
        let mut simulation = Simulation::new(self.instance.instance.clone(), Timestamp::now());
        let (rules, mut objects) = (self.rules.compile()?, Vec::new());
        for file in &self.filename {
            objects.extend(load::objects(file)?);
        }
        learn_kinds(&mut simulation.catalog, &objects, &rules)?;
        assume_absent_kinds(&mut simulation.catalog, &rules);
        objects.into_iter().try_for_each(|object| simulation.insert(object).map(drop))?;

        let kind = self.object.kind(&simulation.catalog)?;
        let is_given = self.find(&simulation, &kind)?.1.is_some();
        simulation.engine = Engine::new(Settings { audit: is_given, ..simulation.engine.settings().clone() });
        simulation.set_rules(rules);
        simulation.settle();
        let (name, object) = self.find(&simulation, &kind)?;
        let question = Question { object: self.stored(&kind, object.as_ref())?, kind, name, home: "" };
        let remark = if is_given { "" } else { ", once the rules have run" };
        print(&simulation.engine, &question, remark, &inspect::explain(&simulation.engine, &question)?)
    }

    /// With no namespace given, the name alone will do if only one object has it.
    fn find(&self, simulation: &Simulation, kind: &Kind) -> Result<(Name, Option<Value>), Diagnostic> {
        let namespace = self.cluster.connection.namespace.as_deref();
        let wanted = ObjectId::new(kind, &self.object.name(kind, namespace.unwrap_or("default")));
        let is_open = namespace.is_none() && self.object.namespace.is_none();
        let is_namesake =
            |id: &ObjectId| (&id.group, &id.kind, id.name.name()) == (&wanted.group, &wanted.kind, wanted.name.name());
        let store = simulation.memory.store.lock();
        let mut found = store.objects.iter().filter(|(id, _)| **id == wanted || (is_open && is_namesake(id)));
        match (found.next(), found.next()) {
            (Some((first, _)), Some((second, _))) => {
                Err(Diagnostic::general(format!("that could be {first} or {second}")).help("give KIND/NAMESPACE/NAME"))
            }
            (Some((id, object)), None) => Ok((id.name.clone(), Some(object.value()))),
            _ => Ok((wanted.name.clone(), None)),
        }
    }
}

fn print(engine: &Engine, question: &Question, remark: &str, sections: &[Section]) -> Result<ExitCode, Error> {
    let (id, exists) = (question.id(), question.object.is_some());
    if !exists && sections.is_empty() {
        return Err(Diagnostic::general(format!("there is no {id}, and no rule asks for it")).into());
    }
    let mut out = io::stdout().lock();
    writeln!(out, "{}{}", OneLine(&id.to_string()), if exists { remark } else { " does not exist" })?;
    sections.iter().try_for_each(|section| write!(out, "\n{section}"))?;
    let statuses = engine.rule_statuses();
    let others = statuses
        .iter()
        .filter(|(rule, status)| status.mode.is_some() && sections.iter().all(|section| section.holder.rule != **rule));
    let (blocked, unconcerned): (Vec<_>, Vec<_>) = others.partition(|(_, status)| status.obstacle.is_some());
    for (rule, obstacle) in blocked.iter().filter_map(|(rule, status)| Some((rule, status.obstacle.as_ref()?))) {
        writeln!(out, "\nrule {rule}: cannot run: {}", OneLine(obstacle.text()))?;
    }
    if !unconcerned.is_empty() {
        let names: Vec<&str> = unconcerned.iter().map(|(rule, _)| &***rule).collect();
        writeln!(out, "\nThese rules do not run for its kind, and ask nothing of it: {}", names.join(", "))?;
    }
    Ok(ExitCode::SUCCESS)
}
