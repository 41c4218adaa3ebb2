//! Puts the input objects into the in-memory cluster, and remembers how they were given.

use std::sync::Arc;

use foldhash::HashMap;
use rayon::prelude::*;
use serde_json::Value;

use crate::{
    admission::{Outcome, Verdict},
    diagnostic::{Diagnostic, Source},
    memory::{Packed, Simulation, assume_absent_kinds, learn_kinds},
    object::ObjectId,
    yaml,
};

/// Where the in-memory cluster writes what a server would. The output has what the input had there.
const SERVER_FIELDS: [&str; 4] = ["uid", "resourceVersion", "generation", "creationTimestamp"];
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// What an input object had in the server's fields.
#[derive(Default)]
pub struct Given {
    fields: Vec<(&'static str, Value)>,
    has_name_label: bool,
}

impl Given {
    fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            fields: SERVER_FIELDS.into_iter().filter_map(|key| Some((key, metadata.get(key)?.clone()))).collect(),
            has_name_label: metadata["labels"].get(NAME_LABEL).is_some(),
        }
    }

    /// A stored object, without what only the in-memory cluster gave it.
    pub fn restore(&self, stored: &Packed) -> Value {
        let mut object = stored.value();
        let Some(metadata) = object["metadata"].as_object_mut() else { return object };
        metadata.retain(|key, _| !SERVER_FIELDS.contains(&key.as_str()));
        metadata.extend(self.fields.iter().map(|(key, value)| ((*key).into(), value.clone())));
        if let Some(Value::Object(labels)) = metadata.get_mut("labels") {
            if stored.id.kind == "Namespace" && !self.has_name_label {
                labels.remove(NAME_LABEL);
            }
            if labels.is_empty() {
                metadata.remove("labels");
            }
        }
        object
    }
}

#[derive(Default)]
pub struct Input {
    /// Each object as the cluster first held it.
    pub originals: HashMap<ObjectId, (Arc<Packed>, Given)>,
    /// Why some did not get in.
    pub errors: Vec<Diagnostic>,
}

/// An object that is ready for the store, or one that has to wait.
type Prepared = Result<(Arc<Packed>, Given), Value>;

fn preparer(simulation: &Simulation) -> impl Fn(Value) -> Prepared + Sync {
    let pack = simulation.packer();
    move |object| {
        let given = Given::of(&object);
        pack(object).map(|packed| (packed, given))
    }
}

impl Input {
    /// `user` is the one that `admit` rules see creating the objects.
    pub fn submit(simulation: &mut Simulation, files: &[Arc<Source>], user: &Value) -> Result<Self, Diagnostic> {
        let (mut input, mut waiting, rules) = (Self::default(), Vec::new(), simulation.engine.rules());
        let prepare = preparer(simulation);
        for file in files.par_iter().map(|file| yaml::map_objects(file, &prepare)).collect::<Vec<_>>() {
            waiting.extend(input.preload(simulation, file?));
        }
        drop(prepare);
        learn_kinds(&mut simulation.catalog, &waiting, &rules)?;
        for kind in assume_absent_kinds(&mut simulation.catalog, &rules) {
            eprintln!("note: the input has no {kind} and no CRD for it, so the rules find none");
        }
        let admission = simulation.admission();
        let mut waiting = input.preload(simulation, waiting.into_par_iter().map(preparer(simulation)).collect());
        // What `admit` rules look up is in place before they run, wherever it stands in the input.
        waiting.sort_by_cached_key(|object| admission.concerns(object));
        for object in waiting {
            let (id, given) = (ObjectId::of(&object), Given::of(&object));
            match simulation.submit(&admission, object, user) {
                Ok((stored, verdict)) => {
                    input.originals.extend(stored.map(|stored| (stored.id.clone(), (stored, given))));
                    input.errors.extend(refusals(&id, &verdict));
                }
                Err(error) => input.errors.push(error),
            }
        }
        Ok(input)
    }

    /// Returns those that have to wait.
    fn preload(&mut self, simulation: &Simulation, objects: Vec<Prepared>) -> Vec<Value> {
        let (mut store, mut waiting) = (simulation.memory.store.lock(), Vec::new());
        for object in objects {
            match object {
                Ok((packed, given)) => {
                    store.preload(packed.clone());
                    self.originals.insert(packed.id.clone(), (packed, given));
                }
                Err(object) => waiting.push(object),
            }
        }
        waiting
    }
}

/// Denials, and failures even where a cluster would go on. Warnings are noted on stderr.
fn refusals(id: &ObjectId, verdict: &Verdict) -> Vec<Diagnostic> {
    verdict.warnings.iter().for_each(|warning| eprintln!("warning: {id}: {warning}"));
    let denied = verdict.denials.iter().map(|denial| format!("{id} is refused: {denial}"));
    let skipped =
        verdict.ran.iter().filter(|(_, outcome)| verdict.denials.is_empty() && matches!(outcome, Outcome::Failed(_)));
    denied.chain(skipped.map(|(rule, _)| format!("rule {rule} failed for {id}"))).map(Diagnostic::general).collect()
}
