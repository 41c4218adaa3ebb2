//! `kuberule render`

mod input;

use std::{
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use foldhash::HashMap;
use jiff::Timestamp;
use serde_json::json;

use self::input::{Given, Input};
use super::{
    Error, InstanceArg,
    error::{has_colour, problems},
    print::{self, Differ, Format, Secrecy},
    rules::RuleArgs,
};
use crate::{
    diagnostic::Source,
    load,
    memory::{Fact, Simulation},
    object::Secrets,
    process::logging,
    reload, yaml,
};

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

impl Render {
    pub fn run(self) -> Result<ExitCode, Error> {
        let is_stdin = |path: &PathBuf| path.as_os_str() == "-";
        let piped = if self.filename.iter().any(is_stdin) { load::object_files(Path::new("-"))? } else { Vec::new() };
        let files: Vec<PathBuf> = self.filename.iter().filter(|path| !is_stdin(path)).cloned().collect();
        if !self.watch {
            return self.render(&files, piped, &mut BufWriter::with_capacity(64 << 10, io::stdout().lock()));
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

    fn render(
        &self,
        files: &[PathBuf],
        mut sources: Vec<Arc<Source>>,
        out: &mut impl Write,
    ) -> Result<ExitCode, Error> {
        let _quiet = logging::mute_all_but_warn_actions();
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
            sources.extend(load::object_files(file)?);
        }
        let user = json!({"username": self.user, "groups": ["system:authenticated"]});
        let mut input = Input::submit(&mut simulation, &sources, &user)?;
        drop(sources);
        let mut errors = std::mem::take(&mut input.errors);
        simulation.settle();
        self.print(&simulation, &input, out)?;
        simulation.memory.warnings.lock().iter().for_each(|warning| eprintln!("warning: {warning}"));
        errors.extend(problems(&simulation.engine));
        if !self.watch {
            // The process is about to end, and freeing a large cluster piece by piece takes long.
            std::mem::forget((simulation, input));
        }
        if errors.is_empty() { Ok(ExitCode::SUCCESS) } else { Err(errors.into()) }
    }

    fn print(&self, simulation: &Simulation, input: &Input, out: &mut impl Write) -> io::Result<()> {
        let (store, writes) = (simulation.memory.store.lock(), simulation.memory.writes.lock());
        let mut secrets = Secrets::default();
        let all = input.originals.values().map(|(original, _)| original).chain(store.objects.values());
        all.filter(|object| object.id.kind == "Secret").for_each(|secret| secrets.learn(&secret.value()));

        let (mut is_doubtful, none_given) = (HashMap::default(), Given::default());
        let mut written = Vec::new();
        for (verb, id) in writes.iter() {
            // One patch that made a new version has changed something. After anything else, that has to be checked.
            is_doubtful.entry(id).and_modify(|doubt| *doubt = true).or_insert_with(|| {
                written.push(id);
                *verb != "patch"
            });
        }
        let states = |id| {
            let (before, given) =
                input.originals.get(id).map_or((None, &none_given), |(before, given)| (Some(before), given));
            (before, store.objects.get(id), given)
        };
        if self.diff {
            let differ = Differ { secrecy: self.secrecy, secrets: &secrets, colour: has_colour(&io::stdout()) };
            for id in written {
                let (before, after, given) = states(id);
                let [before, after] = [before, after].map(|object| object.map(|object| given.restore(object)));
                if before != after {
                    differ.print(out, id, before.as_ref(), after.as_ref())?;
                }
            }
        } else {
            let deleted =
                written.iter().filter(|id| !store.objects.contains_key(id) && input.originals.contains_key(id));
            deleted.for_each(|id| eprintln!("deleted: {id}"));
            let changed = |id: &_| {
                let (before, after, given) = states(*id);
                let object = given.restore(after.filter(|after| before != Some(after))?);
                let is_undone = is_doubtful[id] && before.is_some_and(|before| given.restore(before) == object);
                (!is_undone).then(|| self.secrecy.apply(object, &secrets))
            };
            print::objects(out, &written, changed, self.output)?;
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
