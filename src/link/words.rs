//! A name as the linker compares it: words without case, accents, punctuation or the commonest particles.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::text::{caseless, comparable, is_unspaced};

const PARTICLES: [&str; 5] = ["of", "the", "in", "and", "by"];
const NEGATIONS: [&str; 6] = ["no", "non", "not", "without", "anti", "un"];
const ROMAN_UNITS: [&str; 10] = ["", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"];
const LONG_LEGAL_FORMS: [(&str, &str); 5] =
    [("incorporated", "inc"), ("corporation", "corp"), ("company", "co"), ("limited", "ltd"), ("companies", "cos")];
/// Writers take these for one another.
const ENGLISH_LEGAL_FORMS: [&str; 11] =
    ["inc", "corp", "co", "cos", "ltd", "llc", "llp", "lp", "plc", "group", "holdings"];
const OTHER_LEGAL_FORMS: [&str; 23] = [
    "ab", "ag", "as", "asa", "bhd", "bv", "gmbh", "kg", "kgaa", "kk", "ltda", "nv", "oy", "oyj", "pte", "pty", "sa",
    "sarl", "sas", "se", "spa", "srl", "ооо",
];
/// They are written with no space before them.
const UNSPACED_LEGAL_FORMS: [&str; 5] = ["股份有限公司", "有限责任公司", "有限公司", "株式会社", "公司"];
const LONGEST_ACRONYM: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Word {
    pub text: String,
    pub is_capitalised: bool,
}

/// Which kind of company a name says that it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LegalForm {
    #[default]
    None,
    English(u8),
    Other(u8),
}

#[derive(Debug, Default, PartialEq)]
pub struct Words {
    /// Without the legal form.
    pub words: Vec<Word>,
    pub legal_form: LegalForm,
    pub is_acronym: bool,
}

impl Words {
    pub fn of(name: &str) -> Self {
        let mut words = if name.is_ascii() && !name.contains(['<', '&']) { split(name) } else { split(&plain(name)) };
        if words.iter().any(|word| !PARTICLES.contains(&&*word.text)) {
            words.retain(|word| !PARTICLES.contains(&&*word.text));
        }
        let legal_form = take_legal_form(&mut words);
        for index in 0..words.len() {
            // A lone I, V or X may be a letter.
            let is_a_type = index > 0 && words[index - 1].text == "type";
            let word = &mut words[index].text;
            if let Some(number) = roman_number(word).filter(|_| is_a_type || word.len() > 1) {
                *word = number.to_string();
            }
        }
        let capitals = name.chars().filter(|c| c.is_uppercase()).count();
        let is_acronym = matches!(&words[..], [word] if word.text.len() <= LONGEST_ACRONYM.min(capitals + 1));
        Self { words, legal_form, is_acronym: is_acronym && capitals > 1 && legal_form == LegalForm::None }
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> + Clone {
        self.words.iter().map(|word| word.text.as_str())
    }

    /// The same for names with the same words in the same order, and the same legal form.
    pub fn hash(&self) -> u64 {
        let form = match self.legal_form {
            LegalForm::None => None,
            LegalForm::English(place) => Some(ENGLISH_LEGAL_FORMS[usize::from(place)]),
            LegalForm::Other(place) => OTHER_LEGAL_FORMS.get(usize::from(place)).copied(),
        };
        self.texts().chain(form).fold(0, |hash, word| xxhash_rust::xxh3::xxh3_64_with_seed(word.as_bytes(), hash))
    }
}

/// Whether names that differ in `word` are never one: a number, a letter, a sign or a negation.
pub fn is_marker(word: &str) -> bool {
    word.chars().nth(1).is_none() || word.starts_with(char::is_numeric) || NEGATIONS.contains(&word)
}

/// Up to 39.
fn roman_number(word: &str) -> Option<usize> {
    let units = word.trim_start_matches('x');
    let tens = Some(word.len() - units.len()).filter(|&tens| tens <= 3 && word.len() <= 7)?;
    Some(10 * tens + ROMAN_UNITS.iter().position(|unit| *unit == units)?)
}

/// Without markup, and without the accents that writers often leave out.
pub fn plain(name: &str) -> String {
    comparable(name).nfd().filter(|c| !('\u{300}'..='\u{36f}').contains(c)).nfc().collect()
}

fn split(name: &str) -> Vec<Word> {
    #[derive(PartialEq)]
    enum Kind {
        Digit,
        Letter,
        Unspaced,
        Sign,
        Gap,
    }
    let kind = |c: char| match c {
        _ if c.is_numeric() => Kind::Digit,
        _ if !c.is_ascii() && is_unspaced(c) => Kind::Unspaced,
        _ if c.is_alphabetic() || (!c.is_ascii() && is_combining_mark(c)) => Kind::Letter,
        '+' | '#' => Kind::Sign,
        _ => Kind::Gap,
    };
    let (mut words, mut start) = (Vec::<Word>::new(), 0);
    let mut follows_an_initial = false;
    while let Some(first) = name[start..].chars().next() {
        let own = kind(first);
        let end = name[start..].find(|c| kind(c) != own).map_or(name.len(), |length| start + length);
        let (before, word) = (&name[..start], &name[start..end]);
        start = end;
        let is_initial = own == Kind::Letter && word.len() == first.len_utf8();
        if own == Kind::Gap {
            follows_an_initial &= word == ".";
            continue;
        }
        match words.last_mut() {
            Some(_) if before.ends_with('\'') && word.eq_ignore_ascii_case("s") => {}
            None if word == "#" => {}
            Some(last) if is_initial && follows_an_initial => last.text.push_str(&caseless(word)),
            _ => words.push(Word { text: caseless(word), is_capitalised: !first.is_lowercase() }),
        }
        follows_an_initial = is_initial;
    }
    words
}

fn take_legal_form(words: &mut Vec<Word>) -> LegalForm {
    let mut taken = LegalForm::None;
    while let [_, .., last] = &words[..] {
        let short =
            LONG_LEGAL_FORMS.iter().find(|(long, _)| *long == last.text).map_or(&*last.text, |(_, short)| short);
        let place = |forms: &[&str]| forms.iter().position(|form| *form == short).map(|place| place as u8);
        let form =
            place(&ENGLISH_LEGAL_FORMS).map(LegalForm::English).or(place(&OTHER_LEGAL_FORMS).map(LegalForm::Other));
        let Some(form) = form else { break };
        taken = if taken == LegalForm::None { form } else { taken };
        words.pop();
    }
    if let Some(last) = words.last_mut().filter(|last| !last.text.is_ascii())
        && let Some(stem) = UNSPACED_LEGAL_FORMS.iter().find_map(|form| last.text.strip_suffix(form))
        && !stem.is_empty()
    {
        last.text.truncate(stem.len());
        taken = LegalForm::Other(u8::MAX);
    }
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_name_have_the_same_words() {
        let cases = [
            ("Crohn’s Disease", "crohn disease"),
            ("The Bank of São Paulo, S.A.", "bank sao paulo"),
            ("Merck &amp; Co., Inc.", "merck"),
            ("Diabetes, Type II", "diabetes type 2"),
            ("type I diabetes", "type 1 diabetes"),
            ("U.S. Steel", "us steel"),
            ("Louis XVIII", "louis 18"),
            ("MODY7", "mody 7"),
            ("C++", "c ++"),
            ("华为技术有限公司", "华为技术"),
            ("The The", "the the"),
            ("Limited", "limited"),
            ("…", ""),
        ];
        for (name, expected) in cases {
            assert_eq!(Vec::from_iter(Words::of(name).texts()).join(" "), expected);
        }
    }
}
