//! Checks a parsed template, notes what it reads, and prints it again as the source that is run.
//!
//! In that source every `{{ }}` prints a mark, captured output is made text before any operator or
//! filter sees it, and comparisons and `~` follow our rules for missing values.

mod expr;
mod include;
mod stmt;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use minijinja::machinery::ast::{Expr, Stmt};

use super::environment::{BLOCK, PRINT};
use super::failure::Spot;
use super::kinds::{FileKind, KindScan};
use super::origin::Origin;
use super::program::{Program, RESULT, Rewritten};
use super::reads::{Read, Scopes, Summary};
use crate::diagnostic::{Diagnostic, Source};
use crate::load::TemplateFiles;

pub(super) use expr::Flow;

/// A program in the making: one string, or a file and all that it includes.
pub(super) struct Unit<'a> {
    /// Unique to the place in a rule that holds the program.
    name: String,
    files: Option<&'a TemplateFiles>,
    spots: Vec<Spot>,
    templates: Vec<Rewritten>,
    /// `None` while the file is being rewritten.
    summaries: HashMap<String, Option<Rc<Summary>>>,
    pub kinds: Vec<FileKind>,
    /// The text of each file, in the order first met.
    pub texts: Vec<String>,
}

impl<'a> Unit<'a> {
    pub fn new(name: String, files: Option<&'a TemplateFiles>) -> Self {
        Self {
            name,
            files,
            spots: Vec::new(),
            templates: Vec::new(),
            summaries: HashMap::new(),
            kinds: Vec::new(),
            texts: Vec::new(),
        }
    }

    pub fn expression(&mut self, origin: &Origin, expr: &Expr, flow: Flow) -> Result<Vec<Read>, Diagnostic> {
        let name = self.name.clone();
        let mut rewriter = Rewriter::new(self, origin, None, false);
        rewriter.captures = false;
        let term = rewriter.term(expr, flow, &[])?;
        rewriter.at(expr.span().end_offset);
        rewriter.block(&format!("set {RESULT} = {term}"));
        Ok(rewriter.finish(name).reads)
    }

    pub fn string(&mut self, origin: &Origin, body: &[Stmt]) -> Result<Vec<Read>, Diagnostic> {
        let name = self.name.clone();
        let mut rewriter = Rewriter::new(self, origin, None, false);
        rewriter.body(body)?;
        Ok(rewriter.finish(name).reads)
    }

    /// `whole` takes the blame for what no tag does.
    pub fn finish(self, whole: Spot) -> Result<Program, Diagnostic> {
        Program::new(self.templates, self.spots, whole)
    }
}

struct Rewriter<'a, 'u> {
    unit: &'a mut Unit<'u>,
    origin: &'a Origin<'a>,
    /// `None` for a string in a rule.
    file: Option<&'a Arc<Source>>,
    /// Whether any value here can be captured output.
    captures: bool,
    scopes: Scopes,
    /// Macros and imports, which a macro may use before they are declared.
    declared: Vec<String>,
    modules: HashSet<String>,
    /// Whether a loop is the nearest block, `if` aside. minijinja mishandles a jump out of any other.
    can_jump: bool,
    kinds: KindScan,
    /// The spot of the tag being rewritten.
    spot: usize,
    out: String,
    /// The spot of each line of `out`. Every tag gets its own line, since that is all an error surely tells.
    lines: Vec<usize>,
}

impl<'a, 'u> Rewriter<'a, 'u> {
    fn new(unit: &'a mut Unit<'u>, origin: &'a Origin<'a>, file: Option<&'a Arc<Source>>, nested: bool) -> Self {
        let spot = unit.spots.len();
        Self {
            unit,
            origin,
            file,
            captures: true,
            scopes: Scopes::default(),
            declared: Vec::new(),
            modules: HashSet::new(),
            can_jump: false,
            kinds: KindScan::new(nested),
            spot,
            out: String::new(),
            lines: vec![spot],
        }
    }

    fn add_spot(&mut self, spot: Spot) -> usize {
        self.unit.spots.push(spot);
        self.unit.spots.len() - 1
    }

    /// Moves on to the tag that holds `offset`.
    fn at(&mut self, offset: u32) {
        self.spot = self.add_spot(self.origin.spot(offset as usize));
    }

    fn error(&self, offset: u32, message: impl Into<String>) -> Diagnostic {
        self.origin.site(offset as usize).error(message.into())
    }

    fn tag(&mut self, (open, close): (&str, &str), content: &str) {
        self.out.extend([open, "\n", content, " ", close]);
        self.lines.push(self.spot);
    }

    fn block(&mut self, content: &str) {
        self.tag(BLOCK, content);
    }

    fn print(&mut self, term: &str) {
        self.tag(PRINT, term);
    }

    fn finish(self, name: String) -> Summary {
        self.unit.kinds.extend(self.kinds.finish());
        self.unit.templates.push(Rewritten { name, source: self.out, lines: self.lines });
        self.scopes.finish()
    }
}

/// A string literal, on one line.
fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
