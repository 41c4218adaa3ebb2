//! The objects that rules can see, who has read which, and who holds which.

mod index;
mod table;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, hash_map::Entry},
    sync::Arc,
};

pub use index::Indexes;
pub use table::{Change, Readiness, Table, Watch, WatchState};

use crate::{
    object::{Holder, Name, Query, Stored},
    schema::Kind,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId(u32);

/// Never reused, so that what a stopped watch still delivers is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatchId {
    pub table: TableId,
    serial: u32,
}

/// How many objects a rule holds, counting one for each holder.
#[derive(Clone, Copy, Default)]
pub struct Held {
    pub all: usize,
    /// Those that it has applied or patched, rather than only given a finalizer.
    pub layered: usize,
}

/// One table for each kind and account. An account sees only what was read with its own rights.
#[derive(Default)]
pub struct Cache {
    pub tables: BTreeMap<TableId, Table>,
    holdings: BTreeSet<(Holder, TableId, Name)>,
    held_by_rule: HashMap<Arc<str>, Held>,
    serial: u32,
}

impl Cache {
    pub fn find_table(&self, account: Option<&str>, kind: &Kind) -> Option<TableId> {
        let is_it = |table: &Table| {
            (&table.kind.kind, &table.kind.group, &table.kind.version) == (&kind.kind, &kind.group, &kind.version)
                && table.account.as_deref() == account
        };
        self.tables.iter().find(|(_, table)| is_it(table)).map(|(id, _)| *id)
    }

    pub fn table_for(&mut self, account: Option<&Arc<str>>, kind: &Arc<Kind>) -> TableId {
        self.find_table(account.map(|account| &**account), kind).unwrap_or_else(|| {
            self.serial += 1;
            self.tables.insert(TableId(self.serial), Table::new(kind.clone(), account.cloned()));
            TableId(self.serial)
        })
    }

    pub fn new_watch_id(&mut self, table: TableId) -> WatchId {
        self.serial += 1;
        WatchId { table, serial: self.serial }
    }

    pub fn watch(&self, id: WatchId) -> Option<&Watch> {
        self.tables.get(&id.table)?.watch(id)
    }

    /// Keeps the holdings in step with a change to a table.
    pub fn note(&mut self, table: TableId, change: &Change) {
        let [before, after] = [&change.before, &change.after]
            .map(|object| object.as_ref().map_or((&[][..], 0), |object| (&object.holders, object.layers)));
        if before == after {
            return;
        }
        for (at, holder) in before.0.iter().enumerate() {
            if self.holdings.remove(&(holder.clone(), table, change.name().clone()))
                && let Entry::Occupied(mut held) = self.held_by_rule.entry(holder.rule.clone())
            {
                held.get_mut().all -= 1;
                held.get_mut().layered -= usize::from(at < before.1);
                if held.get().all == 0 {
                    held.remove();
                }
            }
        }
        for (at, holder) in after.0.iter().enumerate() {
            if self.holdings.insert((holder.clone(), table, change.name().clone())) {
                let held = self.held_by_rule.entry(holder.rule.clone()).or_default();
                held.all += 1;
                held.layered += usize::from(at < after.1);
            }
        }
    }

    fn holdings_from(&self, holder: Holder) -> impl Iterator<Item = &(Holder, TableId, Name)> {
        self.holdings.range((holder, TableId(0), Name::new("", ""))..)
    }

    /// The objects on which a holder has a layer or a finalizer.
    pub fn held_by<'a>(&'a self, holder: &'a Holder) -> impl Iterator<Item = (&'a Table, &'a Arc<Stored>)> {
        self.holdings_from(holder.clone()).take_while(move |(other, ..)| other == holder).filter_map(
            |(_, table, name)| {
                let table = self.tables.get(table)?;
                Some((table, table.get(name)?))
            },
        )
    }

    /// Those in one table that a query's name and namespace allow.
    pub fn held_in<'a>(
        &'a self,
        holder: &'a Holder,
        table: TableId,
        query: &'a Query,
    ) -> impl Iterator<Item = &'a Arc<Stored>> {
        let first = Name::new(query.namespace.as_deref().unwrap_or_default(), "");
        let in_place = move |(other, id, name): &&(Holder, TableId, Name)| {
            (other, *id) == (holder, table)
                && query.namespace.as_ref().is_none_or(|namespace| namespace == name.namespace())
        };
        let names = self.holdings.range((holder.clone(), table, first)..).take_while(in_place).map(|(.., name)| name);
        names.filter(|name| query.allows_name(name)).filter_map(move |name| self.tables.get(&table)?.get(name))
    }

    pub fn holdings_of_rule<'a>(&'a self, rule: &'a Arc<str>) -> impl Iterator<Item = &'a (Holder, TableId, Name)> {
        self.holdings_from(Holder { rule: rule.clone(), object: None })
            .take_while(move |(holder, ..)| holder.rule == *rule)
    }

    pub fn held(&self, rule: &str) -> Held {
        self.held_by_rule.get(rule).copied().unwrap_or_default()
    }

    pub fn held_by_rule(&self) -> &HashMap<Arc<str>, Held> {
        &self.held_by_rule
    }
}
