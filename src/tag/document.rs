//! What a text's sure names say of its other words: a name keeps its type, and a short form follows its long form.

use std::collections::{HashMap, HashSet};

use super::prediction::Prediction;
use crate::records::Origin;
use crate::text::short_forms::{abbreviation, follows_a_title, is_personal, surname};
use crate::text::{Boundaries, ByteSpan, words};

/// From this score on, a mention speaks for the others.
const SURE: f32 = 0.8;
const MOST_WORDS: usize = 8;
const BEFORE_TIMES_AND_PLACES: [&str; 11] =
    ["in", "to", "at", "from", "near", "of", "since", "until", "last", "next", "the"];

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
    let mut mentions = Vec::new();
    for (index, first) in all.iter().enumerate().filter(|(_, word)| first_words.contains(word.of(text))) {
        for last in all[index..].iter().take(MOST_WORDS) {
            let span = ByteSpan { start: first.start, end: last.end };
            let Some(&(form, follows)) = forms.get(span.of(text)) else { continue };
            if !predictions[follows].span.overlaps(span)
                && (form != Form::LastWord || follows_a_title(boundaries, index))
            {
                mentions.push(Mention { span, follows, is_short_form: form != Form::Whole });
            }
        }
    }
    mentions
}

/// The further mentions of listed names with ids that are short forms, and overlap none of `predictions`.
pub fn short_forms_of_entries(boundaries: Boundaries, predictions: &[Prediction]) -> Vec<Mention> {
    let Boundaries { text, words } = boundaries;
    let may_have_one = |one: &Prediction| {
        let is_defining = || text[one.span.end..].trim_start().starts_with('(');
        one.listed.is_some_and(|found| found.has_an_id()) && (is_personal(one.ranking[0].name) || is_defining())
    };
    if !predictions.iter().any(may_have_one) {
        return Vec::new();
    }
    let has_room = |span: ByteSpan| {
        let next = predictions.get(predictions.partition_point(|other| other.span.end <= span.start));
        next.is_none_or(|other| !other.span.overlaps(span))
    };
    let mut mentions = further_mentions(boundaries, predictions);
    mentions.retain(|one| one.is_short_form && may_have_one(&predictions[one.follows]) && has_room(one.span));

    // With no model to find "Jane Smith", her surname would pass for that of the listed John.
    let is_in_another_name = |&&Mention { span, follows, .. }: &&Mention| {
        let index = words.partition_point(|word| word.start < span.start);
        let is_capitalised =
            |index: usize| words.get(index).is_some_and(|word| word.of(text).starts_with(char::is_uppercase));
        let is_a_surname = surname(predictions[follows].span.of(text)) == Some(span.of(text));
        let follows_a_name = index > 0 && (is_capitalised(index - 1) || follows_an_initial(boundaries, index));
        is_a_surname && ((follows_a_name && !follows_a_title(boundaries, index)) || is_capitalised(index + 1))
    };
    let shared = HashSet::<_>::from_iter(mentions.iter().filter(is_in_another_name).map(|one| one.span.of(text)));
    // As in "in May" and "to Jordan".
    let may_be_a_time_or_place = |one: &Mention| {
        let index = words.partition_point(|word| word.start < one.span.start);
        let is_near_a_number = [index.wrapping_sub(1), index + 1]
            .iter()
            .any(|&at| words.get(at).is_some_and(|word| word.of(text).starts_with(char::is_numeric)));
        let follows_a_preposition = index > 0
            && BEFORE_TIMES_AND_PLACES.iter().any(|word| word.eq_ignore_ascii_case(words[index - 1].of(text)));
        is_personal(predictions[one.follows].ranking[0].name) && (is_near_a_number || follows_a_preposition)
    };
    mentions.retain(|one| !shared.contains(one.span.of(text)) && !may_be_a_time_or_place(one));
    mentions
}

fn follows_an_initial(Boundaries { text, words }: Boundaries, index: usize) -> bool {
    let is_an_initial = |word: &str| word.len() == 1 && word.starts_with(char::is_uppercase);
    matches!(&words[..index], [.., letter, stop] if stop.of(text) == "." && is_an_initial(letter.of(text)))
}

/// Each way in which a sure name may be written again, with the index of its surest mention.
fn forms<'a>(boundaries: Boundaries<'a>, predictions: &[Prediction]) -> HashMap<&'a str, (Form, usize)> {
    let (mut forms, text) = (HashMap::new(), boundaries.text);
    let score = |index: usize| predictions[index].ranking[0].score;
    for (index, Prediction { span, ranking, origin, listed }) in predictions.iter().enumerate() {
        let mut add = |name: &'a str, form| {
            let best = forms.entry(name).or_insert((form, index));
            if (form, score(index)) > (best.0, score(best.1)) {
                *best = (form, index);
            }
        };
        // A correction is about its own place, but an entry that it confirms keeps its short forms.
        if *origin == Origin::Feedback && listed.is_none_or(|found| found.ids_as(ranking[0].name).is_empty()) {
            continue;
        }
        abbreviation(boundaries, *span).into_iter().for_each(|short| add(short, Form::Short));
        if score(index) < SURE {
            continue;
        }
        if *origin == Origin::Model {
            add(span.of(text), Form::Whole);
        }
        if let Some(surname) = surname(span.of(text)) {
            add(surname, if is_personal(ranking[0].name) { Form::Short } else { Form::LastWord });
        }
    }
    forms
}
