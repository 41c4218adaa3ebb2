//! The rule's own object, parsed only as far as the rule reads it.

use std::sync::{Arc, OnceLock};

use minijinja::{
    Value,
    value::{Enumerator, Object},
};

use crate::{object::Stored, template::to_template};

/// An object that has no marks to hide.
#[derive(Debug)]
pub struct Unparsed {
    object: Arc<Stored>,
    metadata: OnceLock<Value>,
    rest: OnceLock<Value>,
}

impl Unparsed {
    pub fn view(object: &Arc<Stored>) -> Value {
        Value::from_object(Self { object: object.clone(), metadata: OnceLock::new(), rest: OnceLock::new() })
    }

    fn rest(&self) -> &Value {
        self.rest.get_or_init(|| to_template(&self.object.without_metadata()))
    }
}

impl Object for Unparsed {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        match key {
            "metadata" => Some(self.metadata.get_or_init(|| to_template(&self.object.metadata())).clone()),
            _ => self.rest().as_object()?.get_value_by_str(key),
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let mut keys: Vec<Value> = self.rest().try_iter().into_iter().flatten().collect();
        keys.insert(keys.partition_point(|key| key.as_str() < Some("metadata")), "metadata".into());
        Enumerator::Values(keys)
    }
}
