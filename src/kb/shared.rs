//! A knowledge base that can be replaced while it is in use.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::KnowledgeBase;

#[derive(Clone, Default)]
pub struct SharedKb(Arc<ArcSwap<KnowledgeBase>>);

impl SharedKb {
    pub fn current(&self) -> Arc<KnowledgeBase> {
        self.0.load_full()
    }

    pub fn replace(&self, kb: KnowledgeBase) {
        self.0.store(Arc::new(kb));
    }
}

impl From<Arc<KnowledgeBase>> for SharedKb {
    fn from(kb: Arc<KnowledgeBase>) -> Self {
        Self(Arc::new(ArcSwap::new(kb)))
    }
}
