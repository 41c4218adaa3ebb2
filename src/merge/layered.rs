//! An object as a base with layers on it: applied manifests first, then patches, each tier in holder order.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Fields, Record, UnreadableRecord, Want, owners::Owners, trace::Trace};
use crate::{
    object::{Holder, Instance},
    schema::Schema,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tier {
    Applied,
    Patched,
}

/// A field that a holder asked for and an earlier holder keeps.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{path} is held with another value by {winner}")]
pub struct Conflict {
    pub path: String,
    pub winner: Holder,
}

/// An object with its marks taken off and read. The default is one that does not exist yet.
#[derive(Default)]
pub struct Layered {
    pub object: Value,
    pub record: Record,
    /// Whether a displaced value has come back, whose ownership the writer must then give up.
    pub restored: bool,
    managed_fields: Value,
}

impl Layered {
    pub fn open(mut object: Value, instance: &Instance) -> Result<Self, UnreadableRecord> {
        let record = Record::take(&mut object, instance)?;
        let metadata = object.get_mut("metadata").and_then(Value::as_object_mut);
        let managed_fields = metadata.and_then(|metadata| metadata.remove("managedFields")).unwrap_or_default();
        Ok(Self { object, record, restored: false, managed_fields })
    }

    /// The object with its marks back on.
    pub fn close(mut self, instance: &Instance) -> Value {
        self.record.put(&mut self.object, instance);
        if let Some(metadata) = self.object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.extend((!self.managed_fields.is_null()).then(|| ("managedFields".into(), self.managed_fields)));
        }
        self.object
    }

    /// The object with only the patches of `visible` holders.
    pub fn view(mut self, visible: impl Fn(&Holder) -> bool) -> Value {
        self.record.patched.retain(|holder, _| visible(holder));
        self.undo_unheld();
        self.object
    }

    pub fn layers(&self, tier: Tier) -> &BTreeMap<Holder, Fields> {
        match tier {
            Tier::Applied => &self.record.applied,
            Tier::Patched => &self.record.patched,
        }
    }

    /// Makes `want` part of the holder's layer. Of what the layer had before, only `keep` stays; none keeps it all.
    /// Fields that an earlier holder has with another value are left out and returned.
    pub fn hold(
        &mut self,
        tier: Tier,
        holder: &Holder,
        mut want: Want,
        keep: Option<&Fields>,
        schema: &Schema,
    ) -> Vec<Conflict> {
        match tier {
            Tier::Applied => self.change_base(schema, |base| {
                let (old, conflicts) = base.claim(tier, holder, &mut want, keep);
                base.remove_unapplied(old, schema);
                want.lay_on(&mut base.object, None);
                if base.record.applied.keys().next() == Some(holder) {
                    want.order(&mut base.object);
                }
                conflicts
            }),
            Tier::Patched => {
                let (_, conflicts) = self.claim(tier, holder, &mut want, keep);
                self.undo_unheld();
                self.lay_patch(holder, &want);
                conflicts
            }
        }
    }

    /// Takes the holder's layer off. The last applied layer leaves its fields, as the object is then pruned or let go.
    pub fn release(&mut self, tier: Tier, holder: &Holder, schema: &Schema) {
        match tier {
            Tier::Applied => self.change_base(schema, |base| {
                let old = base.record.applied.remove(holder).filter(|_| !base.record.applied.is_empty());
                base.remove_unapplied(old, schema);
            }),
            Tier::Patched => {
                self.record.patched.remove(holder);
                self.undo_unheld();
            }
        }
    }

    /// Notes what the server made of `want`, given that `sent` was written and this object came back.
    pub fn note_echoes(&mut self, want: &Want, sent: &Value) {
        self.record.trace.note_echoes(want, Some(sent), Some(&self.object));
    }

    /// Updates the field sets, and returns the holder's old one.
    fn claim(
        &mut self,
        tier: Tier,
        holder: &Holder,
        want: &mut Want,
        keep: Option<&Fields>,
    ) -> (Option<Fields>, Vec<Conflict>) {
        want.keep_stamps(&self.object);
        self.record.trace.accept_echoes(want, Some(&self.object));
        let layers = match tier {
            Tier::Applied => &mut self.record.applied,
            Tier::Patched => &mut self.record.patched,
        };
        let old = layers.remove(holder);
        let (asked, mut conflicts) = ((!layers.is_empty()).then(|| Fields::of(want)), Vec::new());
        for (other, fields) in layers.iter_mut() {
            let lost = fields.contest(want, Some(&self.object), holder < other, &String::new);
            conflicts.extend(lost.into_iter().map(|path| Conflict { path, winner: other.clone() }));
        }
        let mut fields = old.clone().unwrap_or(Fields::Leaf(0));
        keep.inspect(|keep| fields.retain(keep));
        // What it lost it must not go on claiming, or the winner's leaving would undo nothing.
        let won = Fields::of(want);
        asked.inspect(|asked| fields.remove_lost(asked, &won));
        fields.extend(won);
        layers.insert(holder.clone(), fields);
        (old, conflicts)
    }

    fn lay_patch(&mut self, holder: &Holder, want: &Want) {
        want.lay_on(&mut self.object, Some((&mut self.record.trace, holder)));
        let outside_status = self.record.trace.children.iter_mut().filter(|(key, _)| *key != "status");
        outside_status.for_each(|(_, trace)| trace.forget_earlier_values());
    }

    fn undo_unheld(&mut self) {
        let keepers: Vec<_> = self.record.patched.iter().collect();
        self.restored |= self.record.trace.restore(&mut self.object, &keepers, &Owners::of(&self.managed_fields));
    }

    fn remove_unapplied(&mut self, old: Option<Fields>, schema: &Schema) {
        let kept: Vec<&Fields> = self.record.applied.values().collect();
        old.inspect(|old| old.remove_from(&mut self.object, &kept, schema, 0));
    }

    /// Runs `change` on the object without its patches, and lays them on the result again.
    fn change_base<T>(&mut self, schema: &Schema, change: impl FnOnce(&mut Self) -> T) -> T {
        if self.record.patched.is_empty() {
            return change(self);
        }
        let (live, trace) = (self.object.clone(), self.record.trace.clone());
        let patches = std::mem::take(&mut self.record.patched);
        self.undo_unheld();
        self.record.trace = trace.echoes();
        let base = self.object.clone();
        let result = change(self);
        if self.object == base {
            (self.object, self.record.trace) = (live, trace);
        } else {
            for (holder, fields) in &patches {
                fields.replay(Some(&live), schema).inspect(|want| self.lay_patch(holder, want));
            }
        }
        (self.record.patched, self.restored) = (patches, false);
        result
    }
}

impl Trace {
    fn echoes(&self) -> Self {
        let children = self.children.iter().map(|(step, child)| (step.clone(), child.echoes())).collect();
        Self { change: None, echo: self.echo.clone(), children }
    }
}

impl Fields {
    /// Drops what is in `asked` but not in `won`.
    fn remove_lost(&mut self, asked: &Self, won: &Self) {
        let Self::Branch(children) = self else { return };
        children.retain(|step, child| match (asked.get(step), won.get(step)) {
            (Some(asked), Some(won)) => {
                child.remove_lost(asked, won);
                true
            }
            (asked, _) => asked.is_none(),
        });
    }
}
