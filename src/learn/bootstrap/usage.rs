//! How a sample of texts writes each word, and what that says of a word in its place.

use std::collections::{BTreeMap, HashMap};

use xxhash_rust::xxh3::xxh3_64;

use crate::text::{self, ByteSpan};

/// A word in capitals that is no longer than this is taken for an abbreviation, whatever else the texts have.
const SURELY_ABBREVIATED: usize = 3;
/// Or than this, if they never write it otherwise.
const LIKELY_ABBREVIATED: usize = 4;

#[derive(Default)]
pub struct Usage(HashMap<u64, WordUsage>);

#[derive(Default)]
struct WordUsage {
    count: usize,
    lower_case: usize,
    /// Other than at the start of a sentence.
    capitalised: usize,
    /// Other than in capitals.
    forms: BTreeMap<String, usize>,
}

#[derive(Clone, Copy)]
pub struct Word {
    pub span: ByteSpan,
    /// The same in any letter case.
    pub key: u64,
    /// In the sample.
    pub count: usize,
    pub kind: Kind,
    /// Not merely for starting a sentence, or for standing in a headline.
    pub is_capitalised: bool,
    pub is_ever_lower_case: bool,
    pub starts_a_line: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Letters,
    Digits,
    /// See [`text::is_joiner`].
    Joiner,
    Sign,
}

fn key_of(word: &str) -> u64 {
    xxh3_64(word.to_lowercase().as_bytes())
}

fn is_in_capitals(word: &str) -> bool {
    word.chars().nth(1).is_some() && word.contains(char::is_uppercase) && !word.contains(char::is_lowercase)
}

fn kind_of(text: &str, words: &[ByteSpan], index: usize) -> Kind {
    let word = text::without_markup(words[index].of(text));
    if word.contains(char::is_alphanumeric) {
        return if word.contains(char::is_alphabetic) { Kind::Letters } else { Kind::Digits };
    }
    if text::is_joiner(text, words, index) { Kind::Joiner } else { Kind::Sign }
}

fn starts_a_line(text: &str, words: &[ByteSpan], index: usize) -> bool {
    index == 0 || text[words[index - 1].end..words[index].start].contains('\n')
}

/// After any sign, since a quotation or a heading may start there.
fn may_start_a_sentence(text: &str, words: &[ByteSpan], index: usize) -> bool {
    starts_a_line(text, words, index) || kind_of(text, words, index - 1) == Kind::Sign
}

impl Usage {
    pub fn of(texts: &[&str]) -> Self {
        let mut usage = Self::default();
        for word in texts.iter().flat_map(|text| text::words(text).into_iter().map(|word| word.of(text))) {
            let of_the_word = usage.0.entry(key_of(word)).or_default();
            of_the_word.count += 1;
            of_the_word.lower_case += usize::from(word.starts_with(char::is_lowercase));
            if !is_in_capitals(word) {
                *of_the_word.forms.entry(word.into()).or_default() += 1;
            }
        }
        for text in texts {
            let recased = usage.recased(text);
            let words = text::words(&recased);
            for (index, word) in words.iter().map(|word| word.of(&recased)).enumerate() {
                if word.starts_with(char::is_uppercase) && !may_start_a_sentence(&recased, &words, index) {
                    usage.0.entry(key_of(word)).or_default().capitalised += 1;
                }
            }
        }
        usage
    }

    pub fn distinct_words(&self) -> usize {
        self.0.len()
    }

    /// With words in capitals as they are usually written, since an encoder puts all those together. No offset moves.
    pub fn recased(&self, text: &str) -> String {
        let mut recased = text.to_owned();
        for span in text::words(text).into_iter().filter(|span| is_in_capitals(span.of(text))) {
            if let Some(usual) = self.usual_form(span.of(text)).filter(|usual| usual.len() == span.end - span.start) {
                recased.replace_range(span.start..span.end, &usual);
            }
        }
        recased
    }

    fn usual_form(&self, word: &str) -> Option<String> {
        let letters = word.chars().count();
        if letters <= SURELY_ABBREVIATED || !word.chars().all(char::is_alphabetic) {
            return None;
        }
        let forms = self.0.get(&key_of(word)).into_iter().flat_map(|usage| &usage.forms);
        let commonest = forms.max_by_key(|(_, count)| **count).map(|(form, _)| form.clone());
        let (first, rest) = word.split_at(word.ceil_char_boundary(1));
        commonest.or_else(|| (letters > LIKELY_ABBREVIATED).then(|| format!("{first}{}", rest.to_lowercase())))
    }

    /// `words` are those of a text that has been [`Self::recased`].
    pub fn describe(&self, text: &str, words: &[ByteSpan]) -> Vec<Word> {
        let unknown = WordUsage::default();
        let describe = |(index, &span): (usize, &ByteSpan)| {
            let key = key_of(span.of(text));
            let usage = self.0.get(&key).unwrap_or(&unknown);
            let next_is_capitalised =
                words.get(index + 1).is_some_and(|next| next.of(text).starts_with(char::is_uppercase));
            let is_telling = !may_start_a_sentence(text, words, index)
                || usage.capitalised >= usage.lower_case
                || (usage.capitalised > 0 && next_is_capitalised);
            Word {
                span,
                key,
                count: usage.count.max(1),
                kind: kind_of(text, words, index),
                is_capitalised: is_telling && span.of(text).starts_with(char::is_uppercase),
                is_ever_lower_case: usage.lower_case > 0,
                starts_a_line: starts_a_line(text, words, index),
            }
        };
        words.iter().enumerate().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capital_counts_only_where_it_is_the_words_own() {
        let usage = Usage::of(&["We saw the soccer in Oslo, with McCoy. It is new to New York, a new game."]);
        let text =
            usage.recased("SOCCER - MCCOY, NATO AND İZMİR IN LISBON\nThe Soccer Club. Oslo won. New Haven. New rules.");
        assert_eq!(text, "soccer - McCoy, NATO AND İZMİR IN Lisbon\nThe Soccer Club. Oslo won. New Haven. New rules.");
        let words = usage.describe(&text, &text::words(&text));
        let capitalised =
            Vec::from_iter(words.iter().filter(|word| word.is_capitalised).map(|word| word.span.of(&text)));
        assert_eq!(capitalised.join(" "), "McCoy NATO AND İZMİR IN Lisbon Soccer Club Oslo New Haven");
    }
}
