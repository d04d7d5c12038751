//! How likely a name is to be in the list, by its type and length.

use serde::{Deserialize, Serialize};

/// Names of one word, of two, and of more.
const LENGTHS: usize = 3;
/// A kind of name with few labels is partly rare in the text and partly rare in the list. This is the list's part.
const EXPONENT: f32 = 0.3;
/// Counts are halved when one gets here, so that they follow the stream.
const MOST: f32 = 20_000.0;

/// The labels seen, by type and length.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ListCoverage {
    counts: Vec<[f32; LENGTHS]>,
    largest: f32,
}

fn length(words: usize) -> usize {
    words.clamp(1, LENGTHS) - 1
}

impl ListCoverage {
    /// `types` are indices, and share the label.
    pub fn observe(&mut self, words: usize, types: &[usize]) {
        let share = 1.0 / types.len() as f32;
        for &r#type in types {
            self.counts.resize(self.counts.len().max(r#type + 1), [0.0; LENGTHS]);
            let count = &mut self.counts[r#type][length(words)];
            *count += share;
            self.largest = self.largest.max(*count);
        }
        if self.largest > MOST {
            self.counts.iter_mut().flatten().chain([&mut self.largest]).for_each(|count| *count /= 2.0);
        }
    }

    /// As a share of the coverage of the commonest kind.
    pub fn relative(&self, r#type: usize, words: usize) -> f32 {
        let count = self.counts.get(r#type).map_or(0.0, |counts| counts[length(words)]);
        ((count + 1.0) / (self.largest + 1.0)).powf(EXPONENT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::assert_close;

    #[test]
    fn a_kind_of_name_with_few_labels_counts_as_thinly_listed() {
        let mut coverage = ListCoverage::default();
        (0..999).for_each(|_| coverage.observe(1, &[0]));
        (0..18).for_each(|_| coverage.observe(6, &[0, 1]));
        let found = [(0, 1), (1, 3), (1, 1), (5, 2)].map(|(r#type, words)| coverage.relative(r#type, words));
        assert_close(&found, &[1.0, 0.2512, 0.1259, 0.1259], 1e-3, "coverage");
    }
}
