//! The types that a learner has, and those of them that are retired.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Learner;
use crate::kb::KnowledgeBase;
use crate::model::{Card, Definition};

/// For a card that does not say which of its types came from a list.
pub fn presumably_listed(definition: &Definition, card: &Card, kb: &KnowledgeBase) -> BTreeSet<String> {
    let is_import = card.imported_from.is_some() && card.replaces.is_none();
    definition.types.iter().filter(|name| !is_import && kb.types().contains(name)).cloned().collect()
}

impl Learner {
    /// Grows the model by those of `types` that it lacks.
    pub fn add_types<'a>(&mut self, types: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let new: BTreeSet<&str> = types.into_iter().filter(|name| self.definition.class_of(name).is_none()).collect();
        if !new.is_empty() {
            self.optimiser.add_classes(new.len())?;
            let listed = self.listed_types.iter().flatten().filter(|name| new.contains(name.as_str()));
            self.card.list_types.get_or_insert_default().extend(listed.cloned());
            self.definition.types.extend(new.into_iter().map(Into::into));
        }
        Ok(())
    }

    /// Whether the type is listed, and did not come from a file of labels or from answers, which know it better.
    pub fn learns_from_the_list(&self, name: &String) -> bool {
        let came_from_the_list = self.card.list_types.as_ref().is_some_and(|types| types.contains(name));
        let is_listed = self.listed_types.as_ref().is_some_and(|types| types.contains(name));
        is_listed && (came_from_the_list || !self.definition.types.contains(name))
    }

    /// Empty without a list.
    pub fn unlisted_types(&self) -> Vec<String> {
        let is_unlisted = |name: &&String| self.listed_types.as_ref().is_some_and(|listed| !listed.contains(name));
        self.definition.types.iter().filter(is_unlisted).cloned().collect()
    }

    pub fn retired_types(&self) -> &BTreeSet<String> {
        &self.definition.authority.retired_types
    }

    /// Retires the types that have left the list, and those that the settings name or leave out of a pretrained model.
    /// Having no list at all is no statement on any type.
    pub(super) fn update_retired_types(&mut self, kb: &KnowledgeBase) {
        self.listed_types = kb.version().map(|_| kb.types().to_vec());
        let before = self.retired_types();
        let from_a_list = self.card.list_types.iter().flatten();
        let left = from_a_list.filter(|name| kb.version().is_some() || before.contains(*name));
        let pretrained_types = self.pretrained.as_ref().map_or(&[][..], |model| model.types());
        let wanted = [kb.types(), &self.options.types, pretrained_types];
        let is_wanted = |name: &&String| wanted.iter().any(|types| types.contains(name));
        let left = left.chain(self.pretrained.iter().flat_map(|model| &model.authority().retired_types));
        let retired: BTreeSet<_> =
            left.chain(&self.options.retired_types).filter(|name| !is_wanted(name)).cloned().collect();
        for name in retired.difference(before).filter(|name| self.definition.types.contains(name)) {
            tracing::info!("the type {name:?} is retired: from the next version on it is neither emitted nor offered");
        }
        self.definition.authority.retired_types = retired;
    }
}
