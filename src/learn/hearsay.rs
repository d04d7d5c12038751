//! What answers on a name say of its mentions in other texts. They tilt the odds there, and demand nothing, since a
//! word may be a name in one place only.

use std::collections::BTreeMap;

use super::{Answer, Verdict};

/// Each side starts with this much, so one answer moves the odds about sevenfold.
const PRIOR_ANSWERS: f64 = 0.15;
/// In log odds. No number of answers outweighs a model that is sure.
const MOST_TILT: f64 = 3.0;

#[derive(Default)]
pub struct Hearsay(BTreeMap<String, Tally>);

#[derive(Default)]
pub struct Tally {
    picks: BTreeMap<String, usize>,
    rejections: usize,
}

impl Tally {
    /// The log odds that a mention has this type, beside those of a name that nobody has answered on.
    pub fn tilt(&self, r#type: &str) -> f64 {
        let picks = self.picks.get(r#type).copied().unwrap_or(0);
        let against = self.rejections + self.picks.values().sum::<usize>() - picks;
        ((picks as f64 + PRIOR_ANSWERS) / (against as f64 + PRIOR_ANSWERS)).ln().clamp(-MOST_TILT, MOST_TILT)
    }
}

impl Hearsay {
    /// From answers, each with its text.
    pub fn of<'a>(answers: impl Iterator<Item = (&'a str, &'a Answer)>) -> Self {
        let mut names = BTreeMap::<_, Tally>::new();
        for (text, answer) in answers.filter(|(_, answer)| answer.verdict != Verdict::NoneShown) {
            let tally = names.entry(answer.span.of(text).into()).or_default();
            match answer.picked() {
                Some(name) => *tally.picks.entry(name.into()).or_default() += 1,
                None => tally.rejections += 1,
            }
        }
        Self(names)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn on(&self, name: &str) -> Option<&Tally> {
        self.0.get(name)
    }

    /// The names that most answers give one type, with that type.
    pub fn confirmed(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(name, tally)| {
            Some((name.as_str(), tally.picks.keys().find(|r#type| tally.tilt(r#type) > 0.0)?.as_str()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::ByteSpan;

    #[test]
    fn picks_tilt_toward_their_type_and_rejections_away_within_a_bound() {
        let pick = || Verdict::Pick("LOC".into());
        let said = [("Oslo", pick()), ("Nice", pick()), ("Nice", Verdict::NotEntity), ("Lima", Verdict::NoneShown)];
        let said = said.into_iter().chain(vec![("Mild", Verdict::NotEntity); 99]);
        let answers: Vec<_> =
            said.map(|(text, verdict)| (text, Answer::of(ByteSpan { start: 0, end: 4 }, "", verdict, &[]))).collect();
        let hearsay = Hearsay::of(answers.iter().map(|(text, answer)| (*text, answer)));
        let tilt = |(name, r#type)| hearsay.on(name).map(|tally| tally.tilt(r#type).round());
        let asked = [("Oslo", "LOC"), ("Oslo", "PER"), ("Nice", "LOC"), ("Mild", "LOC"), ("Lima", "LOC")];
        assert_eq!(asked.map(tilt), [Some(2.0), Some(-2.0), Some(0.0), Some(-MOST_TILT), None]);
        assert_eq!(Vec::from_iter(hearsay.confirmed()), [("Oslo", "LOC")]);
    }
}
