//! Mass removal needs consent.
//!
//! After a broad cause, a rule's holders only announce what they would take back. Once all have been heard, the total
//! is either let through or held back. Nothing is stored: after a restart the same total comes out again.

use foldhash::{HashMap, HashSet};

use crate::object::Holder;

/// Up to this many objects always go.
const FEW: usize = 10;

fn is_mass(removals: usize, held: usize) -> bool {
    removals > FEW && removals * 2 > held
}

#[derive(Default)]
pub struct Consent {
    announced: HashMap<Holder, usize>,
    total: usize,
    /// Holders that a failure has kept from answering, with how much each holds.
    unheard: HashMap<Holder, usize>,
    unheard_total: usize,
    granted: HashSet<Holder>,
    is_held_back: bool,
}

impl Consent {
    /// Whether a holder may take back `count` of the `held` objects that its rule has. If not, that is announced.
    pub fn ask(&mut self, holder: &Holder, count: usize, held: usize, is_broad: bool) -> bool {
        let is_part_of_more = self.announced.contains_key(holder) || (is_broad && held > FEW);
        if self.granted.contains(holder) || !(is_part_of_more || is_mass(count, held)) {
            return true;
        }
        self.total += count;
        self.total -= self.announced.insert(holder.clone(), count).unwrap_or_default();
        false
    }

    /// Until it is heard, a holder counts as taking back all that it `holds`. Otherwise failing requests could split
    /// one mass removal into many small ones.
    pub fn set_unheard(&mut self, holder: &Holder, holds: usize) {
        self.unheard_total -= self.unheard.remove(holder).unwrap_or_default();
        if holds > 0 && !self.is_announced(holder) && !self.granted.contains(holder) {
            self.unheard_total += holds;
            self.unheard.insert(holder.clone(), holds);
        }
    }

    /// The holder has nothing more to take back.
    pub fn withdraw(&mut self, holder: &Holder) {
        self.total -= self.announced.remove(holder).unwrap_or_default();
        self.granted.remove(holder);
        self.is_held_back &= self.total > 0;
    }

    /// Once every holder has been heard, returns those that may go ahead.
    pub fn decide(&mut self, held: usize) -> Vec<Holder> {
        self.is_held_back = self.total > 0 && is_mass(self.total + self.unheard_total, held);
        if self.is_held_back { Vec::new() } else { self.grant() }
    }

    pub fn grant(&mut self) -> Vec<Holder> {
        let holders: Vec<Holder> = self.announced.drain().map(|(holder, _)| holder).collect();
        self.granted.extend(holders.iter().cloned());
        (self.total, self.is_held_back) = (0, false);
        holders
    }

    /// Consent to one removal does not carry over to an edited rule.
    pub fn revoke(&mut self) {
        self.granted.clear();
    }

    pub fn is_announced(&self, holder: &Holder) -> bool {
        self.announced.contains_key(holder)
    }

    pub fn held_back(&self) -> usize {
        if self.is_held_back { self.total } else { 0 }
    }
}
