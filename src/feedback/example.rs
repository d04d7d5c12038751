//! A text with distant labels, which the list or a file gave it.

use serde::{Deserialize, Serialize};

use crate::kb::{KnowledgeBase, Match};
use crate::text::ByteSpan;
use crate::text::corpus::Labelled;

/// A text this long counts as two in a round, and so on, which keeps rounds of long texts short.
const BYTES_PER_TEXT: usize = 512;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Example {
    /// The id of the text's result.
    pub id: String,
    pub time_ms: i64,
    pub text: String,
    pub labels: Vec<Label>,
    /// There was no list to label it, so the lack of a label says nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unlabelled: bool,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Label {
    pub span: ByteSpan,
    /// The span is of one of these.
    pub types: Vec<String>,
}

impl From<Labelled> for Example {
    fn from(Labelled { text, entities }: Labelled) -> Self {
        let labels = entities.into_iter().map(|(span, r#type)| Label { span, types: vec![r#type] }).collect();
        Self { text, labels, ..Self::default() }
    }
}

impl Example {
    pub fn from_list(id: String, time_ms: i64, text: String, kb: &KnowledgeBase) -> Self {
        let mut example = Self { id, time_ms, text, ..Self::default() };
        example.relabel(kb);
        example
    }

    /// How many texts it counts as in a round.
    pub fn cost(&self) -> usize {
        1 + self.text.len() / BYTES_PER_TEXT
    }

    /// Whether that changed its labels.
    pub fn relabel(&mut self, kb: &KnowledgeBase) -> bool {
        self.is_unlabelled = kb.version().is_none();
        let label = |found: Match| Label {
            span: found.span,
            types: found.leading_types().into_iter().map(Into::into).collect(),
        };
        let before = std::mem::replace(&mut self.labels, kb.find(&self.text).into_iter().map(label).collect());
        before != self.labels
    }
}
