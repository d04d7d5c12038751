//! Folding: spellings that a reader takes for the same become the same bytes.

use std::borrow::Cow;
use std::ops::Range;

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;

use super::ByteSpan;
use super::words::Class;

/// Stands on both sides of every folded word. No UTF-8 text holds this byte.
const EDGE: u8 = 0xff;

/// What the encoder reads for a word: NFKC with plain quotes and hyphens, no invisible characters, and its own case.
pub fn readable(word: &str) -> Cow<'_, str> {
    if word.is_ascii() { Cow::Borrowed(word) } else { Cow::Owned(visible(word).nfkc().collect()) }
}

fn visible(word: &str) -> impl Iterator<Item = char> {
    word.chars().filter(|&c| Class::of(c) != Class::Invisible).map(|c| match c {
        '‘' | '’' | '‚' | '‛' | 'ʻ' | 'ʼ' | '´' | '′' => '\'',
        '“' | '”' | '„' | '‟' => '"',
        '\u{2010}'..='\u{2015}' | '\u{2212}' | '\u{fe58}' => '-',
        _ => c,
    })
}

fn caseless(word: &str) -> String {
    // Turkish pairs I with ı and İ with i. A text does not say its language, so all four become one.
    let mut previous = ' ';
    let letters = visible(word).nfkd().default_case_fold().map(|c| if c == 'ı' { 'i' } else { c });
    letters.filter(|&c| (std::mem::replace(&mut previous, c), c) != ('i', '\u{307}')).nfkc().collect()
}

/// A text's folded words with their edges marked. Names are folded in the same way.
///
/// A run of words is read in steps: the first word, and then each further one together with the gap before it.
pub struct Folded {
    bytes: Vec<u8>,
    /// Each word's place in `bytes`, with its closing edge. Words that touch share an edge.
    words: Vec<Range<usize>>,
}

impl Folded {
    pub fn new(text: &str, spans: &[ByteSpan], ignore_case: bool) -> Self {
        let mut bytes = Vec::with_capacity(text.len() + 2 * spans.len());
        let mut words = Vec::with_capacity(spans.len());
        let (mut previous, all_ascii) = (None, text.is_ascii());
        for &span in spans {
            match previous.replace(span).map(|previous| gap(text, previous, span)) {
                None => bytes.push(EDGE),
                Some(Some(gap)) => bytes.extend_from_slice(&[gap, EDGE]),
                Some(None) => {}
            }
            let (start, word) = (bytes.len(), span.of(text));
            if all_ascii || word.is_ascii() {
                bytes.extend_from_slice(word.as_bytes());
            } else {
                bytes.extend_from_slice(if ignore_case { caseless(word).into() } else { readable(word) }.as_bytes());
            }
            bytes.push(EDGE);
            words.push(start..bytes.len());
        }
        if ignore_case {
            bytes.make_ascii_lowercase();
        }
        Self { bytes, words }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The steps from the word with this index to the text's end.
    pub fn steps_from(&self, first: usize) -> impl Iterator<Item = &[u8]> {
        let mut start = self.words[first].start;
        self.words[first..].iter().map(move |word| &self.bytes[std::mem::replace(&mut start, word.end)..word.end])
    }

    /// All the steps in what [`Self::bytes`] gave.
    pub fn steps_of(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
        let mut rest = bytes.get(1..).unwrap_or_default();
        std::iter::from_fn(move || {
            let gap = if matches!(rest, [b' ' | b'\n', EDGE, ..]) { 2 } else { 0 };
            let edge = gap + rest[gap..].iter().position(|&byte| byte == EDGE)?;
            rest.split_off(..=edge)
        })
    }
}

/// What stands for the space between two words, if it counts.
fn gap(text: &str, before: ByteSpan, after: ByteSpan) -> Option<u8> {
    let bytes = text.as_bytes();
    match bytes[before.end..after.start] {
        [] => return None,
        [b' '] if bytes[before.start].is_ascii() && bytes[after.start].is_ascii() => return Some(b' '),
        _ => {}
    }
    let between = &text[before.end..after.start];
    let unspaced = |word: ByteSpan| word.of(text).starts_with(|c| Class::of(c) == Class::Unspaced);
    if ends_paragraph(between) {
        return Some(b'\n');
    }
    (between.contains(|c| Class::of(c) == Class::Space) && !unspaced(before) && !unspaced(after)).then_some(b' ')
}

fn ends_paragraph(space: &str) -> bool {
    space.contains('\u{2029}') || space.matches(['\n', '\u{85}', '\u{2028}']).count() > 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readable_words_keep_their_case() {
        let cases = [
            ("McCoy", "McCoy"),
            ("Ｆｕｊｉ", "Fuji"),
            ("Ne\u{301}el", "Néel"),
            ("Ko\u{ad}blenz", "Koblenz"),
            ("ﬁord", "fiord"),
            ("’", "'"),
            ("–", "-"),
            ("ｶﾞ", "ガ"),
        ];
        for (word, expected) in cases {
            assert_eq!(readable(word), expected);
        }
    }

    #[test]
    fn a_names_steps_are_those_of_the_same_words_in_a_text() {
        for text in ["one", "Tel  Aviv-Yafo\n\n¨ 广 州", "a ¨"] {
            let folded = Folded::new(text, &crate::text::words(text), true);
            assert!(Folded::steps_of(folded.bytes()).eq(folded.steps_from(0)), "{text:?}");
        }
    }

    #[test]
    fn every_word_of_one_character_folds_to_something_that_is_not_a_gap() {
        let starts_word = |&c: &char| !matches!(Class::of(c), Class::Space | Class::Invisible);
        for word in ('\0'..='\u{1ffff}').filter(starts_word).map(String::from) {
            assert!(!readable(&word).trim().is_empty() && !caseless(&word).trim().is_empty(), "{word:?}");
        }
    }
}
