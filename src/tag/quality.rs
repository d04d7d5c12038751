//! What may tag a text, from the cheapest to the best.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Quality {
    List,
    /// Any light model.
    Student,
    Cascade,
    Transformer,
}

impl Quality {
    pub const ALL: [Self; 4] = [Self::List, Self::Student, Self::Cascade, Self::Transformer];

    /// The best of `usable` that is no better than this, or else the cheapest. They come best first.
    pub fn among(self, usable: &[Self]) -> Self {
        usable.iter().find(|&&quality| quality <= self).or(usable.last()).copied().unwrap_or(Self::List)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::List => "list",
            Self::Student => "student",
            Self::Cascade => "cascade",
            Self::Transformer => "transformer",
        }
    }
}

impl fmt::Display for Quality {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::List => out.write_str("the list alone"),
            _ => write!(out, "the {}", self.name()),
        }
    }
}
