//! How far a model may depart from the list that it is served with.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Part of a model's card. The default is that of a card without one, and restricts nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Authority {
    /// The types whose listed names it may drop, retype or lengthen. None for all that it has.
    pub known_types: Option<BTreeSet<String>>,
    /// Listed names of its other types, on which people have contradicted the list.
    pub disputed_names: BTreeSet<String>,
    /// It still tells these apart, so that their names are not taken for another type's, but never gives them.
    pub retired_types: BTreeSet<String>,
    /// It has not passed the gate, so beside a list it adds nothing.
    pub list_only: bool,
}

pub static UNRESTRICTED: Authority =
    Authority { known_types: None, disputed_names: BTreeSet::new(), retired_types: BTreeSet::new(), list_only: false };

impl Authority {
    /// Whether it may overrule the list on `name`, which is listed under a type that the model has.
    pub fn may_overrule(&self, name: &str, r#type: &str) -> bool {
        !self.list_only && (self.knows(r#type) || self.disputed_names.contains(name))
    }

    pub fn knows(&self, r#type: &str) -> bool {
        self.known_types.as_ref().is_none_or(|known| known.contains(r#type))
    }

    pub fn has_shown_that_it_knows(&self, r#type: &str) -> bool {
        self.known_types.as_ref().is_some_and(|known| known.contains(r#type))
    }
}
