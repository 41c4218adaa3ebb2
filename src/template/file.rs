//! A template file: YAML documents with loops, macros and includes.

use std::sync::Arc;

use minijinja::Value;
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use super::failure::{Failure, Problem, Spot};
use super::kinds::FileKind;
use super::marks::Slots;
use super::program::Program;
use super::reads::Read;
use super::rewrite::Unit;
use super::shape::{Filler, Holes};
use super::skeleton::Skeletons;
use crate::diagnostic::{Diagnostic, Site};
use crate::load::TemplateFiles;
use crate::yaml::Node;

/// A template file, with all that it includes and imports.
#[derive(Clone, Debug)]
pub struct File(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    program: Program,
    skeletons: Skeletons,
    reads: Vec<Read>,
    kinds: Vec<FileKind>,
    texts: Vec<String>,
    digest: String,
}

impl File {
    pub fn compile(name: &Node, files: &TemplateFiles) -> Result<Self, Diagnostic> {
        let site = name.site();
        let name = name.value().as_str().ok_or_else(|| site.error("expected the name of a template file"))?;
        let mut unit = Unit::new(site.to_string(), Some(files));
        let reads = unit.file(name, &site, false)?.1.reads.clone();
        let kinds = std::mem::take(&mut unit.kinds);
        let texts = std::mem::take(&mut unit.texts);
        let digest = hex::encode(Sha256::digest(texts.join("\0")));
        let program = unit.finish(Spot { site, text: name.to_owned() })?;
        Ok(Self(Arc::new(Compiled { program, skeletons: Skeletons::default(), reads, kinds, texts, digest })))
    }

    /// The file's documents, without the empty ones.
    pub fn render(&self, context: &Value) -> Result<Vec<Json>, Diagnostic> {
        let program = &self.0.program;
        let (marked, slots) = program.output(context)?;
        let shapes = self.0.skeletons.documents(&marked, &slots, program)?;
        let mut filler = Filler::new(Output { slots, program });
        let mut documents = Vec::with_capacity(shapes.len());
        for shape in shapes.iter() {
            documents.extend(filler.json(shape)?.filter(|document| !document.is_null()));
        }
        Ok(documents)
    }

    /// The kinds that the documents' literal `kind:` lines name.
    pub fn kinds(&self) -> Vec<FileKind> {
        self.0.kinds.clone()
    }

    /// The text of the file and of all that it includes.
    pub fn texts(&self) -> &[String] {
        &self.0.texts
    }

    /// Changes when any of those texts does.
    pub fn digest(&self) -> &str {
        &self.0.digest
    }

    /// Where the rule names the file.
    pub fn site(&self) -> &Site {
        &self.0.program.whole().site
    }

    pub fn reads(&self) -> &[Read] {
        &self.0.reads
    }
}

struct Output<'a> {
    slots: Slots,
    program: &'a Program,
}

impl Holes for Output<'_> {
    fn value(&self, hole: usize) -> Result<Value, Failure> {
        Ok(self.slots.0.get(hole).map(|slot| slot.value.clone()).unwrap_or_default())
    }

    fn fail(&self, hole: Option<usize>, problem: Problem) -> Failure {
        let slot = hole.and_then(|hole| self.slots.0.get(hole));
        slot.map_or(self.program.whole(), |slot| self.program.spot(slot.spot)).fail(problem)
    }
}
