//! How far a model may depart from the list that it is served with.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::kb::Casing;

/// What a model may do with one of the list's types. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Nothing,
    /// Find names that the list lacks, where it is sure of them.
    AddSure,
    /// The same at any score.
    Add,
    /// Replace a match by a longer name that it is sure of.
    Lengthen,
    /// Drop a match, cut it or retype it.
    Overrule,
}

/// Part of a model's card. The default is that of a card without one, and restricts nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Authority {
    /// For each of its types.
    pub levels: BTreeMap<String, Level>,
    /// Listed names on which people have contradicted the list. It may overrule these at any level.
    pub disputed_names: BTreeSet<String>,
    /// It still tells these apart, so that their names are not taken for another type's, but never gives them.
    pub retired_types: BTreeSet<String>,
    /// It has yet to match the pretrained model that it learns from, which keeps its types meanwhile.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub defers_to_pretrained: bool,
    /// Refines in which letter case the list's names match beside it.
    #[serde(skip_serializing_if = "Casing::is_empty")]
    pub casing: Casing,
}

pub static UNRESTRICTED: Authority = Authority {
    levels: BTreeMap::new(),
    disputed_names: BTreeSet::new(),
    retired_types: BTreeSet::new(),
    defers_to_pretrained: false,
    casing: Casing::NONE,
};

impl Authority {
    pub fn level(&self, r#type: &str) -> Level {
        self.levels.get(r#type).copied().unwrap_or(Level::Overrule)
    }

    /// The same level for all of `types`, and no name excepted.
    pub fn at(&self, level: Level, types: &[String]) -> Self {
        let levels = types.iter().map(|name| (name.clone(), level)).collect();
        Self { levels, disputed_names: BTreeSet::new(), ..self.clone() }
    }
}
