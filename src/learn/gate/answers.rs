//! What people's answers say of a candidate.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

use super::{COLLAPSE, Gate, Outcome, Rival};
use crate::learn::acceptance::{self, Guess, Guesses};
use crate::learn::{Answer, Learner, Lesson, Verdict};
use crate::model::{self, Acceptance, Decoding, Model, Scorer, Snapshot};

/// Fewer names than this are no measure of what a model has lost.
const LEAST_NAMES: usize = 20;
const EVIDENCE: &str = "answers";

/// A model's guesses on some answers.
struct Hearing<'a> {
    lessons: &'a [Lesson],
    guesses: Vec<Guesses>,
    types: usize,
}

impl<'a> Hearing<'a> {
    fn of(model: &Model, decoding: Decoding, lessons: &'a [Lesson]) -> Result<Self> {
        Ok(Self { lessons, guesses: acceptance::guesses(model, decoding, lessons)?, types: model.types().len() })
    }

    fn of_rival(rival: Option<&Rival>, lessons: &'a [Lesson]) -> Result<Option<Self>> {
        rival.map(|rival| Self::of(&rival.model, rival.model.decoding, lessons)).transpose()
    }

    fn by_text(&self) -> impl Iterator<Item = (&[Answer], &[Guess])> {
        self.lessons.iter().zip(&self.guesses).map(|(lesson, guesses)| (&lesson.answers[..], &guesses.on_answers[..]))
    }

    fn guessed(&self) -> impl Iterator<Item = (&Answer, &Guess)> {
        self.by_text().flat_map(|(answers, guesses)| answers.iter().zip(guesses))
    }

