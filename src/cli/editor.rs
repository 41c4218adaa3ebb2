//! `kuberule schema` and `kuberule completions`

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::CommandFactory;
use schemars::generate::SchemaSettings;

use super::{Cli, Error};
use crate::{rule, scenario};

#[derive(clap::Args)]
pub struct Schema {
    /// The files to describe
    #[arg(value_enum, default_value_t)]
    files: Files,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Files {
    #[default]
    Rules,
    /// *.test.yaml
    Test,
}

impl Schema {
    pub fn run(self) -> Result<ExitCode, Error> {
        // The draft that every YAML editor reads.
        let generator = SchemaSettings::draft07().into_generator();
        let schema = match self.files {
            Files::Rules => generator.into_root_schema_for::<rule::syntax::Document>(),
            Files::Test => generator.into_root_schema_for::<scenario::syntax::Document>(),
        };
        writeln!(io::stdout(), "{:#}", schema.as_value())?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<ExitCode, Error> {
        // The generator panics on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "kuberule", &mut script);
        io::stdout().write_all(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}
