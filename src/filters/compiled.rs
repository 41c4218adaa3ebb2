//! A bounded cache of compiled patterns.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::input::{Result, invalid};

const CAPACITY: usize = 256;
const MAX_PATTERN_BYTES: usize = 16 << 10;

pub(super) struct Compiled<T>(RwLock<BTreeMap<String, Arc<T>>>);

impl<T> Compiled<T> {
    pub const fn new() -> Self {
        Self(RwLock::new(BTreeMap::new()))
    }

    pub fn get(&self, pattern: &str, compile: impl FnOnce(&str) -> Result<T>) -> Result<Arc<T>> {
        if let Some(compiled) = self.0.read().get(pattern) {
            return Ok(compiled.clone());
        }
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(invalid(format_args!("expected a pattern of at most {} KiB", MAX_PATTERN_BYTES >> 10)));
        }
        let compiled = Arc::new(compile(pattern)?);
        let mut cache = self.0.write();
        // Only patterns computed from objects fill it, and those rarely repeat.
        if cache.len() == CAPACITY {
            cache.clear();
        }
        cache.insert(pattern.into(), compiled.clone());
        Ok(compiled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compiles_once_and_stays_bounded() {
        let cache = Compiled::new();
        cache.get("a", |_| Ok(1)).unwrap();
        assert_eq!(*cache.get("a", |_| Ok(2)).unwrap(), 1);
        for pattern in 0..3 * CAPACITY {
            cache.get(&pattern.to_string(), |_| Ok(0)).unwrap();
            assert!(cache.0.read().len() <= CAPACITY);
        }
    }
}
