//! Lets a model share a part with the one before it. Versions of one model have the same tokenizer and embeddings,
//! which are most of its memory, and both are alive during a swap.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::Result;

/// The part that was made last, for as long as a model holds it.
pub struct Latest<T>(Mutex<(u128, Weak<T>)>);

impl<T> Latest<T> {
    pub const fn new() -> Self {
        Self(Mutex::new((0, Weak::new())))
    }

    /// `hash` covers all that `make` reads.
    pub fn get_or_make(&self, hash: u128, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let latest = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (known, part) = latest().clone();
        if let Some(part) = part.upgrade().filter(|_| known == hash) {
            return Ok(part);
        }
        let part = Arc::new(make()?);
        *latest() = (hash, Arc::downgrade(&part));
        Ok(part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_shared_only_under_its_hash_and_while_it_is_held() -> Result<()> {
        let latest = Latest::new();
        let first = latest.get_or_make(1, || Ok("first"))?;
        assert!(Arc::ptr_eq(&first, &latest.get_or_make(1, || Ok("again"))?));
        assert_eq!(*latest.get_or_make(2, || Ok("other"))?, "other");
        assert_eq!(*latest.get_or_make(2, || Ok("anew"))?, "anew");
        Ok(())
    }
}
