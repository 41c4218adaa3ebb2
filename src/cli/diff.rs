//! `kuberule diff`

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use futures::StreamExt;
use serde_json::Value;

use super::{
    Error, InstanceArg,
    error::{has_colour, problems},
    print::{Differ, Secrecy},
    rules::RuleArgs,
    trial::TrialArgs,
};
use crate::{
    diagnostic::{Diagnostic, OneLine},
    engine::Settings,
    inspect::{Change, Preview, Trial},
    merge::Layered,
    object::{ObjectId, text},
    yaml,
};

/// As `kubectl diff`.
const DIFFERENT: u8 = 1;
const FAILED: u8 = 2;
const DRY_RUNS_AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    rules: RuleArgs,

    #[command(flatten)]
    secrecy: Secrecy,

    #[command(flatten)]
    instance: InstanceArg,

    #[command(flatten)]
    cluster: TrialArgs,
}

#[derive(Default)]
struct Tally {
    created: usize,
    changed: usize,
    deleted: usize,
    /// Objects on which only the engine's own marks would change.
    marked: usize,
    errors: Vec<Diagnostic>,
}

impl Diff {
    pub async fn run(self) -> Result<ExitCode, Error> {
        Ok(self.diff().await.unwrap_or_else(|error| {
            error.report();
            FAILED.into()
        }))
    }

    async fn diff(&self) -> Result<ExitCode, Error> {
        let rules = self.rules.compile()?;
        let clients = self.cluster.connection.connect().await?;
        let settings = Settings { instance: self.instance.instance.clone(), ..Settings::default() };
        let trial = Trial::run(&clients, rules, settings, self.cluster.timeout).await?;

        let (mut out, mut tally, client) = (BufWriter::new(io::stdout()), Tally::default(), clients.own());
        let (events, objects): (Vec<_>, Vec<_>) =
            trial.changes.objects.iter().partition(|(_, change)| change.is_event());
        let previews = objects.into_iter().map(async |(id, change)| (id, change, change.preview(id, &client).await));
        let mut previews = futures::stream::iter(previews).buffered(DRY_RUNS_AT_ONCE);
        while let Some((id, change, preview)) = previews.next().await {
            let refusal = preview.refusal.as_ref().and_then(|refusal| trial.objection(id, change, refusal));
            tally.errors.extend(refusal.map(|refusal| Diagnostic::general(format!("{}: {refusal}", holders(change)))));
            self.print(&mut out, id, change, preview, &mut tally)?;
        }
        for event in events.iter().filter_map(|(_, change)| change.after.as_ref()) {
            let [kind, name, message] =
                ["/involvedObject/kind", "/involvedObject/name", "/message"].map(|at| text(event, at));
            writeln!(out, "# {}", OneLine(&format!("event on {kind} {name}: {message}")))?;
        }
        for (holder, call, secrets) in &trial.changes.calls {
            writeln!(out, "# {}", OneLine(&format!("{holder}: call {}", secrets.redact(&call.to_string()))))?;
            let call = yaml::write(&self.secrecy.apply(call.describe(self.secrecy.show_secrets), secrets));
            call.lines().try_for_each(|line| writeln!(out, "#   {line}"))?;
        }
        out.flush()?;
        Ok(conclude(&trial, tally))
    }

    fn print(
        &self,
        out: &mut impl Write,
        id: &ObjectId,
        change: &Change,
        preview: Preview,
        tally: &mut Tally,
    ) -> io::Result<()> {
        let unmarked = |object: Value| {
            Layered::open(object.clone(), &self.instance.instance).map_or(object, |opened| opened.object)
        };
        let (before, after) = (preview.before.map(unmarked), preview.after.map(unmarked));
        *match (&before, &after) {
            (None, None) => return Ok(()),
            (None, _) => &mut tally.created,
            (_, None) => &mut tally.deleted,
            _ if before == after => &mut tally.marked,
            _ => &mut tally.changed,
        } += 1;
        if before != after {
            writeln!(out, "# {}", OneLine(&holders(change)))?;
            let differ = Differ { secrecy: self.secrecy, secrets: &change.secrets, colour: has_colour(&io::stdout()) };
            differ.print(out, id, before.as_ref(), after.as_ref())?;
        }
        Ok(())
    }
}

fn holders(change: &Change) -> String {
    let first = change.holders.first().map(ToString::to_string).unwrap_or_default();
    match change.holders.len() {
        0 | 1 => first,
        count => format!("{first}, and {} more", count - 1),
    }
}

/// Prints warnings, errors and the summary line.
fn conclude(trial: &Trial, Tally { created, changed, deleted, marked, mut errors }: Tally) -> ExitCode {
    for (rule, count) in &trial.held_back {
        eprintln!(
            "warning: rule {rule} would hold back the removal of {count} objects until `kuberule confirm {rule}`"
        );
    }
    for (rule, status) in trial.engine.rule_statuses().iter().filter(|(_, status)| status.mode.is_none()) {
        eprintln!("note: rule {rule} is not among these rules, and its work on {} objects would stay", status.holds);
    }
    errors.extend(problems(&trial.engine));
    let (calls, failures) = (trial.changes.calls.len(), errors.len());
    Error::from(errors).report();
    let extras = [(marked, "only to mark"), (calls, "to call"), (failures, "failing")];
    let extras: String =
        extras.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}")).collect();
    eprintln!("{created} to create, {changed} to change, {deleted} to delete{extras}");
    match (failures, created + changed + deleted + calls) {
        (0, 0) => ExitCode::SUCCESS,
        (0, _) => DIFFERENT.into(),
        _ => FAILED.into(),
    }
}
