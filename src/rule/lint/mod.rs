//! Holds compiled rules against the schemas of their kinds, and against their values.

mod kinds;
mod manifests;
mod names;
mod paths;

use std::sync::Arc;

use super::{CompiledBundle, Rule};
use crate::{
    diagnostic::Diagnostic,
    object::KindRef,
    schema::{Catalog, Kind},
};

pub struct Finding {
    pub error: Diagnostic,
    /// Otherwise a newer cluster, a CRD or a value given later could make it right.
    pub is_certain: bool,
}

struct Linter<'a> {
    catalog: &'a Catalog,
    findings: Vec<Finding>,
}

/// What is wrong with a bundle as far as `catalog` knows, in the order of its files.
pub fn lint(bundle: &CompiledBundle, catalog: &Catalog) -> Vec<Finding> {
    let mut linter = Linter { catalog, findings: Vec::new() };
    for rule in &bundle.rules {
        linter.rule(rule);
    }
    for read in &bundle.switches {
        linter.value(read, &bundle.values);
    }
    let place = |finding: &Finding| finding.error.site().map(|site| (site.source.name.clone(), site.line, site.column));
    let mut findings = linter.findings;
    findings.sort_by_cached_key(|finding| (place(finding), finding.error.message().to_owned()));
    findings.dedup_by(|a, b| a.error.message() == b.error.message() && place(a) == place(b));
    findings
}

impl Linter<'_> {
    fn rule(&mut self, rule: &Rule) {
        for selector in rule.facts.sources.values() {
            if self.selected_names(selector) {
                self.selected_kinds(selector);
            }
            self.selected_fields(selector);
        }
        rule.all_actions().for_each(|action| self.action(rule, action));
        rule.facts.value_reads.iter().for_each(|read| self.value(read, &rule.values));
        for (source, read) in &rule.facts.paths {
            rule.facts.sources.get(source).inspect(|selector| self.path(selector, &read.path, &read.site));
        }
    }

    fn report(&mut self, error: Diagnostic, is_certain: bool) {
        self.findings.push(Finding { error, is_certain });
    }

    /// Empty unless all are known, since what suits none of the known ones may suit the other.
    fn resolve<'k>(&self, kinds: impl IntoIterator<Item = &'k KindRef>) -> Vec<Arc<Kind>> {
        let resolved = kinds.into_iter().map(|name| name.resolve(self.catalog));
        resolved.collect::<Result<_, _>>().unwrap_or_default()
    }
}
