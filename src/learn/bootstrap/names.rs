//! Joins words that are likely parts of names into whole names.

use std::ops::Range;

use super::usage::{Kind, Word};

/// Neighbours are two names if each is this sure of another type.
const SURE_OF_A_TYPE: f32 = 0.8;
/// From this chance on, a word such as "of" between two parts of a name joins them.
const LEAST_TO_CONNECT: f32 = 0.25;

/// One text's words, each with a probability for "no name" and then for each type.
pub struct Beliefs<'a> {
    pub text: &'a str,
    pub words: &'a [Word],
    pub probabilities: &'a [f32],
    /// For each word, the chance that it is in a name, if how it is written is left aside.
    pub in_any_spelling: &'a [f32],
}

/// The likeliest type among probabilities that start with that of "no name", and its share among the types.
pub fn likeliest_type(probabilities: &[f32]) -> (usize, f32) {
    let types = &probabilities[1..];
    let best = (0..types.len()).max_by(|&a, &b| types[a].total_cmp(&types[b])).unwrap_or(0);
    (best, types[best] / types.iter().sum::<f32>())
}

impl Beliefs<'_> {
    /// The words of each name, and its type.
    pub fn names(&self) -> Vec<(Range<usize>, usize)> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        for index in (0..self.words.len()).filter(|&index| self.is_word(index) && self.of(index)[0] < 0.5) {
            match runs.last_mut() {
                Some(run) if self.joins(run.end - 1, index) => run.end = index + 1,
                _ => runs.push(index..index + 1),
            }
        }
        let mut names: Vec<(Range<usize>, usize)> = Vec::new();
        for (number, run) in runs.iter().enumerate() {
            let mut sums = vec![0.0; self.of(0).len()];
            run.clone().for_each(|index| crate::kernels::rowwise::add(&mut sums, self.of(index)));
            let room = names.last().map_or(0, |(last, _)| last.end)
                ..runs.get(number + 1).map_or(self.words.len(), |next| next.start);
            names.push((self.completed(run.clone(), room), likeliest_type(&sums).0));
        }
        names
    }

    fn of(&self, index: usize) -> &[f32] {
        let classes = self.probabilities.len() / self.words.len();
        &self.probabilities[index * classes..][..classes]
    }

    fn is_word(&self, index: usize) -> bool {
        matches!(self.words[index].kind, Kind::Letters | Kind::Digits)
    }

    fn joins(&self, last: usize, next: usize) -> bool {
        let is_near = match next - last {
            1 => true,
            2 => self.words[last + 1].kind == Kind::Joiner || self.in_any_spelling[last + 1] > LEAST_TO_CONNECT,
            _ => false,
        };
        let ((ours, our_share), (theirs, their_share)) = (likeliest_type(self.of(last)), likeliest_type(self.of(next)));
        let differ = ours != theirs && our_share.min(their_share) > SURE_OF_A_TYPE;
        is_near && !differ && !self.words[last + 1..=next].iter().any(|word| word.starts_a_line)
    }

    /// With the numbers and single letters that are joined to it, as in "5-FU", and the last stop of "U.S.".
    fn completed(&self, mut run: Range<usize>, room: Range<usize>) -> Range<usize> {
        let word = |index: usize| self.words[index].span.of(self.text);
        let is_letter = |index| word(index).len() == 1 && self.is_word(index);
        let is_small = |index: usize| self.words[index].kind == Kind::Digits || is_letter(index);
        let is_within_a_word = |index: usize| {
            self.words[index].kind == Kind::Joiner && self.words[index].span.end == self.words[index + 1].span.start
        };
        while run.start >= room.start + 2 && is_within_a_word(run.start - 1) && is_small(run.start - 2) {
            run.start -= 2;
        }
        while run.end + 2 <= room.end && is_within_a_word(run.end) && is_small(run.end + 1) {
            run.end += 2;
        }
        let ends_in_initials = run.len() >= 3 && is_letter(run.end - 1) && word(run.end - 2) == ".";
        if ends_in_initials && run.end < room.end && self.words[run.end].kind == Kind::Joiner && word(run.end) == "." {
            run.end += 1;
        }
        run
    }
}

#[cfg(test)]
mod tests {
    use super::super::usage::Usage;
    use super::*;
    use crate::text::{ByteSpan, words};

    /// `marks` has a letter for each word: a type, `c` for a likely connector, or a dot.
    fn names(text: &str, marks: &str) -> Vec<String> {
        let words = Usage::default().describe(text, &words(text));
        let of = |mark| [!"AB".contains(mark), mark == 'A', mark == 'B'].map(|is| 0.01 + 0.97 * f32::from(is));
        let probabilities = Vec::from_iter(marks.chars().flat_map(of));
        let in_any_spelling = Vec::from_iter(marks.chars().map(|mark| f32::from(mark != '.')));
        let beliefs = Beliefs { text, words: &words, probabilities: &probabilities, in_any_spelling: &in_any_spelling };
        let span =
            |run: Range<usize>| ByteSpan { start: words[run.start].span.start, end: words[run.end - 1].span.end };
        beliefs.names().into_iter().map(|(run, index)| format!("{}/{index}", span(run).of(text))).collect()
    }

    #[test]
    fn words_join_into_names_within_a_line_and_a_type() {
        assert_eq!(names("Bank of Ghana and Oslo", "BcB.A"), ["Bank of Ghana/1", "Oslo/0"]);
        assert_eq!(names("Danish Ada Lund\nBo", "ABBB"), ["Danish/0", "Ada Lund/1", "Bo/1"]);
        assert_eq!(names("the U.S. gave 5-FU", ".A......B"), ["U.S./0", "5-FU/1"]);
        assert_eq!(names("J. Saint-Amand's", "A.A.A.."), ["J. Saint-Amand/0"]);
        assert_eq!(names("Oslo-based", "A.."), ["Oslo/0"]);
    }
}
