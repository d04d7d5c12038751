//! How a text writes a name again more briefly: by a surname, or by an abbreviation that it defines in brackets.

use super::{Boundaries, ByteSpan};

const MOST_WORDS_IN_BRACKETS: usize = 8;
const LONGEST_ABBREVIATION: usize = 10;
/// Of the types whose names end in a surname, in lower case.
const PERSONAL_TYPES: [&str; 6] = ["per", "pers", "person", "people", "persona", "personne"];
/// They show a surname whatever the type is called.
const TITLES: [&str; 8] = ["Mr", "Ms", "Mrs", "Mx", "Miss", "Dr", "Prof", "Professor"];

pub fn is_personal(r#type: &str) -> bool {
    PERSONAL_TYPES.iter().any(|name| r#type.eq_ignore_ascii_case(name))
}

/// The one before the word at `index`.
pub fn title_before<'a>(Boundaries { text, words }: Boundaries<'a>, index: usize) -> Option<&'a str> {
    let before = words[..index].iter().rev().take(2).map(|word| word.of(text)).find(|word| *word != ".");
    before.filter(|word| TITLES.contains(word))
}

pub fn follows_a_title(boundaries: Boundaries, index: usize) -> bool {
    title_before(boundaries, index).is_some()
}

pub fn without_title(name: &str) -> &str {
    let parts = name.split_once(char::is_whitespace).filter(|(first, _)| TITLES.contains(&first.trim_end_matches('.')));
    parts.map_or(name, |(_, rest)| rest.trim_start())
}

pub fn surname(name: &str) -> Option<&str> {
    let (rest, last) = name.rsplit_once(char::is_whitespace)?;
    let is_a_generation = ["Jr", "Sr", "II", "III", "IV"].contains(&last.trim_end_matches('.'));
    let last =
        if is_a_generation { rest.trim_end_matches([',', ' ']).rsplit_once(char::is_whitespace)?.1 } else { last };
    Some(last)
        .filter(|last| last.starts_with(char::is_uppercase) && last.contains(char::is_lowercase) && !last.contains('.'))
}

pub struct Definition {
    pub long: ByteSpan,
    pub short: ByteSpan,
}

/// In text order. A long form is the fewest words before the brackets that spell what is in them.
pub fn definitions(boundaries @ Boundaries { text, words }: Boundaries) -> Vec<Definition> {
    let definition = |open: usize| {
        let (short, letters) = bracketed(boundaries, open)?;
        let end = words[..open].last()?.end;
        let starts = words[..open].iter().rev().take(2 * letters.len() + 1);
        let mut longs = starts.map(|word| ByteSpan { start: word.start, end });
        Some(Definition { long: longs.find(|long| spells(long.of(text), &letters))?, short })
    };
    if text.contains('(') { (0..words.len()).filter_map(definition).collect() } else { Vec::new() }
}

/// The one in brackets after `name`, if its letters are found in order in the words that end with the name.
pub fn abbreviation<'a>(boundaries @ Boundaries { text, words }: Boundaries<'a>, name: ByteSpan) -> Option<&'a str> {
    let before = &words[..words.partition_point(|word| word.start < name.end)];
    let (short, letters) = bracketed(boundaries, before.len())?;
    letters.last().filter(|&&last| name.of(text).to_lowercase().contains(last))?;
    // The long form may start before a term, as "acute renal failure" does, but "Air India" is not India.
    let first = before.partition_point(|word| word.end <= name.start);
    let earlier = if name.of(text).starts_with(char::is_uppercase) { 0 } else { letters.len() / 2 };
    let starts = &before[first.saturating_sub(earlier)..before.len().min(first + 2)];
    starts.iter().any(|word| spells(&text[word.start..name.end], &letters)).then(|| short.of(text))
}

/// What looks like an abbreviation after the word at `open`, if that is a bracket, with its letters in lower case.
fn bracketed(Boundaries { text, words }: Boundaries, open: usize) -> Option<(ByteSpan, Vec<char>)> {
    let after = &words[open..];
    after.first().filter(|word| word.of(text) == "(")?;
    let close = after.iter().take(MOST_WORDS_IN_BRACKETS).position(|word| matches!(word.of(text), ")" | ";" | ","))?;
    let short = ByteSpan { start: after[1].start, end: after[1..close].last()?.end };
    let letters = short.of(text).chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase);
    let letters = Vec::from_iter(letters.take(LONGEST_ABBREVIATION + 1));
    let capitals = short.of(text).chars().filter(|c| c.is_uppercase()).count();
    let is_no_word = capitals >= 2 || (capitals == 1 && letters.len() <= 3);
    ((2..=LONGEST_ABBREVIATION).contains(&letters.len()) && is_no_word).then_some((short, letters))
}

fn spells(long: &str, letters: &[char]) -> bool {
    let mut long = long.chars().flat_map(char::to_lowercase);
    long.next() == Some(letters[0]) && letters[1..].iter().all(|letter| long.any(|c| c == *letter))
}
