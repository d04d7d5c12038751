//! Folding: spellings that a reader takes for the same become the same bytes.

use std::borrow::Cow;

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

/// What counts of the space before a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    None,
    Space,
    Paragraph,
}

/// A text's folded words with their edges and gaps marked. Words that touch share an edge.
pub fn fold(text: &str, words: &[ByteSpan], ignore_case: bool) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len() + 2 * words.len());
    let (mut previous, all_ascii) = (None, text.is_ascii());
    for &span in words {
        match previous.replace(span).map(|previous| gap(text, previous, span)) {
            None => bytes.push(EDGE),
            Some(Gap::None) => {}
            Some(Gap::Space) => bytes.extend_from_slice(&[b' ', EDGE]),
            Some(Gap::Paragraph) => bytes.extend_from_slice(&[b'\n', EDGE]),
        }
        let word = span.of(text);
        if all_ascii || word.is_ascii() {
            bytes.extend_from_slice(word.as_bytes());
        } else {
            bytes.extend_from_slice(if ignore_case { caseless(word).into() } else { readable(word) }.as_bytes());
        }
        bytes.push(EDGE);
    }
    if ignore_case {
        bytes.make_ascii_lowercase();
    }
    bytes
}

/// Reads what [`fold`] has written: one item for each of the words that it was given.
pub fn folded_words(folded: &[u8]) -> impl Iterator<Item = (Gap, &[u8])> {
    let mut rest = folded.get(1..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (gap, onward) = match rest {
            [b' ', EDGE, onward @ ..] => (Gap::Space, onward),
            [b'\n', EDGE, onward @ ..] => (Gap::Paragraph, onward),
            onward => (Gap::None, onward),
        };
        let edge = onward.iter().position(|&byte| byte == EDGE)?;
        rest = &onward[edge + 1..];
        Some((gap, &onward[..edge]))
    })
}

fn gap(text: &str, before: ByteSpan, after: ByteSpan) -> Gap {
    let bytes = text.as_bytes();
    match bytes[before.end..after.start] {
        [] => return Gap::None,
        [b' '] if bytes[before.start].is_ascii() && bytes[after.start].is_ascii() => return Gap::Space,
        _ => {}
    }
    let between = &text[before.end..after.start];
    let unspaced = |word: ByteSpan| word.of(text).starts_with(|c| Class::of(c) == Class::Unspaced);
    if ends_paragraph(between) {
        Gap::Paragraph
    } else if between.contains(|c| Class::of(c) == Class::Space) && !unspaced(before) && !unspaced(after) {
        Gap::Space
    } else {
        Gap::None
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
    fn folded_words_are_read_back_with_their_gaps() {
        let text = "Tel  Aviv-\n\n¨ 广 州";
        let folded = fold(text, &crate::text::words(text), true);
        let (gaps, words): (Vec<_>, Vec<_>) = folded_words(&folded).unzip();
        assert_eq!(words, ["tel", "aviv", "-", " \u{308}", "广", "州"].map(str::as_bytes));
        assert_eq!(gaps, [Gap::None, Gap::Space, Gap::None, Gap::Paragraph, Gap::None, Gap::None]);
    }

    #[test]
    fn every_word_of_one_character_folds_to_something_that_is_not_a_gap() {
        let starts_word = |&c: &char| !matches!(Class::of(c), Class::Space | Class::Invisible);
        for word in ('\0'..='\u{1ffff}').filter(starts_word).map(String::from) {
            assert!(!readable(&word).trim().is_empty() && !caseless(&word).trim().is_empty(), "{word:?}");
        }
    }
}