    /// For each span that a person has called an entity, whether it finds one there.
    fn confirmed(&self) -> impl Iterator<Item = bool> {
        let confirmed = self.guessed().filter(|(answer, _)| answer.verdict != Verdict::NotEntity);
        confirmed.map(|(_, guess)| guess.r#type.is_some())
    }

    fn has_few_confirmed(&self) -> bool {
        self.confirmed().count() < LEAST_NAMES
    }

    /// The confirmed names that it finds. Where those are few, all that nobody has rejected.
    fn names_kept(&self) -> usize {
        match self.has_few_confirmed() {
            true => self.guesses.iter().map(|guesses| guesses.unrejected).sum(),
            false => self.confirmed().filter(|&is_found| is_found).count(),
        }
    }

    fn met(&self) -> impl Iterator<Item = &Answer> {
        self.guessed().filter(|(answer, guess)| answer.is_met_by(guess.r#type.as_ref())).map(|(answer, _)| answer)
    }

    fn share_met(&self) -> f32 {
        100.0 * self.met().count() as f32 / self.guessed().count().max(1) as f32
    }

    fn picks_met(&self) -> usize {
        self.met().filter(|answer| answer.picked().is_some()).count()
    }

    fn acceptance(&self, rival: Option<&Self>) -> Option<Acceptance> {
        let rival = rival.and_then(|rival| rival.acceptance(None)).map(|theirs| theirs.doubly_robust.value);
        Some(Acceptance { rival, ..acceptance::estimate(self.by_text(), self.types)? })
    }
}

/// Whether `held` has answers enough for an estimate.
pub fn are_enough(held: &[Lesson]) -> bool {
    let known = held.iter().flat_map(|lesson| &lesson.answers).filter(|answer| !answer.propensities.is_empty());
    known.count() >= acceptance::LEAST_ANSWERS
}

pub fn acceptance(
    model: &Model,
    decoding: Decoding,
    held: &[Lesson],
    rival: Option<&Rival>,
) -> Result<Option<Acceptance>> {
    if !are_enough(held) {
        return Ok(None);
    }
    Ok(Hearing::of(model, decoding, held)?.acceptance(Hearing::of_rival(rival, held)?.as_ref()))
}

/// Each text once, though a window has copies of it.
fn recent_answers(learner: &Learner) -> Vec<Lesson> {
    let mut texts = BTreeSet::new();
    learner.recent().filter(|lesson| !lesson.answers.is_empty() && texts.insert(lesson.text())).cloned().collect()
}

/// How many more of the recent answers `model` gets right than `rival` does, or else the list.
pub fn further_answers(learner: &Learner, model: &Model, rival: Option<&Rival>) -> Result<usize> {
    let lessons = recent_answers(learner);
    let met_by = |model: &Model| anyhow::Ok(Hearing::of(model, model.decoding.uncalibrated(), &lessons)?.met().count());
    let theirs = match rival {
        Some(rival) => met_by(&rival.model)?,
        None => lessons.iter().map(Lesson::answers_met_by_the_list).sum(),
    };
    Ok(met_by(model)?.saturating_sub(theirs))
}

impl Gate {
    /// A verdict, where the answers leave no doubt about it.
    pub(super) fn by_acceptance(&self, acceptance: Option<Acceptance>) -> Option<(bool, &'static str)> {
        let (ours, theirs) = (acceptance?.doubly_robust, acceptance?.rival?);
        match () {
            () if self.gold.is_some() || self.is_off() => None,
            () if ours.high < theirs - self.options.gate_tolerance => {
                Some((false, "people would accept it less often"))
            }
            () if ours.low > theirs => Some((true, "people would accept it more often")),
            () => None,
        }
    }

    /// Where there is no list to judge by.
    pub(super) fn judge_by_answers(
        &self,
        learner: &Learner,
        (mut snapshot, model): (Snapshot, Arc<Model>),
        held: &[Lesson],
        rival: Option<&Rival>,
    ) -> Result<Outcome> {
        let lessons = if are_enough(held) { held.to_vec() } else { recent_answers(learner) };
        let (ours, theirs) = (Hearing::of(&model, model.decoding, &lessons)?, Hearing::of_rival(rival, &lessons)?);
        if !ours.guessed().all(|(_, guess)| guess.probability.is_finite()) {
            return Ok(Outcome::Collapsed("its scores are not numbers".into()));
        }
        // Where most answers reject a span, a model that emits nothing would otherwise do well.
        let (now, before) = (ours.names_kept(), theirs.as_ref().map_or(0, Hearing::names_kept));
        // With next to nothing but rejections, losses add up, or each version could lose half again.
        let lost = rival.filter(|_| ours.has_few_confirmed()).map_or(0.0, |rival| rival.behind_best(EVIDENCE) / 100.0);
        let inherited = (1.0 - lost).max(COLLAPSE);
        let kept = if before == 0 { 1.0 } else { (inherited * now as f32 / before as f32).min(1.0) };
        let has_fallen_silent = kept < COLLAPSE;
        if has_fallen_silent && before >= LEAST_NAMES {
            return Ok(Outcome::Collapsed(format!("it finds {now} of the names, where its rival finds {before}")));
        }

        let acceptance = are_enough(held).then(|| ours.acceptance(theirs.as_ref())).flatten();
        let (agreement, rivals) = (ours.share_met(), theirs.as_ref().map(Hearing::share_met));
        let (passed, reason) = match rivals {
            _ if self.is_off() => (true, "the gate is switched off"),
            _ if has_fallen_silent => (false, "it finds too few of the names"),
            None if ours.picks_met() > 0 && agreement >= self.options.min_agreement => {
                (true, "it meets enough of the answers")
            }
            None => (false, "it meets too few of the answers"),
            Some(rivals) if acceptance.is_none() && agreement < rivals - self.options.gate_tolerance => {
                (false, "it meets fewer of the answers than its rival")
            }
            Some(_) => self.by_acceptance(acceptance).unwrap_or((true, "it keeps up with its rival")),
        };
        let verdict = model::Gate {
            agreement,
            passed,
            reason: Some(reason.into()),
            evidence: Some(EVIDENCE.into()),
            behind_best: Some(100.0 * (1.0 - kept)),
            texts: Some(lessons.len()),
            rival: rival.map(|rival| rival.model.version().into()),
            acceptance,
            ..model::Gate::default()
        };
        tracing::info!("step {}: {verdict}", snapshot.card.steps);
        snapshot.card.gate = Some(verdict);
        Ok(Outcome::Judged(Box::new(snapshot)))
    }
}
