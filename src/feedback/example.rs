//! A text with distant labels, which the list or a file gave it.

use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::kb::{KnowledgeBase, Match};
use crate::text::ByteSpan;
use crate::text::corpus::Labelled;

/// About a sentence. A longer text counts as several, so that articles are learned at the pace of sentences.
const BYTES_PER_TEXT: usize = 128;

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
    /// If it is the end of a longer text, the code point at which it starts there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub starts_at: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub span: ByteSpan,
    /// The span is of one of these.
    pub types: Vec<String>,
    /// Only the list's labels are stored.
    #[serde(skip)]
    pub source: LabelSource,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LabelSource {
    /// Or a file of labels.
    #[default]
    List,
    Pretrained,
    Bootstrap,
}

impl Label {
    pub fn new(span: ByteSpan, r#type: impl Into<String>) -> Self {
        Self { span, types: vec![r#type.into()], source: LabelSource::List }
    }
}

/// Of what is stored, as the hashes of texts that have been seen are.
impl Hash for Label {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.span, &self.types).hash(state);
    }
}

impl From<Labelled> for Example {
    fn from(Labelled { text, entities }: Labelled) -> Self {
        let labels = entities.into_iter().map(|(span, r#type)| Label::new(span, r#type)).collect();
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
        (self.text.len() / BYTES_PER_TEXT).max(1)
    }

    /// Leaves it the first `bytes` and the rest of that line or else word, and returns what follows.
    pub fn split_off(&mut self, bytes: usize) -> Self {
        const LONGEST_LINE: usize = 1024;
        let least = self.text.ceil_char_boundary(bytes);
        let after = |sign| Some(least + self.text[least..].find(sign).filter(|&at| at < LONGEST_LINE)? + 1);
        let at = after('\n').or_else(|| after(' ')).unwrap_or(least);
        let cut_label = self.labels.iter().find(|label| label.span.start < at && at < label.span.end);
        let at = cut_label.map_or(at, |label| label.span.end);
        let mut labels = Vec::from_iter(self.labels.extract_if(.., |label| label.span.start >= at));
        for Label { span, .. } in &mut labels {
            *span = ByteSpan { start: span.start - at, end: span.end - at };
        }
        let starts_at = Some(self.starts_at.unwrap_or(0) + self.text[..at].chars().count());
        Self { text: self.text.split_off(at), labels, starts_at, ..self.clone() }
    }

    /// Whether that changed its labels.
    pub fn relabel(&mut self, kb: &KnowledgeBase) -> bool {
        self.is_unlabelled = kb.version().is_none();
        let label = |found: Match| Label {
            span: found.span,
            types: found.leading_types().into_iter().map(Into::into).collect(),
            source: LabelSource::List,
        };
        let before = std::mem::replace(&mut self.labels, kb.find(&self.text).into_iter().map(label).collect());
        before != self.labels
    }
}
