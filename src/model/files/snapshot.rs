//! A whole model in memory, as it is trained, published and read back.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

use super::Card;
use crate::model::{Definition, Weights};

#[derive(Clone)]
pub struct Snapshot {
    pub definition: Definition,
    pub weights: Weights,
    pub card: Card,
    pub teacher: Option<Arc<Snapshot>>,
    /// A transformer's fallback, for taggers that cannot keep up.
    pub student: Option<Arc<Snapshot>>,
}

impl Snapshot {
    pub fn untrained(definition: Definition, weights: Weights) -> Self {
        Self { definition, weights, card: Card::default(), teacher: None, student: None }
    }

    /// Of its types, and its teacher's or student's, just those in `types` are then retired.
    pub fn retire(&mut self, types: &BTreeSet<String>) {
        let own = self.definition.types.iter().filter(|name| types.contains(*name));
        self.definition.authority.retired_types = own.cloned().collect();
        for companion in self.teacher.iter_mut().chain(&mut self.student) {
            Arc::make_mut(companion).retire(types);
        }
    }

    /// A copy that later steps of training leave as it is.
    pub fn detached(&self) -> Result<Self> {
        let mut copy = self.clone();
        for tensor in copy.weights.0.values_mut() {
            *tensor = tensor.force_contiguous()?;
        }
        Ok(copy)
    }

    /// The model in `folder`, and its version.
    #[cfg(test)]
    pub fn read(folder: &std::path::Path) -> Result<(Self, String)> {
        super::ModelFolder::locate(folder)?.open()?.read()
    }
}
