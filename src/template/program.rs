//! Runs rewritten source, and traces its errors back to the author's text.

use std::error::Error as _;
use std::sync::OnceLock;
use std::{fmt, io};

use minijinja::{Environment, Error, ErrorKind, Template, Value, machinery};

use super::environment::BASE;
use super::failure::{Blame, Failure, Problem, Spot};
use super::limit;
use super::marks::Slots;
use crate::diagnostic::Diagnostic;

/// The variable in which the program of an expression leaves its value.
pub(super) const RESULT: &str = "_result";

pub(super) struct Rewritten {
    pub name: String,
    pub source: String,
    /// The spot that each line of the source came from.
    pub lines: Vec<usize>,
}

pub(super) struct Program {
    /// The last is the one to run.
    templates: Box<[Rewritten]>,
    spots: Box<[Spot]>,
    whole: Spot,
    /// Built on first use: minijinja reserves over 10 KB for each template, however short.
    environment: OnceLock<Result<Box<Environment<'static>>, Problem>>,
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.whole.fmt(f)
    }
}

impl Program {
    pub fn new(templates: Vec<Rewritten>, spots: Vec<Spot>, whole: Spot) -> Result<Self, Diagnostic> {
        let program = Self { templates: templates.into(), spots: spots.into(), whole, environment: OnceLock::new() };
        // Rewriting adds brackets, which can take deep nesting past the parser's limit.
        for template in &program.templates {
            machinery::parse(&template.source, &template.name, BASE.syntax().clone())
                .map_err(|error| program.fail(&error))?;
        }
        Ok(program)
    }

    pub fn whole(&self) -> &Spot {
        &self.whole
    }

    pub fn spot(&self, index: usize) -> &Spot {
        self.spots.get(index).unwrap_or(&self.whole)
    }

    fn template(&self) -> Result<Template<'_, '_>, Failure> {
        let environment = self.environment.get_or_init(|| {
            let mut env = Box::new(BASE.clone());
            for Rewritten { name, source, .. } in &self.templates {
                env.add_template_owned(name.clone(), source.clone()).map_err(|error| Problem::from(&error))?;
            }
            Ok(env)
        });
        let env = environment.as_ref().map_err(|problem| self.whole.fail(problem.clone()))?;
        env.get_template(self.templates.last().map_or("", |main| &main.name)).map_err(|error| self.fail(&error))
    }

    pub fn value(&self, context: &Value) -> Result<Value, Failure> {
        let run =
            self.template()?.render_captured_to(context.clone(), io::sink()).map_err(|error| self.fail(&error))?;
        Ok(run.state().lookup(RESULT).unwrap_or_default())
    }

    /// The marked text, and the values behind its marks.
    pub fn output(&self, context: &Value) -> Result<(String, Slots), Failure> {
        let mut output = Limited(Vec::new());
        let mut run =
            self.template()?.render_captured_to(context.clone(), &mut output).map_err(|error| self.fail(&error))?;
        let slots = run.with_state_mut(|state| state.get_extension_mut::<Slots>().map(std::mem::take));
        Ok((String::from_utf8(output.0).unwrap_or_default(), slots.unwrap_or_default()))
    }

    pub fn blame(&self, blame: &Blame) -> Failure {
        self.spot(blame.spot).fail(blame.problem.clone())
    }

    fn fail(&self, error: &Error) -> Failure {
        let source = error.source();
        if let Some(blame) = source.and_then(|source| source.downcast_ref()) {
            return self.blame(blame);
        }
        if let Some(inner) =
            source.and_then(|source| source.downcast_ref()).filter(|_| error.kind() == ErrorKind::BadInclude)
        {
            return self.fail(inner);
        }
        let template = self.templates.iter().find(|template| Some(template.name.as_str()) == error.name());
        let spot = template.zip(error.line()).and_then(|(template, line)| template.lines.get(line.checked_sub(1)?));
        let spot = spot.map(|index| self.spot(*index)).filter(|spot| !spot.text.is_empty());
        spot.unwrap_or(&self.whole).fail(error.into())
    }
}

struct Limited(Vec<u8>);

impl io::Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > limit::OUTPUT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
