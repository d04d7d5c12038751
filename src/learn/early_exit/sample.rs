//! The latest texts, for early exits to be fitted and checked on.

use std::collections::{HashSet, VecDeque};

use xxhash_rust::xxh3::xxh3_64;

use crate::learn::TrainingItem;
use crate::text::ByteSpan;

const MOST_BYTES: usize = 64 << 10;
/// Texts with a pick keep so much of that to themselves, since other texts come far faster.
const PICKED_BYTES: usize = MOST_BYTES / 2;
/// Of an article only the start is taken, so that the sample has many.
const TEXT_BYTES: usize = MOST_BYTES / 16;
const TEXTS_PER_HELD_OUT: u64 = 3;

pub struct SampleText {
    pub text: String,
    pub labels: Vec<ByteSpan>,
    /// The spans that people have said are names.
    pub picks: Vec<ByteSpan>,
}

impl SampleText {
    pub fn is_held_out(&self) -> bool {
        xxh3_64(self.text.as_bytes()).is_multiple_of(TEXTS_PER_HELD_OUT)
    }
}

/// Each text once: those with a pick, and then the others, each the newest first.
#[derive(Default)]
pub struct Sample(VecDeque<SampleText>);

impl Sample {
    pub fn refresh(&mut self, items: &[TrainingItem]) {
        // Texts with no name would teach little.
        for item in items.iter().filter(|item| item.entities().next().is_some()) {
            let picks = item.answers.iter().filter(|answer| answer.picked().is_some()).map(|answer| answer.span);
            self.0.push_front(SampleText {
                text: item.text()[..item.text().floor_char_boundary(TEXT_BYTES)].into(),
                labels: item.example.labels.iter().map(|label| label.span).collect(),
                picks: picks.collect(),
            });
        }
        self.0.make_contiguous().sort_by_key(|one| one.picks.is_empty());
        let (mut seen, mut bytes) = (HashSet::new(), 0);
        self.0.retain(|one| {
            let fits = bytes + one.text.len() <= if one.picks.is_empty() { MOST_BYTES } else { PICKED_BYTES };
            let is_kept = fits && seen.insert(xxh3_64(one.text.as_bytes()));
            bytes += if is_kept { one.text.len() } else { 0 };
            is_kept
        });
    }

    pub fn texts(&self) -> impl Iterator<Item = &SampleText> {
        self.0.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feedback::{Answer, Choice, Example, Label};

    const FIRST_LETTER: ByteSpan = ByteSpan { start: 0, end: 1 };

    fn labelled(number: usize) -> TrainingItem {
        let labels = vec![Label::new(FIRST_LETTER, "PER")];
        Example { text: format!("{number:01024}"), labels, ..Example::default() }.into()
    }

    #[test]
    fn a_picked_text_outlasts_a_flood_and_a_repeat_counts_once() {
        let pick = Answer::of(FIRST_LETTER, "ann", Choice::Pick("PER".into()), &["PER"]);
        let mut sample = Sample::default();
        sample.refresh(&[TrainingItem { answers: vec![pick], ..labelled(0) }]);
        sample.refresh(&Vec::from_iter((0..500).chain(490..500).map(labelled)));
        let kept = Vec::from_iter(sample.texts().map(|one| one.text.parse::<usize>().unwrap()));
        assert_eq!(kept, Vec::from_iter([0].into_iter().chain((437..500).rev())));
    }
}
