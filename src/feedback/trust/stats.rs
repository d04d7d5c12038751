//! A run of one user's answers, summed up. Each name counts once, so that repeating an answer proves nothing.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Observation;
use super::checks::{AnswerCheck, are_compatible};
use crate::feedback::Choice;

/// For each day on which they answer, a user starts with this many agreements, and one for each listed name that
/// they have seen and left standing, up to the second figure. So whoever reports only mistakes may mend a few a day.
const FREE_AGREEMENTS: f32 = 4.0;
const MOST_LEFT_STANDING: f32 = 6.0;
const FREE_REPEATS: f32 = 8.0;
/// For each measure, the value at which trust is nil and that at which it is full. Chance gives about a quarter of
/// agreement and of consistency, and a careful person over three quarters.
const AGREEMENT: [f32; 2] = [0.3, 0.55];
const AGREEMENT_ON_A_TYPE: [f32; 2] = [0.25, 0.5];
const CONSISTENCY: [f32; 2] = [0.4, 0.6];
const VARIETY: [f32; 2] = [0.06, 0.15];
/// Less than this is too little to be worth the risk.
const LEAST_TRUST: f32 = 0.25;
const PROVEN_AGREEMENTS: f32 = 10.0;

#[derive(Clone, Copy, Default)]
pub struct Share {
    part: f32,
    whole: f32,
}

impl Share {
    fn add(&mut self, part: f32, whole: f32) {
        self.part += part;
        self.whole += whole;
    }

    fn with_prior(self, prior: f32) -> f32 {
        (self.part + prior) / (self.whole + prior)
    }

    pub fn value(self) -> Option<f32> {
        (self.whole > 0.0).then(|| self.part / self.whole)
    }
}

#[derive(Default)]
pub struct UserStats<'a> {
    pub agreement: Share,
    by_type: BTreeMap<&'a str, Share>,
    /// Of second answers on a name with the first.
    pub consistency: Share,
    /// Answers other than the first key, and other than "not an entity", against what the scores lead one to expect.
    other_keys: Share,
    entities: Share,
    days: f32,
    free_agreements: f32,
}

fn ramp(value: f32, [nil, full]: [f32; 2]) -> f32 {
    let trust = ((value - nil) / (full - nil)).min(1.0);
    if trust < LEAST_TRUST { 0.0 } else { trust }
}

impl<'a> UserStats<'a> {
    /// `run` points into `observations` and `checks`, oldest first.
    pub fn of(run: &[usize], observations: &[Observation<'a>], checks: &[Option<AnswerCheck<'a>>]) -> Self {
        let mut stats = Self::default();
        // For each name, the first answer until a second has been compared with it.
        let mut names = HashMap::new();
        let (mut days, mut texts) = (HashSet::new(), HashMap::new());
        for &index in run {
            let observation = &observations[index];
            days.insert((observation.answer.state.sent - observations[run[0]].answer.state.sent).num_days());
            texts.insert(std::ptr::from_ref(observation.example), observation.example);
            match names.get_mut(observation.name()) {
                None => {
                    names.insert(observation.name(), Some(observation.answer));
                    stats.count(observation, checks[index]);
                }
                Some(first) => {
                    if let Some(first) = first.take() {
                        stats.consistency.add(are_compatible(first, observation.answer).into(), 1.0);
                    }
                }
            }
        }
        let listed = texts.values().flat_map(|one| one.labels.iter().map(|label| label.span.of(&one.text)));
        let left_standing: HashSet<_> = listed.filter(|name| !names.contains_key(name)).collect();
        stats.days = days.len().max(1) as f32;
        stats.free_agreements =
            FREE_AGREEMENTS * stats.days + (left_standing.len() as f32).min(MOST_LEFT_STANDING * stats.days);
        stats
    }

    fn count(&mut self, observation: &Observation, check: Option<AnswerCheck<'a>>) {
        if let Some(AnswerCheck { weight, agrees, r#type }) = check {
            let agreed = weight * f32::from(agrees);
            self.agreement.add(agreed, weight);
            r#type.into_iter().for_each(|name| self.by_type.entry(name).or_default().add(agreed, weight));
        }
        let answer = observation.answer;
        // The list's matches are left to agreement, which allows for those who only confirm or only correct.
        if let (Some(guess), Some(first), []) = (&answer.guess, answer.shown.first(), observation.listed_types()) {
            let doubt = if guess.r#type == *first { 1.0 - guess.score } else { guess.score };
            self.other_keys.add((answer.picked() != Some(first)).into(), doubt);
            self.entities.add((answer.choice != Choice::NotEntity).into(), guess.score);
        }
    }

    /// From 0 to 1, with what holds it down if it is below 1.
    pub fn trust(&self) -> (f32, Option<&'static str>) {
        let measures = [
            (
                ramp(self.agreement.with_prior(self.free_agreements), AGREEMENT),
                "they mostly contradict the list, the model's surest names and other users",
            ),
            (ramp(self.consistency.with_prior(FREE_REPEATS), CONSISTENCY), "they contradict their own earlier answers"),
            (ramp(self.other_keys.with_prior(self.days), VARIETY), "they pick the first type whatever the span"),
            (ramp(self.entities.with_prior(self.days), VARIETY), "they reject whatever the model finds"),
        ];
        let lowest = measures.into_iter().filter(|(trust, _)| *trust < 1.0).min_by(|a, b| a.0.total_cmp(&b.0));
        lowest.map_or((1.0, None), |(trust, reason)| (trust, Some(reason)))
    }

    /// For their answers against this type. A user who is right about all else may still have misunderstood one.
    pub fn trust_against(&self, r#type: &str) -> f32 {
        self.by_type.get(r#type).map_or(1.0, |share| ramp(share.with_prior(self.free_agreements), AGREEMENT_ON_A_TYPE))
    }

    pub fn agreements(&self) -> f32 {
        self.agreement.part
    }

    /// Their trust rests on evidence, and not on the lack of it.
    pub fn is_proven(&self) -> bool {
        self.agreement.part >= PROVEN_AGREEMENTS && self.trust().0 == 1.0
    }
}
