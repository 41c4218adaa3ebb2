//! The cache keeps the fields that any rule reads. A change wakes only the rules that read what changed.

use std::{cell::OnceCell, sync::Arc};

use foldhash::HashMap;
use serde_json::Value;

use super::state::Lane;
use crate::{
    cache::{Change, TableId},
    object::Projection,
};

pub struct Relevance<'a> {
    table: TableId,
    /// What the table keeps of each object.
    kept: Option<&'a Projection>,
    change: &'a Change,
    parsed: OnceCell<[Value; 2]>,
    answers: HashMap<Arc<str>, bool>,
}

impl<'a> Relevance<'a> {
    pub fn new(table: TableId, kept: Option<&'a Projection>, change: &'a Change) -> Self {
        Self { table, kept, change, parsed: OnceCell::new(), answers: HashMap::default() }
    }

    /// Whether the rule could tell the two versions apart.
    pub fn concerns(&mut self, lane: Option<&Lane>) -> bool {
        let read = lane.and_then(|lane| Some((&lane.rule.name, lane.reads.get(&self.table)?)));
        let (Some((rule, read)), Some(before), Some(after)) = (read, &self.change.before, &self.change.after) else {
            return true;
        };
        // The common case, in which nothing needs parsing.
        if self.kept.is_none_or(|kept| read.includes(kept)) {
            return true;
        }
        *self.answers.entry(rule.clone()).or_insert_with(|| {
            let [before, after] = self.parsed.get_or_init(|| [before.value(), after.value()]);
            read.differs(before, after)
        })
    }
}
