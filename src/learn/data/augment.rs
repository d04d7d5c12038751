//! Changes to a text that leave its labels true, so that the model learns more than the names that it has met.

use std::collections::BTreeMap;

use rand::prelude::*;

use super::TrainingItem;
use crate::feedback::LabelSource;
use crate::kb::KnowledgeBase;
use crate::model::Augmentation;
use crate::text::ByteSpan;

const SWAPPED_LABELS: f64 = 0.25;
/// The share of texts that is shown in capitals, as headlines are. In as many, half of the names are.
const CAPITAL_TEXTS: f64 = 0.04;
const MASKED_WORDS: f64 = 0.1;

/// Names from the list, by type. Most of a list never occurs in the text, and is learned only this way.
#[derive(Clone, Default)]
pub struct NameSwaps(BTreeMap<String, Vec<String>>);

impl NameSwaps {
    pub fn of(kb: &KnowledgeBase) -> Self {
        let mut names = Self::default();
        for (surface, r#type) in kb.sample() {
            names.0.entry(r#type.into()).or_default().push(kb.casing().as_written(surface, r#type));
        }
        names
    }

    /// These, and further names of their types.
    pub fn and<'a>(&self, further: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut names = self.clone();
        for (name, r#type) in further {
            if let Some(of_the_type) = names.0.get_mut(r#type) {
                of_the_type.push(name.into());
            }
        }
        names
    }

    /// `item` with some of its names replaced by others of their type. Answers hold only for the text as it was.
    pub fn swap(&self, item: &TrainingItem, rng: &mut impl Rng) -> TrainingItem {
        let mut swapped = item.clone();
        if self.0.is_empty() || !item.answers.is_empty() {
            return swapped;
        }
        let original = &item.example.text;
        let (mut text, mut copied) = (String::new(), 0);
        // Each replaced name's span, and that of its replacement.
        let mut moves = Vec::new();
        for label in &mut swapped.example.labels {
            let others = match &label.types[..] {
                [only] if label.source == LabelSource::List && rng.random_bool(SWAPPED_LABELS) => self.0.get(only),
                _ => None,
            };
            let name = others.and_then(|others| others.choose(rng)).map_or(label.span.of(original), String::as_str);
            text.extend([&original[copied..label.span.start], name]);
            copied = label.span.end;
            let moved = ByteSpan { start: text.len() - name.len(), end: text.len() };
            moves.extend(others.map(|_| (label.span, moved)));
            label.span = moved;
        }
        swapped.example.text = text + &original[copied..];
        if let Some(scores) = &mut swapped.teacher_scores {
            scores.retain_mut(|one| {
                let Some(span) = moved(one.span, &moves) else { return false };
                one.span = span;
                true
            });
        }
        swapped
    }
}

/// Where `span` lies after the `moves`, unless it starts or ends within a name that was replaced.
fn moved(span: ByteSpan, moves: &[(ByteSpan, ByteSpan)]) -> Option<ByteSpan> {
    let edge = |at: usize| {
        let passed = moves.partition_point(|(old, _)| old.end <= at);
        let is_within = moves.get(passed).is_some_and(|(old, _)| old.start < at);
        (!is_within).then(|| moves[..passed].last().map_or(at, |(old, new)| at - old.end + new.end))
    };
    Some(ByteSpan { start: edge(span.start)?, end: edge(span.end)? })
}

/// How to show each word of `item`. Masking needs pseudo-labels, made from the words, to say what they were.
pub fn disguises(
    item: &TrainingItem,
    capitals: bool,
    masks: bool,
    rng: &mut impl Rng,
) -> impl FnMut(ByteSpan) -> Augmentation {
    let draw = if capitals { rng.random::<f64>() / CAPITAL_TEXTS } else { f64::INFINITY };
    let labels = item.example.labels.iter().map(|label| label.span);
    let loud: Vec<_> = labels.filter(|_| draw < 2.0 && rng.random()).collect();
    move |word| {
        if masks && rng.random_bool(MASKED_WORDS) {
            Augmentation::Masked
        } else if draw < 1.0 || loud.iter().any(|name| name.overlaps(word)) {
            Augmentation::Capitals
        } else {
            Augmentation::None
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::feedback::Example;

    #[test]
    fn a_swapped_text_has_the_labels_that_the_list_would_give_it() {
        let kb = KnowledgeBase::of(&[("Zoë", "PER"), ("Bo Lund", "PER"), ("Oslo", "LOC"), ("São Tomé", "LOC")]);
        let item_of = |text: &str| TrainingItem::from(Example::from_list(String::new(), 0, text.into(), &kb));
        let (names, mut rng) = (NameSwaps::of(&kb), StdRng::seed_from_u64(0));
        let mut swap = |_| {
            let swapped = names.swap(&item_of("Zoë left Oslo."), &mut rng);
            assert!(swapped.entities().eq(item_of(&swapped.example.text).entities()), "{swapped:?}");
            swapped.example.text
        };
        let texts: BTreeSet<_> = (0..500).map(&mut swap).collect();
        let expected = ["Bo Lund left Oslo.", "Bo Lund left São Tomé.", "Zoë left Oslo.", "Zoë left São Tomé."];
        assert_eq!(texts, expected.map(String::from).into());
    }

    #[test]
    fn a_teachers_scores_follow_the_swap_or_go() {
        let span = |(start, end)| ByteSpan { start, end };
        // "to Bo Lund now" becomes "to Al now".
        let moves = [(span((3, 10)), span((3, 5)))];
        let found = [(0, 2), (0, 5), (0, 10), (3, 10), (6, 10), (11, 14)].map(|one| moved(span(one), &moves));
        assert_eq!(
            found,
            [Some((0, 2)), None, Some((0, 5)), Some((3, 5)), None, Some((6, 9))].map(|one| one.map(span))
        );
    }
}
