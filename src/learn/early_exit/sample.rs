//! The latest texts, for early exits to be fitted and checked on.

use std::collections::{HashSet, VecDeque};

use xxhash_rust::xxh3::xxh3_64;

use crate::learn::TrainingItem;
use crate::text::ByteSpan;

/// About 12,000 words. Their states take 50 MB for each layer of the default encoder.
const MOST_BYTES: usize = 64 << 10;
/// One in so many texts is kept from the fit.
const TEXTS_PER_CHECKED: u64 = 3;

pub struct SampleText {
    pub text: String,
    /// The spans that people have said are names.
    pub picks: Vec<ByteSpan>,
}

impl SampleText {
    pub fn is_held_out(&self) -> bool {
        xxh3_64(self.text.as_bytes()).is_multiple_of(TEXTS_PER_CHECKED)
    }
}

/// Each text once, the newest first.
#[derive(Default)]
pub struct Sample(VecDeque<SampleText>);

impl Sample {
    pub fn refresh(&mut self, items: &[TrainingItem]) {
        // A round has its answers first, and they are to stay longest. Texts with no name would teach little.
        for item in items.iter().rev().filter(|item| item.entities().next().is_some()) {
            let picks = item.answers.iter().filter(|answer| answer.picked().is_some()).map(|answer| answer.span);
            // Of an article only the start, so that the sample has many.
            let text = &item.text()[..item.text().floor_char_boundary(MOST_BYTES / 16)];
            self.0.push_front(SampleText { text: text.into(), picks: picks.collect() });
        }
        let (mut seen, mut bytes) = (HashSet::new(), 0);
        self.0.retain(|one| {
            seen.insert(xxh3_64(one.text.as_bytes())) && {
                bytes += one.text.len();
                bytes <= MOST_BYTES
            }
        });
    }

    pub fn texts(&self) -> impl Iterator<Item = &SampleText> {
        self.0.iter()
    }
}
