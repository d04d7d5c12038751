//! Folding: spellings that a reader takes for the same become the same bytes.

use std::borrow::Cow;

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;

use super::words::Class;
use super::{ByteSpan, gap, without_markup};

/// What the encoder reads for a word: NFKC with plain quotes and hyphens, no markup, no invisible characters, and its
/// own case.
pub fn readable(word: &str) -> Cow<'_, str> {
    let word = without_markup(word);
    if word.is_ascii() { word } else { Cow::Owned(visible(&word).nfkc().collect()) }
}

fn visible(word: &str) -> impl Iterator<Item = char> {
    word.chars().filter(|&c| Class::of(c) != Class::Invisible).map(|c| match c {
        '‘' | '’' | '‚' | '‛' | 'ʻ' | 'ʼ' | '´' | '′' | '׳' => '\'',
        '“' | '”' | '„' | '‟' | '״' => '"',
        '\u{2010}'..='\u{2015}' | '\u{2212}' | '\u{fe58}' | '\u{5be}' => '-',
        _ => c,
    })
}

/// [`readable`], without what Arabic, Hebrew and Thai leave to the writer.
pub fn comparable(word: &str) -> Cow<'_, str> {
    let word = readable(word);
    if !word.contains(|c| matches!(c, '\u{590}'..='\u{6ff}' | '\u{e4d}' | '\u{ecd}')) {
        return word;
    }
    let mut letters = Vec::from_iter(word.chars().filter(|&c| !is_optional(c)).map(usual_letter));
    // A ring and a tone mark look the same in either order.
    for run in
        letters.chunk_by_mut(|a, b| [a, b].iter().all(|c| matches!(c, '\u{e48}'..='\u{e4d}' | '\u{ec8}'..='\u{ecd}')))
    {
        run.sort_unstable();
    }
    if letters.iter().all(|&c| c == ' ') { word } else { Cow::Owned(letters.into_iter().collect()) }
}

/// Vowel points, cantillation marks and the stretching stroke.
fn is_optional(c: char) -> bool {
    c == '\u{640}' || (matches!(c, '\u{590}'..='\u{6ff}') && Class::of(c) == Class::Mark)
}

/// Persian and Arabic keyboards differ in these, and the hamza on an alef is often left out.
fn usual_letter(c: char) -> char {
    match c {
        '\u{6cc}' => '\u{64a}',
        '\u{6a9}' => '\u{643}',
        '\u{623}' | '\u{625}' | '\u{671}' => '\u{627}',
        '\u{6f0}'..='\u{6f9}' => char::from_u32(u32::from(c) - 0x90).unwrap_or(c),
        _ => c,
    }
}

/// Of a [`comparable`] word.
pub fn caseless(word: &str) -> String {
    if word.is_ascii() {
        return word.to_ascii_lowercase();
    }
    // Turkish pairs I with ı and İ with i. A text does not say its language, so all four become one.
    let mut previous = ' ';
    let letters = word.nfkd().default_case_fold().map(|c| if c == 'ı' { 'i' } else { c });
    letters.filter(|&c| (std::mem::replace(&mut previous, c), c) != ('i', '\u{307}')).nfkc().collect()
}

/// Greek drops them in capitals. None if the word has none.
pub fn without_greek_accents(word: &str) -> Option<String> {
    if !word.contains(|c| matches!(c, 'ΐ' | 'ά'..='ώ' | '\u{1f00}'..='\u{1fff}')) {
        return None;
    }
    let bare = String::from_iter(word.nfd().filter(|&c| Class::of(c) != Class::Mark));
    (bare != word).then_some(bare)
}

/// The same bytes for names that a reader takes for the same.
pub fn fold(text: &str, words: &[ByteSpan], ignore_case: bool) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len() + words.len());
    for (index, word) in words.iter().enumerate() {
        if index > 0 {
            // No UTF-8 text holds these bytes.
            bytes.push(0xff - gap(text, words, index) as u8);
        }
        let word = comparable(word.of(text));
        bytes.extend_from_slice(if ignore_case { caseless(&word).into() } else { word }.as_bytes());
    }
    bytes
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
            ("Z<i>o</i>&euml;", "Zoë"),
            ("&#146;", "'"),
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
            assert!(!readable(&word).trim().is_empty() && !caseless(&comparable(&word)).trim().is_empty(), "{word:?}");
        }
    }
}
