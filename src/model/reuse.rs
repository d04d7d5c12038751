//! Lets a model share a part with the one before it. Versions of one model have the same tokenizer and embeddings,
//! which are most of its memory, and both are alive during a swap.

use std::sync::{Arc, Weak};

use anyhow::Result;
use parking_lot::Mutex;

/// The parts that models still hold. A student and its teacher each have their own.
pub struct Shared<T>(Mutex<Vec<(u128, Weak<T>)>>);

impl<T> Shared<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// `hash` covers all that `make` reads.
    pub fn get_or_make(&self, hash: u128, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let parts = || self.0.lock();
        parts().retain(|(_, part)| part.strong_count() > 0);
        if let Some(part) = parts().iter().find(|(known, _)| *known == hash).and_then(|(_, part)| part.upgrade()) {
            return Ok(part);
        }
        let part = Arc::new(make()?);
        parts().push((hash, Arc::downgrade(&part)));
        Ok(part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_shared_only_under_its_hash_and_while_it_is_held() -> Result<()> {
        let latest = Shared::new();
        let first = latest.get_or_make(1, || Ok("first"))?;
        assert!(Arc::ptr_eq(&first, &latest.get_or_make(1, || Ok("again"))?));
        assert_eq!(*latest.get_or_make(2, || Ok("other"))?, "other");
        assert_eq!(*latest.get_or_make(2, || Ok("anew"))?, "anew");
        Ok(())
    }
}
