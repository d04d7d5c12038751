//! What people have settled about one text, on its way from the trainer to the taggers.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::text::ByteSpan;

/// The version of the record's format.
const SCHEMA: u32 = 1;

/// Stands for a text, as a record's key. Saved state holds these, so the hash cannot change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TextKey(u64);

impl TextKey {
    pub fn of(text: &str) -> Self {
        Self(xxh3_64(text.as_bytes()))
    }

    /// True of about one text in `count`, and always of the same ones.
    pub fn is_one_in(self, count: u64) -> bool {
        self.0.is_multiple_of(count)
    }

    /// True of one text in twenty. A pipeline learns these only if people answer on them, so they can measure it.
    pub fn is_kept_for_audits(self) -> bool {
        self.0 % 20 == 13
    }
}

impl fmt::Display for TextKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

impl FromStr for TextKey {
    type Err = std::num::ParseIntError;

    fn from_str(digits: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(digits, 16).map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Correction {
    pub utf8: [usize; 2],
    #[serde(flatten)]
    pub kind: CorrectionKind,
    /// Only with a pick.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<PickedLink>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PickedLink {
    /// Empty where the list lacks it.
    pub kb_id: String,
    /// A hash of the name and its type, if the answers are trusted to speak for that name in other texts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "answer", rename_all = "snake_case")]
pub enum CorrectionKind {
    Pick {
        r#type: String,
    },
    /// An entity, but of none of these types.
    None {
        shown: Vec<String>,
    },
    NotEntity,
}

impl Correction {
    pub fn span(&self) -> ByteSpan {
        ByteSpan { start: self.utf8[0], end: self.utf8[1] }
    }

    pub fn is_entity(&self) -> bool {
        self.kind != CorrectionKind::NotEntity
    }

    /// Whether they leave nothing to predict for `span`.
    pub fn decide(corrections: &[Self], span: ByteSpan) -> bool {
        corrections.iter().any(|one| one.span() == span || (one.is_entity() && one.span().overlaps(span)))
    }
}

/// One user's answer that holds for a name in every text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NameAnswer {
    pub name: String,
    #[serde(flatten)]
    pub kind: CorrectionKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kb_id: Option<String>,
    pub user: String,
    pub time: DateTime<Utc>,
    /// How many users must agree for it to be a rule.
    pub least_users: usize,
    /// Where it was given, as a retraction names that.
    pub result: String,
    pub start: usize,
    pub end: usize,
}

/// A record's value. Those of its corrections that are entities do not overlap.
#[derive(Serialize, Deserialize)]
pub struct Corrections {
    schema: u32,
    pub corrections: Vec<Correction>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub name_answers: Vec<NameAnswer>,
}

impl Corrections {
    pub fn new(corrections: Vec<Correction>, name_answers: Vec<NameAnswer>) -> Self {
        Self { schema: SCHEMA, corrections, name_answers }
    }

    pub fn is_empty(&self) -> bool {
        self.corrections.is_empty() && self.name_answers.is_empty()
    }

    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let record: Self = serde_json::from_slice(bytes)?;
        anyhow::ensure!(record.schema == SCHEMA, "its schema is {}, and this program reads {SCHEMA}", record.schema);
        Ok(record)
    }
}
