//! Names of several words in hashtags, which hold no spaces or punctuation.

use std::ops::Range;

use super::tokens::{Fingerprint, hash};
use crate::text::{self, Boundaries, ByteSpan};

/// The most parts between underscores that one name takes.
const MOST_PARTS: usize = 8;

/// The hashes of a name's letters and digits, written in one.
pub fn run_together(text: &str, words: &[ByteSpan]) -> (u64, Fingerprint) {
    let mut letters = String::with_capacity(text.len().min(64));
    for word in words.iter().map(|word| text::without_markup(word.of(text))) {
        if word.starts_with(|c: char| c.is_alphanumeric() && !matches!(c, 'ʻ' | 'ʼ')) {
            letters.push_str(&word);
        }
    }
    hash(&letters)
}

/// Each hashtag's words, and each run of its parts between underscores.
pub fn runs(Boundaries { text, words }: Boundaries) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    if !text.contains('#') && !text.contains('＃') {
        return runs;
    }
    let is_letters = |index: usize| text::without_markup(words[index].of(text)).starts_with(char::is_alphanumeric);
    for sign in (0..words.len()).filter(|&index| matches!(words[index].of(text), "#" | "＃")) {
        // As in "C#".
        if text::touches(text, words, sign) && matches!(words[sign - 1].of(text).as_bytes(), [b'A'..=b'Z']) {
            continue;
        }
        let mut parts: Vec<Range<usize>> = Vec::new();
        for index in (sign + 1..).take_while(|&index| text::touches(text, words, index)) {
            match parts.last_mut() {
                _ if words[index].of(text) == "_" => {}
                _ if !is_letters(index) => break,
                Some(part) if part.end == index => part.end += 1,
                _ => parts.push(index..index + 1),
            }
        }
        for (number, first) in parts.iter().enumerate() {
            runs.extend(parts[number..].iter().take(MOST_PARTS).map(|last| first.start..last.end));
        }
    }
    runs
}
