//! `kuberule render`

use std::{
    collections::{HashMap, HashSet},
    io::{self, BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Error, InstanceArg,
    error::has_colour,
    print::{self, Differ, Format, Secrecy},
    rules::RuleArgs,
};
use crate::{
    admission::{Outcome, Verdict},
    diagnostic::Diagnostic,
    engine::{Engine, Trouble},
    load,
    memory::{Fact, Simulation, assume_absent_kinds, learn_kinds},
    object::{ObjectId, Secrets},
    process::logging,
    reload, yaml,
};

/// Where the in-memory cluster writes what a server would. The output has what the input had there.
const SERVER_FIELDS: [&str; 5] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "labels/kubernetes.io~1metadata.name"];

#[derive(clap::Args)]
pub struct Render {
    #[command(flatten)]
    rules: RuleArgs,

    /// Objects as YAML or JSON: a file, a directory, or - for stdin
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,

    #[arg(short, long, value_enum, default_value_t, conflicts_with = "diff")]
    output: Format,

    /// Print a diff against the input, deletions included
    #[arg(long)]
    diff: bool,

    /// Render again whenever a rule, template, value or object changes
    #[arg(short, long)]
    watch: bool,

    /// What endpoints answer: a list of probe, remote, collection and reply steps, as in a scenario
    #[arg(long, value_name = "FILE")]
    outside: Option<PathBuf>,

    /// The time that the rules see [default: the present]
    #[arg(long, value_name = "RFC3339")]
    now: Option<Timestamp>,

    /// The user that `admit` rules see creating the objects
    #[arg(long = "as", default_value = "admin", value_name = "NAME")]
    user: String,

    #[command(flatten)]
    secrecy: Secrecy,

    #[command(flatten)]
    instance: InstanceArg,
}

/// An input object as the cluster first held it, and what the input had in the server's fields.
struct Original {
    stored: Arc<Value>,
    server_fields: [Option<Value>; SERVER_FIELDS.len()],
}

fn as_given(object: &Value, original: Option<&Original>) -> Value {
    let mut object = object.clone();
    for (at, field) in SERVER_FIELDS.iter().enumerate() {
        let pointer = format!("/metadata/{field}");
        match original.and_then(|original| original.server_fields[at].clone()) {
            Some(given) => object.pointer_mut(&pointer).into_iter().for_each(|slot| *slot = given.clone()),
            None if *field == SERVER_FIELDS[4] && object["kind"] != "Namespace" => {}
            None => {
                let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
                object
                    .pointer_mut(parent)
                    .and_then(Value::as_object_mut)
                    .map(|map| map.remove(&key.replace("~1", "/")));
            }
        }
    }
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|key, value| key != "labels" || value.as_object().is_some_and(|labels| !labels.is_empty()));
    }
    object
}

impl Render {
    pub fn run(self) -> Result<ExitCode, Error> {
        let is_stdin = |path: &PathBuf| path.as_os_str() == "-";
        let piped = if self.filename.iter().any(is_stdin) { load::objects("-")? } else { Vec::new() };
        let files: Vec<PathBuf> = self.filename.iter().filter(|path| !is_stdin(path)).cloned().collect();
        if !self.watch {
            return self.render(&files, piped, &mut BufWriter::new(io::stdout().lock()));
        }
        super::block_on(async {
            let mut changes =
                reload::watch(&[self.rules.files(), files.clone(), self.outside.iter().cloned().collect()].concat())
                    .map_err(Error::other)?;
            let mut last = None;
            loop {
                let mut output = Vec::new();
                let result = self.render(&files, piped.clone(), &mut output);
                // The output may be redirected to a file among the watched ones.
                if last.as_ref() != Some(&output) {
                    let separator =
                        if last.is_some() && matches!(self.output, Format::Yaml) && !self.diff { "---\n" } else { "" };
                    io::stdout()
                        .write_all(&[separator.as_bytes(), &output].concat())
                        .and_then(|()| io::stdout().flush())?;
                }
                last = Some(output);
                result.err().map(Error::report);
                changes.next().await;
            }
        })
    }

