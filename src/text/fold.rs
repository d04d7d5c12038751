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

/// A text's folded words with their edges marked, and the way back to the text.
///
/// Names are folded in the same way, so a name can only occur in a text from one word edge to another.
pub struct Folded<'a> {
    bytes: Vec<u8>,
    words: &'a [ByteSpan],
    /// For each word, the place of its opening edge in `bytes`. Words that touch share an edge.
    openings: Vec<usize>,
}

impl<'a> Folded<'a> {
    pub fn new(text: &str, words: &'a [ByteSpan], ignore_case: bool) -> Self {
        let mut bytes = Vec::with_capacity(text.len() + 2 * words.len());
        let mut openings = Vec::with_capacity(words.len());
        let mut previous = None;
        for &span in words {
            match previous.replace(span) {
                None => bytes.push(EDGE),
                Some(previous) => bytes.extend_from_slice(gap(text, previous, span)),
            }
            let start = bytes.len();
            openings.push(start - 1);
            let word = span.of(text);
            if !ignore_case {
                bytes.extend_from_slice(readable(word).as_bytes());
            } else if word.is_ascii() {
                bytes.extend(word.bytes().map(|byte| byte.to_ascii_lowercase()));
            } else {
                bytes.extend_from_slice(caseless(word).as_bytes());
            }
            bytes.push(EDGE);
        }
        Self { bytes, words, openings }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The part of the text behind a range of [`Self::bytes`] in which a folded name was found.
    pub fn source(&self, found: Range<usize>) -> ByteSpan {
        let first = self.openings.partition_point(|&opening| opening < found.start);
        let after_last = self.openings.partition_point(|&opening| opening < found.end - 1);
        ByteSpan { start: self.words[first].start, end: self.words[after_last - 1].end }
    }
}

/// What stands between one word's closing edge and the next word's first byte.
fn gap(text: &str, before: ByteSpan, after: ByteSpan) -> &'static [u8] {
    let between = &text[before.end..after.start];
    let unspaced = |word: ByteSpan| word.of(text).starts_with(|c| Class::of(c) == Class::Unspaced);
    if between.len() > 1 && ends_paragraph(between) {
        &[b'\n', EDGE]
    } else if between.contains(|c| Class::of(c) == Class::Space) && !unspaced(before) && !unspaced(after) {
        &[b' ', EDGE]
    } else {
        &[]
    }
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
    fn every_word_of_one_character_folds_to_something_that_is_not_a_gap() {
        let starts_word = |&c: &char| !matches!(Class::of(c), Class::Space | Class::Invisible);
        for word in ('\0'..='\u{1ffff}').filter(starts_word).map(String::from) {
            assert!(!readable(&word).trim().is_empty() && !caseless(&word).trim().is_empty(), "{word:?}");
        }
    }
}
