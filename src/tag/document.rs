//! What a text's sure names say of its other words: a name keeps its type, and a short form follows its long form.

use std::collections::{HashMap, HashSet};

use super::prediction::Prediction;
use crate::records::Origin;
use crate::text::{Boundaries, ByteSpan, words};

/// From this score on, a mention speaks for the others.
const SURE: f32 = 0.8;
const MOST_WORDS: usize = 8;
const LONGEST_ABBREVIATION: usize = 10;
/// Of the types whose names end in a surname, in lower case.
const PERSONAL_TYPES: [&str; 6] = ["per", "pers", "person", "people", "persona", "personne"];
/// They show a surname whatever the type is called.
const TITLES: [&str; 8] = ["Mr", "Ms", "Mrs", "Mx", "Miss", "Dr", "Prof", "Professor"];

/// A place where a name stands again.
pub struct Mention {
    pub span: ByteSpan,
    /// The index of the prediction that it follows.
    pub follows: usize,
    /// It takes that one's type even where the model is sure of another.
    pub is_short_form: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Form {
    /// The last word of a name that may not be a person's. It counts after a title.
    LastWord,
    Whole,
    Short,
}

/// `predictions` are in text order. So is the result, whose spans may overlap.
pub fn further_mentions(boundaries: Boundaries, predictions: &[Prediction]) -> Vec<Mention> {
    let Boundaries { text, words: all } = boundaries;
    let forms = forms(boundaries, predictions);
    if forms.is_empty() {
        return Vec::new();
    }
    let first_words = HashSet::<_>::from_iter(forms.keys().filter_map(|name| Some(words(name).first()?.of(name))));
    let follows_a_title = |index: usize| {
        let before = all[..index].iter().rev().take(2).map(|word| word.of(text)).find(|word| *word != ".");
        before.is_some_and(|word| TITLES.contains(&word))
    };
    let mut mentions = Vec::new();
    for (index, first) in all.iter().enumerate().filter(|(_, word)| first_words.contains(word.of(text))) {
        for last in all[index..].iter().take(MOST_WORDS) {
            let span = ByteSpan { start: first.start, end: last.end };
            let Some(&(form, follows)) = forms.get(span.of(text)) else { continue };
            if !predictions[follows].span.overlaps(span) && (form != Form::LastWord || follows_a_title(index)) {
                mentions.push(Mention { span, follows, is_short_form: form != Form::Whole });
            }
        }
    }
    mentions
}

/// Each way in which a sure name may be written again, with the index of its surest mention.
fn forms<'a>(boundaries: Boundaries<'a>, predictions: &[Prediction]) -> HashMap<&'a str, (Form, usize)> {
    let (mut forms, text) = (HashMap::new(), boundaries.text);
    let score = |index: usize| predictions[index].ranking[0].score;
    for (index, Prediction { span, ranking, origin, .. }) in predictions.iter().enumerate() {
        let mut add = |name: &'a str, form| {
            let best = forms.entry(name).or_insert((form, index));
            if (form, score(index)) > (best.0, score(best.1)) {
                *best = (form, index);
            }
        };
        // A correction is about its own place.
        if *origin == Origin::Feedback {
            continue;
        }
        abbreviation(boundaries, *span).into_iter().for_each(|short| add(short, Form::Short));
        if score(index) < SURE {
            continue;
        }
        if *origin == Origin::Model {
            add(span.of(text), Form::Whole);
        }
        let is_personal = || PERSONAL_TYPES.iter().any(|name| ranking[0].name.eq_ignore_ascii_case(name));
        if let Some(surname) = surname(span.of(text)) {
            add(surname, if is_personal() { Form::Short } else { Form::LastWord });
        }
    }
    forms
}

fn surname(name: &str) -> Option<&str> {
    let (_, last) = name.rsplit_once(char::is_whitespace)?;
    let is_a_word = last.starts_with(char::is_uppercase) && last.contains(char::is_lowercase) && !last.contains('.');
    Some(last).filter(|_| is_a_word && last != "Jr")
}

/// The one in brackets after `name`, if its letters are found in order in the words that end with the name.
fn abbreviation<'a>(Boundaries { text, words }: Boundaries<'a>, name: ByteSpan) -> Option<&'a str> {
    let (before, after) = words.split_at(words.partition_point(|word| word.start < name.end));
    after.first().filter(|word| word.of(text) == "(")?;
    let close = after.iter().take(MOST_WORDS).position(|word| matches!(word.of(text), ")" | ";" | ","))?;
    let short = ByteSpan { start: after[1].start, end: after[1..close].last()?.end }.of(text);
    let letters = short.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase);
    let letters = Vec::from_iter(letters.take(LONGEST_ABBREVIATION + 1));
    let capitals = short.chars().filter(|c| c.is_uppercase()).count();
    let is_no_word = capitals >= 2 || (capitals == 1 && letters.len() <= 3);
    let ends_in_the_name = || letters.last().is_some_and(|&last| name.of(text).to_lowercase().contains(last));
    if !(2..=LONGEST_ABBREVIATION).contains(&letters.len()) || !is_no_word || !ends_in_the_name() {
        return None;
    }
    let spells_it = |start: usize| {
        let mut long = text[start..name.end].chars().flat_map(char::to_lowercase);
        long.next() == Some(letters[0]) && letters[1..].iter().all(|letter| long.any(|c| c == *letter))
    };
    // The long form may start before the name, as "acute renal failure" does, but not long before.
    let first = before.partition_point(|word| word.end <= name.start);
    let starts = &before[first.saturating_sub(letters.len() / 2)..before.len().min(first + 2)];
    starts.iter().any(|word| spells_it(word.start)).then_some(short)
}
