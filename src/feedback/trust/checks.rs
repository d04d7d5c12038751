//! What a single answer can be checked against: the list, the model's guess, and other users.

use std::collections::{HashMap, HashSet};

use super::Observation;
use crate::feedback::{Answer, Choice};

/// From this score on, the model's guess checks any answer. From the lower one, it checks which type was picked.
const SURE: f32 = 0.8;
const LIKELY: f32 = 0.4;
/// Beside a match of the list, which counts 1. A young model is often sure and wrong.
const WEIGHT_OF_SURE: f32 = 0.5;
const WEIGHT_OF_LIKELY: f32 = 0.25;
/// The list could not have named it, and a new type often takes over part of a listed one.
const WEIGHT_AGAINST_A_NEW_TYPE: f32 = 0.25;
const WEIGHT_OF_WITNESSES: f32 = 0.5;
/// For each name, which bounds the work.
const MOST_WITNESSES: usize = 8;

#[derive(Clone, Copy)]
pub struct AnswerCheck<'a> {
    pub weight: f32,
    pub agrees: bool,
    /// The type that the list or a sure model gives the span, unless the answer names a new one.
    pub r#type: Option<&'a str>,
}

/// One for each of `observations`, which are oldest first.
pub fn against_the_tagger<'a>(
    observations: &[Observation<'a>],
    listed_types: &'a [String],
) -> Vec<Option<AnswerCheck<'a>>> {
    // A pick of any other type is one that the tagger could not have made.
    let mut established: HashSet<&str> = listed_types.iter().map(String::as_str).collect();
    let mut checks = Vec::with_capacity(observations.len());
    for observation in observations {
        let (answer, listed) = (observation.answer, observation.listed_types());
        let sure = answer.guess.as_ref().filter(|guess| guess.score >= SURE);
        established.extend(listed.iter().chain(sure.map(|guess| &guess.r#type)).map(String::as_str));
        let is_new_type = answer.picked().is_some_and(|name| !established.contains(name));
        checks.push(match observation.agrees_with_the_list() {
            Some(agrees) if is_new_type => {
                Some(AnswerCheck { weight: WEIGHT_AGAINST_A_NEW_TYPE, agrees, r#type: None })
            }
            Some(_) if answer.contradicts_listed_ids => Some(AnswerCheck { weight: 1.0, agrees: false, r#type: None }),
            Some(agrees) => Some(AnswerCheck { weight: 1.0, agrees, r#type: Some(&listed[0]) }),
            None if is_new_type => None,
            None => against_the_guess(answer),
        });
    }
    checks
}

fn against_the_guess(answer: &Answer) -> Option<AnswerCheck<'_>> {
    let guess = answer.guess.as_ref()?;
    let agrees = answer.is_met_by(Some(&guess.r#type));
    if guess.score >= SURE {
        return Some(AnswerCheck { weight: WEIGHT_OF_SURE, agrees, r#type: Some(&guess.r#type) });
    }
    let checks_the_type = guess.score >= LIKELY && answer.picked().is_some();
    checks_the_type.then_some(AnswerCheck { weight: WEIGHT_OF_LIKELY, agrees, r#type: None })
}

/// Whoever shares the view of most `peers` on a name agrees, whatever the list says. Where the tagger has no view,
/// theirs is the check.
pub fn apply_peer_agreement(observations: &[Observation], peers: &HashSet<&str>, checks: &mut [Option<AnswerCheck>]) {
    let mut latest: HashMap<&str, Vec<&Answer>> = HashMap::new();
    for observation in observations.iter().rev().filter(|one| peers.contains(one.user())) {
        let answers = latest.entry(observation.name()).or_default();
        if answers.len() < MOST_WITNESSES && answers.iter().all(|answer| answer.user != observation.user()) {
            answers.push(observation.answer);
        }
    }
    for (observation, check) in observations.iter().zip(checks) {
        let others = latest.get(observation.name()).into_iter().flatten().filter(|one| one.user != observation.user());
        let count = others.clone().count();
        if count == 0 {
            continue;
        }
        let agrees = 2 * others.filter(|other| shares_the_view(other, observation.answer)).count() >= count;
        let check = check.get_or_insert(AnswerCheck { weight: WEIGHT_OF_WITNESSES, agrees, r#type: None });
        check.agrees |= agrees;
    }
}

/// A type alone does not bear out an id that the list contradicts.
fn shares_the_view(peer: &Answer, answer: &Answer) -> bool {
    are_compatible(peer, answer) && (!answer.contradicts_listed_ids || peer.kb_id == answer.kb_id)
}

/// Whether both can be true of one name.
pub fn are_compatible(a: &Answer, b: &Answer) -> bool {
    match (&a.choice, &b.choice) {
        (Choice::Pick(name), _) => b.is_met_by(Some(name)),
        (_, Choice::Pick(name)) => a.is_met_by(Some(name)),
        (a, b) => a == b,
    }
}
