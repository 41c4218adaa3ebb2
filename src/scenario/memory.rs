//! Scenarios on the in-memory cluster.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    Failure,
    world::{Asker, SharedWorld, Stage, World},
};
use crate::{
    endpoint::Call,
    engine::{ApiError, Engine, Verb},
    memory::{Fact, Simulation, assume_kind},
    object::{Instance, KindRef, Name, ObjectId},
    rule::RuleSet,
    schema::{Catalog, Kind},
};

pub struct InMemory;

struct Simulated {
    simulation: Simulation,
    is_running: bool,
}

impl Stage for InMemory {
    fn open(&mut self, now: Timestamp) -> Result<SharedWorld, Failure> {
        Ok(Arc::new(Mutex::new(Simulated { simulation: Simulation::new(Instance::default(), now), is_running: false })))
    }
}

impl World for Simulated {
    fn now(&self) -> Timestamp {
        self.simulation.now()
    }

    fn catalog(&self) -> &Catalog {
        &self.simulation.catalog
    }

    fn expect_kind(&mut self, kind: &KindRef, namespaced: bool) {
        assume_kind(&mut self.simulation.catalog, kind, namespaced);
    }

    fn get(&mut self, kind: &Arc<Kind>, name: &Name) -> Result<Option<Value>, ApiError> {
        let store = self.simulation.memory.store.lock();
        Ok(store.objects.get(&ObjectId::new(kind, name)).map(|object| object.value()))
    }

    fn list(&mut self, kind: &Arc<Kind>) -> Result<Vec<Value>, ApiError> {
        let store = self.simulation.memory.store.lock();
        let of_kind = store.objects.iter().filter(|(id, _)| id.kind == kind.kind && id.group == kind.group);
        Ok(of_kind.map(|(_, object)| object.value()).collect())
    }

    fn write(&mut self, kind: &Arc<Kind>, name: &Name, verb: Verb, asker: &Asker) -> Result<(), ApiError> {
        if asker.dry_run {
            return self.simulation.rehearse(kind, name, verb, &asker.user_info());
        }
        let object = self.simulation.send(kind, name, verb, &asker.user_info())?;
        if kind.kind == "CustomResourceDefinition" {
            self.simulation.catalog.add_crd(&object.value()).map_err(|error| ApiError::new(422, error.to_string()))?;
        }
        Ok(())
    }

    fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.simulation.memory.warnings.lock())
    }

    fn with_defaults(&mut self, _: &Arc<Kind>, object: Value) -> Result<Value, ApiError> {
        Ok(object)
    }

    fn load(&mut self, rules: RuleSet) -> Result<(), Failure> {
        self.simulation.set_rules(rules);
        if !std::mem::replace(&mut self.is_running, true) {
            self.simulation.restart();
        }
        Ok(())
    }

    fn stop(&mut self) -> Result<(), Failure> {
        // An engine whose rules are unknown leaves everything as it is.
        let mut unknown = RuleSet::default();
        unknown.incomplete = true;
        self.simulation.set_rules(unknown);
        self.simulation.restart();
        self.is_running = false;
        Ok(())
    }

    fn engine(&self) -> Option<&Engine> {
        self.is_running.then_some(&self.simulation.engine)
    }

    fn advance(&mut self, by: Duration) -> Result<(), Failure> {
        self.simulation.advance(by);
        Ok(())
    }

    fn take_writes(&mut self) -> Vec<(&'static str, ObjectId)> {
        std::mem::take(&mut self.simulation.memory.writes.lock())
    }

    fn tell(&mut self, fact: Fact) {
        self.simulation.tell(fact);
    }

    fn take_calls(&mut self) -> Vec<Call> {
        std::mem::take(&mut self.simulation.memory.script.lock().calls)
    }
}