    fn render(&self, files: &[PathBuf], mut objects: Vec<Value>, out: &mut impl Write) -> Result<ExitCode, Error> {
        let _quiet = logging::mute();
        let mut simulation = Simulation::new(self.instance.instance.clone(), self.now.unwrap_or_else(Timestamp::now));
        simulation.set_rules(self.rules.compile()?);
        if let Some(file) = &self.outside {
            for document in yaml::read_nodes(&load::source(file)?)? {
                document.parse::<Vec<Fact>>()?;
                for fact in document.items() {
                    simulation.tell(Fact::read(&fact, &simulation.engine.rules())?);
                }
            }
        }
        for file in files {
            objects.extend(load::objects(file)?);
        }
        let rules = simulation.engine.rules();
        learn_kinds(&mut simulation.catalog, &objects, &rules)?;
        for kind in assume_absent_kinds(&mut simulation.catalog, &rules) {
            eprintln!("note: the input has no {kind} and no CRD for it, so the rules find none");
        }
        let (mut originals, mut errors) = (HashMap::new(), Vec::new());
        let (admission, user) =
            (simulation.admission(), json!({"username": self.user, "groups": ["system:authenticated"]}));
        // What `admit` rules look up is in place before they run, wherever it stands in the input.
        objects.sort_by_cached_key(|object| admission.concerns(object));
        for object in objects {
            let id = ObjectId::of(&object);
            let server_fields = SERVER_FIELDS.map(|field| object["metadata"].pointer(&format!("/{field}")).cloned());
            match simulation.submit(&admission, object, &user) {
                Ok((stored, verdict)) => {
                    originals.extend(stored.map(|stored| (ObjectId::of(&stored), Original { stored, server_fields })));
                    errors.extend(refusals(&id, &verdict));
                }
                Err(error) => errors.push(error),
            }
        }
        simulation.settle();
        self.print(&simulation, &originals, out)?;
        simulation.memory.warnings.lock().iter().for_each(|warning| eprintln!("warning: {warning}"));
        errors.extend(problems(&simulation.engine));
        if !self.watch {
            // The process is about to end, and freeing a large cluster piece by piece takes long.
            std::mem::forget((simulation, originals));
        }
        if errors.is_empty() { Ok(ExitCode::SUCCESS) } else { Err(errors.into()) }
    }

    fn print(
        &self,
        simulation: &Simulation,
        originals: &HashMap<ObjectId, Original>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let (store, writes) = (simulation.memory.store.lock(), simulation.memory.writes.lock());
        let mut secrets = Secrets::default();
        let all = originals.values().map(|original| &original.stored).chain(store.objects.values());
        all.filter(|object| object["kind"] == "Secret").for_each(|secret| secrets.learn(secret));

        let mut seen = HashSet::new();
        let written = writes.iter().map(|(_, id)| id).filter(|id| seen.insert(*id)).map(|id| {
            let original = originals.get(id);
            (
                id,
                original.map(|found| as_given(&found.stored, original)),
                store.objects.get(id).map(|object| as_given(object, original)),
            )
        });
        let mut changed = written.filter(|(_, before, after)| before != after);
        if self.diff {
            let differ = Differ { secrecy: self.secrecy, secrets: &secrets, colour: has_colour(&io::stdout()) };
            changed.try_for_each(|(id, before, after)| differ.print(out, id, before.as_ref(), after.as_ref()))?;
        } else {
            let objects = changed.filter_map(|(id, _, after)| after.or_else(|| deleted(id)));
            print::objects(out, objects.map(|object| self.secrecy.apply(object, &secrets)), self.output)?;
        }
        for kind in simulation.unscripted() {
            eprintln!("note: the rules that read {kind} wait for its items; give them with --outside");
        }
        for call in &simulation.memory.script.lock().calls {
            eprintln!("call: {}", self.secrecy.apply(call.describe(self.secrecy.show_secrets), &secrets));
        }
        out.flush()
    }
}

/// Denials, and failures even where a cluster would go on. Warnings are noted on stderr.
fn refusals(id: &ObjectId, verdict: &Verdict) -> Vec<Diagnostic> {
    verdict.warnings.iter().for_each(|warning| eprintln!("warning: {id}: {warning}"));
    let denied = verdict.denials.iter().map(|denial| format!("{id} is refused: {denial}"));
    let skipped =
        verdict.ran.iter().filter(|(_, outcome)| verdict.denials.is_empty() && matches!(outcome, Outcome::Failed(_)));
    denied.chain(skipped.map(|(rule, _)| format!("rule {rule} failed for {id}"))).map(Diagnostic::general).collect()
}

fn deleted(id: &ObjectId) -> Option<Value> {
    eprintln!("deleted: {id}");
    None
}

/// What failed. What only waits, or is held back, is noted on stderr.
pub(super) fn problems(engine: &Engine) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    for (rule, status) in engine.rule_statuses() {
        if status.held_back > 0 {
            eprintln!(
                "note: rule {rule} would hold back the removal of {} objects until that is confirmed",
                status.held_back
            );
        }
        errors.extend(status.obstacle.map(|obstacle| Diagnostic::general(format!("rule {rule}: {}", obstacle.text()))));
    }
    for (holder, trouble) in engine.troubles() {
        match trouble {
            Trouble::Failing(text) | Trouble::Fighting(text) => {
                let error = engine.error_of(&holder).unwrap_or_else(|| Diagnostic::general(text));
                errors.push(error.reworded(|message| format!("{holder}: {message}")));
            }
            Trouble::Waiting(text) | Trouble::Drifting(text) => eprintln!("note: {holder}: {text}"),
        }
    }
    errors
}
