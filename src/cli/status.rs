//! `kuberule status`

use std::{
    io::{self, Write},
    process::ExitCode,
};

use serde_json::json;

use super::{Error, InstanceArg};
use crate::{
    diagnostic::OneLine,
    engine::RuleStatus,
    live::state,
    process::{client::Connection, lease},
    rule::Mode,
};

#[derive(clap::Args)]
pub struct Status {
    /// How to print it
    #[arg(long, short, default_value = "table", value_name = "FORMAT")]
    output: Format,

    #[command(flatten)]
    instance: InstanceArg,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

const HEADINGS: [&str; 9] =
    ["RULE", "BUNDLE", "MODE", "MATCHED", "HOLDS", "WAITING", "FAILING", "HELD-BACK", "LAST ERROR"];

impl Status {
    pub async fn run(self) -> Result<ExitCode, Error> {
        let (clients, instance) = (self.connection.connect().await?, &self.instance.instance);
        let stored = self.instance.state(&clients).await?;
        let (rules, bundles) = (state::statuses(&stored), state::loads(&stored));
        let mut out = io::stdout().lock();
        match self.output {
            Format::Json => writeln!(out, "{:#}", json!({"rules": rules, "bundles": bundles}))?,
            Format::Table => {
                let rows = rules.iter().map(|(name, rule)| row(name, rule));
                table(&mut out, &[HEADINGS.map(String::from)].into_iter().chain(rows).collect::<Vec<_>>())?;
                for (source, load) in bundles.iter().filter(|(_, load)| load.error.is_some()) {
                    writeln!(out, "\n{}", OneLine(&format!("{source} was refused: {}", load.describe())))?;
                }
            }
        }
        if lease::tenure(&clients, instance.name()).await == lease::Tenure::Vacant {
            eprintln!("warning: no replica holds the Lease, so this is how things stood when the last one did");
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn row(name: &str, rule: &RuleStatus) -> [String; HEADINGS.len()] {
    let mode = match rule.mode {
        Some(Mode::Enforce) => "enforce",
        Some(Mode::Audit) => "audit",
        Some(Mode::Retire) => "retire",
        None => "removed",
    };
    let remark = match (&rule.obstacle, &rule.example) {
        _ if rule.mode.is_none() => format!("left {} objects in place; `mode: retire` takes them back", rule.holds),
        (Some(obstacle), _) => obstacle.text().to_owned(),
        _ if rule.held_back > 0 => format!("needs `kuberule confirm {name}`"),
        (_, Some((holder, trouble))) => {
            let about = holder.object.as_ref().map(|(kind, name)| format!("{kind} {name}: "));
            about.unwrap_or_default() + trouble.text()
        }
        (None, None) => String::new(),
    };
    let [matched, holds, waiting, failing, held_back] =
        [rule.matched, rule.holds, rule.waiting, rule.failing, rule.held_back].map(|count| count.to_string());
    [name, &rule.bundle, mode, &matched, &holds, &waiting, &failing, &held_back, &remark]
        .map(|cell| if cell.is_empty() { "-".to_owned() } else { OneLine(cell).to_string() })
}

fn table<const COLUMNS: usize>(out: &mut impl Write, rows: &[[String; COLUMNS]]) -> io::Result<()> {
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or_default());
    rows.iter().try_for_each(|row| {
        let padded =
            row.iter().zip(widths).map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count()));
        writeln!(out, "{}", padded.collect::<String>().trim_end())
    })
}
