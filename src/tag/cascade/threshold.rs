//! How unsure the student must be of a text for the teacher to get it.

/// Recent texts are counted by their doubt for each word, in bins an eighth of a doubling apart, downward from 1.
const BINS: usize = 160;
const BINS_PER_DOUBLING: f32 = 8.0;
/// The counts fade over about this many words.
const RECENT_WORDS: f32 = 50_000.0;
/// They start as if this many sure words had come, or the first text would be more than any share.
const FIRST_WORDS: f32 = 1000.0;

#[derive(Clone, Copy)]
pub struct TextDoubt {
    /// As in [`crate::model::Scored`]. None if the text needs no reading.
    pub doubt: Option<f32>,
    pub words: usize,
}

pub struct Threshold {
    least_doubt: f32,
    share: f32,
    /// The last bin is for sure texts.
    recent_words: [f32; BINS + 1],
    passed_words: f32,
}

fn bin(doubt_per_word: f32) -> usize {
    ((-doubt_per_word.log2() * BINS_PER_DOUBLING) as usize).min(BINS - 1)
}

impl Threshold {
    pub fn new(least_doubt: f32, share: f32) -> Self {
        let recent_words = std::array::from_fn(|bin| if bin == BINS { FIRST_WORDS } else { 0.0 });
        Self { least_doubt, share, recent_words, passed_words: 0.0 }
    }

    /// The indices of the texts for the teacher, most doubtful first.
    pub fn select(&mut self, texts: &[TextDoubt]) -> Vec<usize> {
        let kept = (-(texts.iter().map(|text| text.words).sum::<usize>() as f32) / RECENT_WORDS).exp();
        self.recent_words.iter_mut().chain([&mut self.passed_words]).for_each(|words| *words *= kept);
        let mut doubtful = Vec::new();
        for (index, text) in texts.iter().enumerate() {
            // What the teacher can mend, for the time that it takes.
            let worth = text.doubt.filter(|&doubt| doubt >= self.least_doubt).map(|d| d / text.words.max(1) as f32);
            self.recent_words[worth.map_or(BINS, bin)] += text.words as f32;
            doubtful.extend(worth.map(|worth| (index, worth)));
        }
        doubtful.sort_by(|a, b| b.1.total_cmp(&a.1));

        let room = self.share * self.recent_words.iter().sum::<f32>();
        // The bins before it pass whole, and it passes as much as they leave.
        let edge = self.first_bin_beyond(room);
        doubtful.retain(|&(index, worth)| {
            let words = texts[index].words as f32;
            let passes = bin(worth) < edge || (bin(worth) == edge && self.passed_words + words <= room);
            self.passed_words += if passes { words } else { 0.0 };
            passes
        });
        doubtful.into_iter().map(|(index, _)| index).collect()
    }

    fn first_bin_beyond(&self, room: f32) -> usize {
        let mut filled = 0.0;
        for (bin, words) in self.recent_words.iter().enumerate() {
            filled += words;
            if filled > room {
                return bin;
            }
        }
        BINS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Texts of a hundred words, whose doubts rise from 0.05 to 5.
    fn rising() -> Vec<TextDoubt> {
        (1..=100).map(|step| TextDoubt { doubt: Some(0.05 * step as f32), words: 100 }).collect()
    }

    #[test]
    fn a_sure_text_stays_and_so_does_all_beyond_the_share() {
        assert_eq!(Threshold::new(4.89, 1.0).select(&rising()), [99, 98, 97]);
        assert!(Threshold::new(0.0, 0.3).select(&rising()).into_iter().eq((68..100).rev()));
        assert!(Threshold::new(0.0, 0.0).select(&rising()).is_empty());
    }

    #[test]
    fn texts_that_come_one_by_one_are_ranked_among_the_recent_ones() {
        let (mut threshold, texts) = (Threshold::new(0.0, 0.3), rising());
        let mut round =
            || (0..100).map(|n| n * 37 % 100).filter(|&n| threshold.select(&texts[n..=n]) == [0]).collect::<Vec<_>>();
        (0..5).for_each(|_| _ = round());
        let passed = round();
        assert!(passed.len().abs_diff(30) <= 4 && passed.iter().all(|&n| n > 62), "{passed:?}");
    }

    #[test]
    fn a_lone_text_passes_and_equal_ones_get_the_share() {
        let (mut threshold, text) = (Threshold::new(0.0, 0.3), &rising()[..1]);
        assert_eq!(threshold.select(text), [0]);
        let passed: usize = (0..1000).map(|_| threshold.select(text).len()).sum();
        assert!(passed.abs_diff(300) <= 10, "{passed}");
    }
}
