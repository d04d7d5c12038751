//! Which listed words a word may be another spelling of, going by its letters alone.

use super::index::{Vocabulary, WordId};

/// How many words on either side in the alphabet may share a stem.
const REACH: usize = 24;
const SHORTEST_STEM: usize = 3;
const LONGEST_ENDING: usize = 6;
/// Names are far from random: each further letter makes a chance resemblance only so many times rarer.
const WORDS_PER_LETTER: f32 = 8.0;
/// Nitrite is not nitrate, nor methanol methane.
const CHEMICAL_ENDINGS: [&str; 12] = ["ate", "ite", "ide", "ol", "ane", "ene", "yne", "ine", "one", "yl", "ase", "ose"];
const VOWELS: &str = "aeiouyаеиоуыьяй";
const SLIPPING_LETTERS: std::ops::RangeInclusive<usize> = 4..=32;

/// What a word is, which says how freely it may be spelled.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Common,
    Proper,
    /// A proper name of one word, so that no other word bears a guess out.
    LoneName,
    /// One letter makes another person: Daniel and Daniela.
    GivenName,
}

/// Each with the chance that it means the same. A word can come twice.
pub fn respellings(vocabulary: &Vocabulary, word: &str, role: Role, is_listed: bool) -> Vec<(WordId, f32)> {
    // The more words are listed, the likelier one of `ways` to change a short word meets one by accident.
    let against_accident = |chance: f32, ways: f32, letters: usize| {
        let accidents = ways * vocabulary.len() as f32 / WORDS_PER_LETTER.powi(letters as i32);
        if role == Role::LoneName { chance / (1.0 + (1.0 - chance) * accidents) } else { chance }
    };
    let mut found = Vec::new();
    for &other in vocabulary.around(word, REACH) {
        let inflected = inflection(word, vocabulary.text(other), role);
        found.extend(inflected.map(|(chance, stem)| (other, against_accident(chance, 30.0, stem))));
    }
    // A listed word is seldom a slip for another.
    let (doubt, letters) = (if is_listed { 0.3 } else { 1.0 }, word.chars().count());
    for_each_slip(word, &vocabulary.letters, role, |other, chance, ways| {
        let id = vocabulary.find(other).filter(|_| other != word);
        found.extend(id.map(|id| (id, doubt * against_accident(chance, ways * letters as f32, letters))));
    });
    // As in anaemia and oedema.
    for other in [word.replace("ae", "e").replace("oe", "e"), word.replace("our", "or")] {
        found.extend(vocabulary.find(&other).filter(|_| other != word && letters > 5).map(|id| (id, 0.95)));
    }
    let ending = |word: &str| CHEMICAL_ENDINGS.iter().find(|ending| word.trim_end_matches('s').ends_with(**ending));
    found
        .retain(|&(other, _)| ending(word).zip(ending(vocabulary.text(other))).is_none_or(|(own, other)| own == other));
    found
}

/// The chance that `word` is `listed` with another ending, and the letters of their stem.
fn inflection(word: &str, listed: &str, role: Role) -> Option<(f32, usize)> {
    let stem = word.chars().zip(listed.chars()).take_while(|(a, b)| a == b).map(|(letter, _)| letter);
    let (letters, bytes) = stem.fold((0, 0), |(letters, bytes), letter| (letters + 1, bytes + letter.len_utf8()));
    let (own, other) = (&word[bytes..], &listed[bytes..]);
    let longest = own.chars().count().max(other.chars().count());
    if word == listed || letters < SHORTEST_STEM || longest > LONGEST_ENDING {
        return None;
    }
    let is_plural = matches!((own.min(other), own.max(other)), ("", "s" | "es") | ("ies", "y"));
    // Iran is not Iraq, nor Nigeria Niger.
    let is_a_case_ending = (1..=3).contains(&own.chars().count())
        && !matches!(own, "a" | "ia" | "na")
        && (other.is_empty() || (other.chars().count() == 1 && VOWELS.contains(other)));
    let share = letters as f32 / (letters + longest) as f32;
    let chance = match role {
        Role::Common if is_plural => 0.97,
        Role::Common if longest <= 3 && letters > 3 => 0.85,
        Role::Common if share >= 0.5 => 0.6 * share * share,
        Role::Proper | Role::LoneName if is_plural && letters > 3 => 0.85,
        Role::Proper | Role::LoneName if is_a_case_ending && letters > 4 => 0.75,
        _ => return None,
    };
    Some((chance, letters + usize::from(is_plural)))
}

/// The words that one slip of the keys makes into `word`. People seldom get the first letter wrong.
/// Each comes with its chance, and with the number of such slips that there are for a letter.
fn for_each_slip(word: &str, alphabet: &[char], role: Role, mut found: impl FnMut(&str, f32, f32)) {
    let letters = Vec::from_iter(word.char_indices().take(SLIPPING_LETTERS.end() + 1));
    let length = letters.len();
    if !SLIPPING_LETTERS.contains(&length) {
        return;
    }
    let mut other = String::new();
    let mut offer = |place: usize, removed: usize, added: &[char], chance: f32, ways: f32| {
        let byte = |place: usize| letters.get(place).map_or(word.len(), |&(byte, _)| byte);
        other.clear();
        other.push_str(&word[..byte(place)]);
        other.extend(added);
        other.push_str(&word[byte(place + removed)..]);
        found(&other, chance, ways);
    };
    // The longer a word, the fewer other words are one letter away.
    let one_letter = (0.45 + 0.05 * length as f32).min(0.92);
    for (place, &(_, letter)) in letters.iter().enumerate().skip(1) {
        let (before, is_last) = (letters[place - 1].1, place + 1 == length);
        offer(place, 0, &[letter], 0.9, 2.0);
        if letter == before {
            offer(place, 1, &[], 0.9, 2.0);
        }
        if length < 5 {
            continue;
        }
        if place > 1 && !(is_last && role == Role::GivenName) {
            offer(place - 1, 2, &[letter, before], 0.88, 3.0);
        }
        if role == Role::GivenName {
            continue;
        }
        if !is_last && length > 5 {
            offer(place, 1, &[], one_letter - 0.05, 26.0);
        }
        for &another in alphabet {
            offer(place, 0, &[another], one_letter, 26.0);
            if !is_last && length > 5 {
                offer(place, 1, &[another], one_letter - 0.15, 52.0);
            }
        }
    }
}
