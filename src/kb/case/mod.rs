//! In which letter case a name matches, where neither its row nor the settings say. `docs/matching.md` has the table.

mod everyday;
mod usage;
mod written;

use super::names::Tokens;
use crate::text::{self, ByteSpan};
use everyday::Frequency;
pub use everyday::is_everyday;
pub use usage::Casing;
pub use written::{Place, Writing};

/// A shorter word is mostly an abbreviation too, or a word in some language.
const LEAST_LETTERS: usize = 4;
/// From this length on, a word is rarely a ticker or another language's everyday word.
const LONG_WORD: usize = 6;
/// A longer name is nobody's everyday phrase.
const LONGEST_EVERYDAY_PHRASE: usize = 6;

/// Parts of a type's name which say that its names are proper nouns.
const PROPER_TYPES: &str = "per person persons people loc location locations gpe geo place places city cities country \
    countries state region org orgs organization organizations organisation organisations company companies corp firm \
    business brand brands team teams club player players artist author customer customers client \
    clients vendor vendors supplier suppliers competitor competitors employee employees fac facility norp";
const COMMON_TYPES: &str = "disease diseases disorder disorders condition conditions symptom symptoms diagnosis chemical \
    chemicals drug drugs medication medications substance procedure procedures anatomy skill skills food foods \
    ingredient ingredients material materials animal animals occupation occupations";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CaseRule {
    Exact,
    Any,
    Decided(Shape),
}

/// What a name's own spelling says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    /// `US`, `May`, `The Who`: in another case it is something else.
    Ambiguous,
    /// `NASA`, `KENYA`.
    Acronym,
    /// `Apple`.
    ShortEverydayWord,
    /// `Target`.
    LongEverydayWord,
    /// `Oslo`.
    ShortWord,
    /// `Hypertension`.
    LongWord,
    /// `Best Buy`.
    EverydayPhrase,
    /// `Buenos Aires`.
    Phrase,
    /// `aspirin`.
    LowerCase,
}

/// How a type's names are written in careful text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    ProperNouns,
    Unknown,
    CommonNouns,
}

impl Style {
    pub fn presumed_for(r#type: &str) -> Self {
        let is_among = |types: &str| {
            let is_known = |part: &str| types.split_whitespace().any(|known| known.eq_ignore_ascii_case(part));
            r#type.split(|c: char| !c.is_alphabetic()).any(is_known)
        };
        match (is_among(PROPER_TYPES), is_among(COMMON_TYPES)) {
            (true, _) => Self::ProperNouns,
            (false, true) => Self::CommonNouns,
            (false, false) => Self::Unknown,
        }
    }
}

impl Shape {
    pub fn of(name: &str, words: &[ByteSpan], tokens: &Tokens) -> Self {
        let (mut count, mut rarest, mut last) = (0, Frequency::FunctionWord, "");
        let (mut has_capitals, mut has_small_letters) = (false, false);
        for token in &tokens.0 {
            let written = &name[words[token.words.start].start..words[token.words.end - 1].end];
            let word = text::without_markup(written);
            if word.starts_with(char::is_alphanumeric) {
                has_capitals |= word.contains(char::is_uppercase);
                has_small_letters |= word.contains(char::is_lowercase);
                rarest = rarest.max(everyday::frequency(token.key));
                last = written;
                count += 1;
            }
        }
        match rarest {
            _ if !has_capitals => Self::LowerCase,
            _ if count > LONGEST_EVERYDAY_PHRASE => Self::Phrase,
            Frequency::FunctionWord => Self::Ambiguous,
            _ if count == 1 => Self::of_word(&text::without_markup(last), rarest, has_small_letters),
            Frequency::Everyday => Self::EverydayPhrase,
            Frequency::Rare => Self::Phrase,
        }
    }

    fn of_word(word: &str, frequency: Frequency, has_small_letters: bool) -> Self {
        let is_everyday = frequency == Frequency::Everyday;
        match word.chars().count() {
            ..LEAST_LETTERS => Self::Ambiguous,
            LONG_WORD.. if is_everyday => Self::LongEverydayWord,
            LONG_WORD.. => Self::LongWord,
            _ if is_everyday && !has_small_letters => Self::Ambiguous,
            _ if is_everyday => Self::ShortEverydayWord,
            _ if has_small_letters => Self::ShortWord,
            _ => Self::Acronym,
        }
    }

    /// Whether a name of this shape is meant at `place`, where it is written in another case.
    pub fn allows(self, style: Style, place: &Place) -> bool {
        match (self, style) {
            (Self::Ambiguous, _) => false,
            (Self::Phrase | Self::LowerCase, _) | (Self::LongEverydayWord, Style::CommonNouns) => true,
            (Self::Acronym, Style::ProperNouns) => place.has_capitals(),
            (Self::Acronym, _) => place.is_capitalised_in_a_sentence(),
            (Self::ShortEverydayWord | Self::LongEverydayWord, _) => {
                style == Style::ProperNouns && place.is_in_capitals()
            }
            (Self::EverydayPhrase, Style::ProperNouns) => place.says_nothing_by_its_case(),
            (Self::ShortWord, Style::ProperNouns | Style::Unknown) | (Self::LongWord, Style::ProperNouns) => {
                place.has_capitals() || place.says_nothing_by_its_case()
            }
            (Self::EverydayPhrase | Self::ShortWord | Self::LongWord, _) => true,
        }
    }
}
