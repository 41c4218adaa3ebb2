//! A YAML value in a rule, with templates in its strings and keys.

use std::sync::Arc;

use minijinja::Value;
use minijinja::machinery::ast::Stmt;
use serde_json::Value as Json;

use super::data::Style;
use super::expression::{self, Piece, statements};
use super::failure::{Failure, Problem};
use super::origin::{Locate, Origin};
use super::reads::Read;
use super::rewrite::Flow;
use super::shape::{Filler, Holes, Part, Shape};
use crate::diagnostic::{Diagnostic, Site};
use crate::yaml::Node;

/// Any YAML value, with templates in its strings and keys.
#[derive(Clone, Debug)]
pub struct Tree(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    site: Site,
    shape: Shape,
    pieces: Box<[Piece]>,
    reads: Box<[Read]>,
}

impl Tree {
    pub fn compile(node: &Node) -> Result<Self, Diagnostic> {
        let mut builder = Builder::default();
        let shape = builder.shape(node)?;
        Ok(Self(Arc::new(Compiled {
            site: node.site(),
            shape,
            pieces: builder.pieces.into(),
            reads: builder.reads.into(),
        })))
    }

    pub fn render(&self, context: &Value) -> Result<Json, Diagnostic> {
        Ok(self.json(context)?)
    }

    /// `None` if something in it is undefined, if a joined part is none, or if the whole is `omit`.
    pub fn render_optional(&self, context: &Value) -> Result<Option<Json>, Diagnostic> {
        match self.json(context) {
            Err(failure) if failure.missing => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    /// Keeps bytes and undefined values as they are.
    pub fn eval(&self, context: &Value) -> Result<Value, Diagnostic> {
        Ok(Filler::new(self.holes(context)).value(&self.0.shape)?)
    }

    /// A scalar as text, with each value passed through `escape`.
    pub fn render_text(&self, context: &Value, escape: fn(&str) -> String) -> Result<String, Diagnostic> {
        let mut filler = Filler::new(self.holes(context));
        Ok(match (&self.0.shape, &*self.0.pieces) {
            (Shape::Literal(Json::String(text)), _) => text.clone(),
            (Shape::Literal(scalar @ (Json::Bool(_) | Json::Number(_))), _) => scalar.to_string(),
            (Shape::Value(_), [Piece::Text(program)]) => expression::text(program, context, Some(escape))?,
            (Shape::Value(hole), _) => filler.text(&[Part::Hole(*hole, Style::Plain)], Some(escape))?,
            (Shape::Text(parts), _) => filler.text(parts, Some(escape))?,
            _ => return Err(self.0.site.error("expected text")),
        })
    }

    /// The value, if it holds no template.
    pub fn literal(&self) -> Option<&Json> {
        self.0.shape.literal()
    }

    pub fn site(&self) -> &Site {
        &self.0.site
    }

    pub fn reads(&self) -> &[Read] {
        &self.0.reads
    }

    fn holes<'a>(&'a self, context: &'a Value) -> Evaluation<'a> {
        Evaluation { tree: &self.0, context }
    }

    fn json(&self, context: &Value) -> Result<Json, Failure> {
        let value = Filler::new(self.holes(context)).json(&self.0.shape)?;
        value.ok_or_else(|| self.holes(context).fail(Some(0), Problem::NothingToOmit))
    }
}

struct Evaluation<'a> {
    tree: &'a Compiled,
    context: &'a Value,
}

impl Holes for Evaluation<'_> {
    fn value(&self, hole: usize) -> Result<Value, Failure> {
        self.tree.pieces.get(hole).map_or(Ok(Value::UNDEFINED), |piece| piece.eval(self.context))
    }

    fn fail(&self, hole: Option<usize>, problem: Problem) -> Failure {
        match hole.and_then(|hole| self.tree.pieces.get(hole)) {
            Some(piece) => piece.spot().fail(problem),
            None => self.tree.site.error(format!("this {problem}")).into(),
        }
    }
}

#[derive(Default)]
struct Builder {
    pieces: Vec<Piece>,
    reads: Vec<Read>,
}

impl Builder {
    fn shape(&mut self, node: &Node) -> Result<Shape, Diagnostic> {
        Ok(match node.value() {
            value if !holds_template(value) => Shape::Literal(value.clone()),
            Json::String(text) => self.string(text, &node.site(), &|offset| node.site_at(offset))?,
            Json::Array(_) => Shape::list(node.items().iter().map(|item| self.shape(item)).collect::<Result<_, _>>()?),
            _ => {
                let mut entries = Vec::new();
                for (key, value) in node.entries() {
                    entries.push((self.key(key, &value.key_site())?, self.shape(&value)?));
                }
                Shape::map(entries)
            }
        })
    }

    fn key(&mut self, key: String, site: &Site) -> Result<Shape, Diagnostic> {
        if !is_template(&key) {
            return Ok(Shape::Literal(key.into()));
        }
        let first = site.line_text().and_then(|line| line.chars().nth(site.column.saturating_sub(1)));
        let start = site.after(if matches!(first, Some('"' | '\'')) { "'" } else { "" });
        self.string(&key, site, &|offset| start.after(key.get(..offset).unwrap_or_default()))
    }

    fn string(&mut self, text: &str, site: &Site, locate: Locate) -> Result<Shape, Diagnostic> {
        let (origin, root) = Origin::template(text, locate)?;
        let body = statements(&root);
        if !body.iter().all(|stmt| matches!(stmt, Stmt::EmitRaw(_) | Stmt::EmitExpr(_))) {
            return Ok(Shape::Value(self.add(Piece::string(site, &origin, body)?)));
        }
        let mut parts = Vec::new();
        for stmt in body {
            match stmt {
                Stmt::EmitExpr(emit) => {
                    parts.push(Part::Hole(
                        self.add(Piece::expression(site, &origin, &emit.expr, Flow::Printed)?),
                        Style::Plain,
                    ));
                }
                Stmt::EmitRaw(text) if !text.raw.is_empty() => parts.push(Part::Literal(text.raw.to_owned())),
                _ => {}
            }
        }
        Ok(Shape::scalar(parts))
    }

    fn add(&mut self, (piece, reads): (Piece, Vec<Read>)) -> usize {
        self.reads.extend(reads);
        self.pieces.push(piece);
        self.pieces.len() - 1
    }
}

/// A lone `{#` does not make a template, since shell scripts have `${#list[@]}`.
pub fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

fn holds_template(value: &Json) -> bool {
    match value {
        Json::String(text) => is_template(text),
        Json::Array(items) => items.iter().any(holds_template),
        Json::Object(map) => map.iter().any(|(key, value)| is_template(key) || holds_template(value)),
        _ => false,
    }
}
