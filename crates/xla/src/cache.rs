//! What was made of each description, so that a kernel is parsed or loaded once.

use smalti_diag::Result;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub struct Cache<T> {
    entries: Mutex<BTreeMap<Box<[u8]>, Arc<T>>>,
    capacity: usize,
}

impl<T> Cache<T> {
    /// It starts afresh whenever it is full.
    pub const fn new(capacity: usize) -> Cache<T> {
        Cache { entries: Mutex::new(BTreeMap::new()), capacity }
    }

    pub fn get(&self, key: &[u8], make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        if let Some(found) = lock(&self.entries).get(key) {
            return Ok(found.clone());
        }
        let made = Arc::new(make()?);
        let mut entries = lock(&self.entries);
        if entries.len() >= self.capacity {
            entries.clear();
        }
        // Another thread may have made one meanwhile. Only the one that is kept gets used.
        Ok(entries.entry(key.into()).or_insert(made).clone())
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
