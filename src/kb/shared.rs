//! A knowledge base that can be replaced while it is in use.

use std::sync::Arc;

use parking_lot::RwLock;

use super::KnowledgeBase;

/// Locked only to copy or replace the pointer, so no reader waits for a new version.
#[derive(Clone, Default)]
pub struct SharedKb(Arc<RwLock<Arc<KnowledgeBase>>>);

impl SharedKb {
    pub fn current(&self) -> Arc<KnowledgeBase> {
        self.0.read().clone()
    }

    pub fn replace(&self, kb: KnowledgeBase) {
        let previous = std::mem::replace(&mut *self.0.write(), kb.into());
        // Freeing a large list takes a while, so it happens after the lock is released.
        drop(previous);
    }
}

impl From<Arc<KnowledgeBase>> for SharedKb {
    fn from(kb: Arc<KnowledgeBase>) -> Self {
        Self(Arc::new(kb.into()))
    }
}
