//! Where a name may start and end. Not every edge of a word will do: `Don't`, `1.4M` and `R&D` hold no name.

use std::borrow::Cow;
use std::ops::Range;

use icu_properties::props::{IndicSyllabicCategory, LogicalOrderException, Script};
use icu_properties::{CodePointMapData, CodePointSetData};

use super::gaps::{is_one_letter, touches};
use super::words::Class;
use super::{ByteSpan, links, readable, without_markup};

const CLITICS: [&str; 7] = ["s", "t", "ll", "re", "ve", "d", "m"];
const TOP_LEVEL_DOMAINS: [&str; 6] = ["com", "org", "net", "gov", "edu", "io"];

/// Whether `word` is an English ending that follows an apostrophe.
pub fn is_clitic(word: &str) -> bool {
    CLITICS.iter().any(|clitic| word.eq_ignore_ascii_case(clitic))
}

/// Whether the word at `index` is a sign within a longer one, as in "Saxony-Anhalt", or the stop after an initial.
pub fn is_joiner(text: &str, words: &[ByteSpan], index: usize) -> bool {
    let word = |index: usize| words.get(index).map(|word| without_markup(word.of(text))).unwrap_or_default();
    let is_word = |index| word(index).contains(char::is_alphanumeric);
    if !touches(text, words, index) || !is_word(index - 1) {
        return false;
    }
    let is_within = touches(text, words, index + 1) && is_word(index + 1);
    match &*word(index) {
        "." => is_within || (word(index - 1).len() == 1 && word(index - 1).starts_with(char::is_uppercase)),
        "-" | "&" => is_within,
        "'" | "’" => is_within && !is_clitic(&word(index + 1)),
        _ => false,
    }
}

#[derive(Clone, Copy)]
pub struct Boundaries<'a> {
    pub text: &'a str,
    pub words: &'a [ByteSpan],
}

impl<'a> Boundaries<'a> {
    /// Whether these words may be a name.
    pub fn allow(self, run: Range<usize>) -> bool {
        self.can_start(run.start) && self.can_end(run.end - 1) && !(run.len() == 1 && self.is_joined_letter(run.start))
    }

    /// The same for a model's span, which has no link on its edge either. A Chinese encoder may cut a word.
    pub fn allow_span(self, span: ByteSpan) -> bool {
        let first = self.words.partition_point(|word| word.end <= span.start);
        let end = self.words.partition_point(|word| word.start < span.end);
        let is_link = |index: usize| links::is_link(self.words[index].of(self.text));
        first < end && self.allow(first..end) && !is_link(first) && !is_link(end - 1)
    }

    pub fn can_start(self, index: usize) -> bool {
        if !self.touches(index) {
            return true;
        }
        let is_hangul = |index| self.word(index).starts_with(|c| Class::of(c) == Class::Hangul);
        let is_particle = is_hangul(index) && is_hangul(index - 1);
        let is_ending = self.infix(index - 1).is_some_and(|[_, sign, after]| sign == "'" && is_clitic(&after));
        !is_particle && !is_ending && !self.is_bound(index)
    }

    pub fn can_end(self, index: usize) -> bool {
        !self.touches(index + 1) || !self.is_bound(index + 1)
    }

    fn word(self, index: usize) -> Cow<'a, str> {
        readable(self.words[index].of(self.text))
    }

    fn touches(self, index: usize) -> bool {
        touches(self.text, self.words, index)
    }

    /// Whether the word at `index` and the one that it touches are parts of one.
    fn is_bound(self, index: usize) -> bool {
        let is_binding = |sign| self.infix(sign).is_some_and(|[before, sign, after]| binds(&before, &sign, &after));
        is_binding(index - 1)
            || is_binding(index)
            || share_a_syllable_or_loanword(&self.word(index - 1), &self.word(index))
    }

    /// A sign with letters or digits right on both sides, and those.
    fn infix(self, index: usize) -> Option<[Cow<'a, str>; 3]> {
        if !self.touches(index) || !self.touches(index + 1) {
            return None;
        }
        let [before, sign, after] = [index - 1, index, index + 1].map(|index| self.word(index));
        let is_spaced_script = |word: &str| word.starts_with(|c| Class::of(c) == Class::Letter);
        (sign.len() == 1 && is_spaced_script(&before) && is_spaced_script(&after)).then_some([before, sign, after])
    }

    /// A lone letter is a name only where nothing but a possessive is joined to it.
    fn is_joined_letter(self, index: usize) -> bool {
        let joins = |sign: &str| matches!(sign, "'" | "&" | "." | "-");
        let is_joined_before = || self.infix(index.saturating_sub(1)).is_some_and(|[_, sign, _]| joins(&sign));
        let is_possessive = |sign: &str, after: &str| sign == "'" && after.eq_ignore_ascii_case("s");
        let is_joined_after =
            || self.infix(index + 1).is_some_and(|[_, sign, after]| joins(&sign) && !is_possessive(&sign, &after));
        is_one_letter(&self.word(index)) && (is_joined_before() || is_joined_after())
    }
}

fn binds(before: &str, sign: &str, after: &str) -> bool {
    let is_digit = |c: char| c.is_numeric();
    let is_hebrew = |word: &str| word.starts_with(|c| script(c) == Script::Hebrew);
    match sign {
        "'" if is_hebrew(before) => is_hebrew(after),
        "'" if before == "O" => after.starts_with(char::is_uppercase),
        "'" | "`" => before.ends_with(['n', 'N']) && after.eq_ignore_ascii_case("t"),
        // An abbreviation has it before its last letter. Elsewhere it opens a quotation after a prefix.
        "\"" => is_hebrew(before) && is_hebrew(after) && after.chars().count() == 1,
        "&" => is_one_letter(before) || is_one_letter(after),
        "," => before.len() <= 3 && before.chars().all(is_digit) && after.starts_with(is_digit),
        "." if before.ends_with(is_digit) && after.starts_with(is_digit) => true,
        "." if TOP_LEVEL_DOMAINS.contains(&after) => !before.contains(char::is_uppercase),
        "." => is_one_letter(before) && is_one_letter(after),
        _ => false,
    }
}

fn script(c: char) -> Script {
    CodePointMapData::<Script>::new().get(c)
}

/// Of two characters of an unspaced script, each with its marks. A dictionary would cut the names that it lacks.
fn share_a_syllable_or_loanword(before: &str, after: &str) -> bool {
    let (Some(first), Some(last), Some(next)) = (before.chars().next(), before.chars().last(), after.chars().next())
    else {
        return false;
    };
    if Class::of(first) != Class::Unspaced || Class::of(next) != Class::Unspaced {
        return false;
    }
    let is_katakana = |c| c == 'ー' || script(c) == Script::Katakana;
    let leads = |c| CodePointSetData::new::<LogicalOrderException>().contains(c);
    let category = |c| CodePointMapData::<IndicSyllabicCategory>::new().get(c);
    let is_silenced = |c| matches!(category(c), IndicSyllabicCategory::ConsonantKiller) || c == '\u{103a}';
    // These short vowels of Thai and Lao need a final consonant.
    let is_open = before.contains(['\u{e31}', '\u{e37}', '\u{eb1}', '\u{ebb}']);
    (is_katakana(first) && is_katakana(next))
        || leads(first)
        || is_open
        || category(last) == IndicSyllabicCategory::InvisibleStacker
        || (category(next) == IndicSyllabicCategory::VowelDependent && !leads(next))
        || after.contains(is_silenced)
}
