//! What answers on a name say of its mentions in other texts. They shift the odds there, and demand nothing, since a
//! word may be a name in one place only.

use std::collections::BTreeMap;

use crate::feedback::{Answer, Choice};

/// Each side starts with this much, so one answer moves the odds about sevenfold.
const PRIOR_ANSWERS: f64 = 0.15;
/// In log odds. No number of answers outweighs a model that is sure.
const MOST_TILT: f64 = 3.0;

#[derive(Default)]
pub struct NamePrior(BTreeMap<String, NameVotes>);

#[derive(Default)]
pub struct NameVotes {
    picks: BTreeMap<String, usize>,
    rejections: usize,
}

impl NameVotes {
    /// The log odds that a mention has this type, beside those of a name that nobody has answered on.
    pub fn log_odds(&self, r#type: &str) -> f64 {
        let picks = self.picks.get(r#type).copied().unwrap_or(0);
        let against = self.rejections + self.picks.values().sum::<usize>() - picks;
        ((picks as f64 + PRIOR_ANSWERS) / (against as f64 + PRIOR_ANSWERS)).ln().clamp(-MOST_TILT, MOST_TILT)
    }
}

impl NamePrior {
    /// From answers, each with its text.
    pub fn of<'a>(answers: impl Iterator<Item = (&'a str, &'a Answer)>) -> Self {
        let mut names = BTreeMap::<_, NameVotes>::new();
        for (text, answer) in answers.filter(|(_, answer)| answer.choice != Choice::NoneShown) {
            let votes = names.entry(answer.span.of(text).into()).or_default();
            match answer.picked() {
                Some(name) => *votes.picks.entry(name.into()).or_default() += 1,
                None => votes.rejections += 1,
            }
        }
        Self(names)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn on(&self, name: &str) -> Option<&NameVotes> {
        self.0.get(name)
    }

    /// The names that most answers give one type, with that type.
    pub fn confirmed(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(name, votes)| {
            Some((name.as_str(), votes.picks.keys().find(|r#type| votes.log_odds(r#type) > 0.0)?.as_str()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::ByteSpan;

    #[test]
    fn picks_shift_the_odds_toward_their_type_and_rejections_away_within_a_bound() {
        let pick = || Choice::Pick("LOC".into());
        let said = [("Oslo", pick()), ("Nice", pick()), ("Nice", Choice::NotEntity), ("Lima", Choice::NoneShown)];
        let said = said.into_iter().chain(vec![("Mild", Choice::NotEntity); 99]);
        let answers: Vec<_> =
            said.map(|(text, choice)| (text, Answer::of(ByteSpan { start: 0, end: 4 }, "", choice, &[]))).collect();
        let name_prior = NamePrior::of(answers.iter().map(|(text, answer)| (*text, answer)));
        let log_odds = |(name, r#type)| name_prior.on(name).map(|votes| votes.log_odds(r#type).round());
        let asked = [("Oslo", "LOC"), ("Oslo", "PER"), ("Nice", "LOC"), ("Mild", "LOC"), ("Lima", "LOC")];
        assert_eq!(asked.map(log_odds), [Some(2.0), Some(-2.0), Some(0.0), Some(-MOST_TILT), None]);
        assert_eq!(Vec::from_iter(name_prior.confirmed()), [("Oslo", "LOC")]);
    }
}
