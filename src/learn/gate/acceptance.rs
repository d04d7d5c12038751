//! How often people would agree with a model, from their answers on another model's lists.
//!
//! An answer judges the model's prediction only if that was on offer, so it stands for those where it was not.

use crate::feedback::{Answer, Choice};
use crate::learn::TrainingItem;
use crate::model::{Acceptance, Decoding, Interval, Model, Scorer, TextLogits, entities};

/// Fewer say too little to be worth holding back.
pub const LEAST_ANSWERS: usize = 50;
const Z: f64 = 1.96;
/// A prediction with less chance than this of being on offer is judged too seldom for the answers to show its spread.
const SELDOM: f64 = 0.5;
/// So its squared error leans to this, as if two more answers had it.
const PRIOR_ERROR: f64 = 0.4;
const PRIOR_ANSWERS: f64 = 2.0;

/// What a model makes of an answered span.
#[derive(Clone)]
pub struct Prediction {
    /// None for "no entity".
    pub r#type: Option<String>,
    pub probability: f32,
}

/// What a model makes of an answered text.
pub struct Predictions {
    /// One for each answer.
    pub on_answers: Vec<Prediction>,
    /// The entities that it finds and nobody has rejected.
    pub unrejected: usize,
}

/// `logits` are from [`TrainingItem::logits`].
pub fn predict(model: &Model, decoding: Decoding, items: &[TrainingItem], logits: &[TextLogits]) -> Vec<Predictions> {
    let mut predictions = Vec::new();
    for (item, logits) in items.iter().zip(logits) {
        let scored = decoding.decode(&logits.spans, &item.marked_spans());
        let found = entities(&scored);
        let prediction = |answer: &Answer| match found.binary_search_by_key(&answer.span, |one| one.0) {
            Ok(at) => Prediction { r#type: Some(model.types()[found[at].1].clone()), probability: found[at].2 },
            Err(_) => {
                let of_types = scored.iter().filter(|one| one.span == answer.span).flat_map(|one| &one.probabilities);
                Prediction { r#type: None, probability: 1.0 - of_types.sum::<f32>() }
            }
        };
        let is_rejected = |span| item.answers.iter().any(|one| one.span == span && one.choice == Choice::NotEntity);
        let unrejected = found.iter().filter(|one| !is_rejected(one.0)).count();
        predictions.push(Predictions { on_answers: item.answers.iter().map(prediction).collect(), unrejected });
    }
    predictions
}

struct Trial {
    /// Its text's number.
    text: usize,
    /// That the prediction had of being on offer.
    chance: f64,
    /// 1 or 0, if it was.
    reward: Option<f64>,
    expected: f64,
}

impl Trial {
    fn of(text: usize, answer: &Answer, prediction: &Prediction, types: usize) -> Self {
        let reward = Some(f64::from(answer.is_met_by(prediction.r#type.as_ref())));
        let (chance, reward) = match prediction.r#type.as_deref().map_or(Some(1.0), |name| answer.propensity_of(name)) {
            Some(chance) => (f64::from(chance).max(f64::EPSILON), reward),
            // Mostly a top type, whose absence the weights of the others allow for.
            None if answer.uniform => (1.0, None),
            // What the top types lack of certainty is shared among the rest.
            None => {
                let left: f32 = answer.propensities.iter().map(|propensity| 1.0 - propensity).sum();
                (f64::from(left) / types.saturating_sub(answer.shown.len()).max(1) as f64, None)
            }
        };
        Self { text, chance, reward, expected: prediction.probability.into() }
    }

    fn is_seldom(&self) -> bool {
        self.chance < SELDOM
    }
}

/// How many predictions had little chance. A uniform list that lacks a prediction hides its chance, so those count pro
/// rata.
fn count_seldom(trials: &[Trial]) -> f64 {
    let count = |test: fn(&Trial) -> bool| trials.iter().filter(|trial| test(trial)).count() as f64;
    let hidden = count(|trial| trial.chance >= 1.0 && trial.reward.is_none());
    count(Trial::is_seldom) * (1.0 + hidden / count(|trial| trial.chance < 1.0).max(1.0))
}

/// None with too few answers whose propensities are known. `types` is how many the lists were drawn from.
pub fn estimate<'a>(texts: impl Iterator<Item = (&'a [Answer], &'a [Prediction])>, types: usize) -> Option<Acceptance> {
    let mut trials = Vec::new();
    for (text, (answers, predictions)) in texts.enumerate() {
        let known = answers.iter().zip(predictions).filter(|(answer, _)| !answer.propensities.is_empty());
        trials.extend(known.map(|(answer, prediction)| Trial::of(text, answer, prediction, types)));
    }
    if trials.len() < LEAST_ANSWERS {
        return None;
    }
    let all_seldom = count_seldom(&trials);
    // The few that were judged stand for no more such predictions than there are, or one answer would swing the
    // estimate.
    let judged = trials.iter().filter(|trial| trial.is_seldom() && trial.reward.is_some());
    let damping = (all_seldom / judged.map(|trial| trial.chance.recip()).sum::<f64>()).min(1.0);
    let weight = |trial: &Trial| if trial.is_seldom() { damping } else { 1.0 } / trial.chance;
    let weighed = |term: &dyn Fn(&Trial, f64) -> f64| -> f64 {
        trials.iter().filter_map(|trial| Some(term(trial, trial.reward?) * weight(trial))).sum()
    };
    let snips = weighed(&|_, reward| reward) / weighed(&|_, _| 1.0).max(f64::EPSILON);
    let expected: f64 = trials.iter().map(|trial| trial.expected).sum();
    let doubly_robust = (expected + weighed(&|trial, reward| reward - trial.expected)) / trials.len() as f64;
    Some(Acceptance {
        answers: trials.len(),
        snips: interval(&trials, all_seldom, snips, |_| snips),
        doubly_robust: interval(&trials, all_seldom, doubly_robust, |trial| trial.expected),
        rival: None,
    })
}

/// The variance is that of a sample in which every prediction is judged, plus what the draw of the lists adds, and
/// what comes of one text's answers going together.
fn interval(trials: &[Trial], all_seldom: f64, value: f64, baseline: impl Fn(&Trial) -> f64) -> Interval {
    let (count, value) = (trials.len() as f64, value.clamp(0.0, 1.0));
    let error = |trial: &Trial| Some((trial.reward? - baseline(trial)).powi(2));
    let (seldom, often): (Vec<_>, Vec<_>) = trials.iter().partition(|trial| trial.is_seldom());
    let errors: Vec<_> = seldom.iter().filter_map(|trial| error(trial)).collect();
    let typical = (errors.iter().sum::<f64>() + PRIOR_ANSWERS * PRIOR_ERROR) / (errors.len() as f64 + PRIOR_ANSWERS);
    // Even predictions that are never judged can be wrong by no more than all of them.
    let of_known: f64 = seldom.iter().map(|trial| typical * (1.0 / trial.chance - 1.0).min(all_seldom)).sum();
    let of_seldom = of_known * all_seldom / seldom.len().max(1) as f64;
    let of_often: f64 =
        often.iter().filter_map(|trial| Some(error(trial)? * (1.0 - trial.chance) / trial.chance.powi(2))).sum();
    let shared = |of_text: &[Trial]| {
        let offsets = of_text.iter().map(|trial| trial.reward.unwrap_or(baseline(trial)) - value);
        offsets.clone().sum::<f64>().powi(2) - offsets.map(|offset| offset * offset).sum::<f64>()
    };
    let of_texts = trials.chunk_by(|a, b| a.text == b.text).map(shared).sum::<f64>().max(0.0);
    // Agresti and Coull's, which is not 0 where all answers agree.
    let share = (count * value + 2.0) / (count + 4.0);
    let margin = Z * (share * (1.0 - share) / count + (of_seldom + of_often + of_texts) / count.powi(2)).sqrt();
    let [value, low, high] = [value, value - margin, value + margin].map(|x| 100.0 * x.clamp(0.0, 1.0) as f32);
    Interval { value, low, high }
}

#[cfg(test)]
mod tests {
    use std::slice::from_ref;

    use rand::prelude::*;

    use super::*;
    use crate::text::ByteSpan;

    const TYPES: [&str; 6] = ["A", "B", "C", "D", "E", "F"];

    /// The old model lists A and B. The new one strays from A in this share of spans, and is then right half of the
    /// time. Otherwise it is right 8 times in 10, though it always thinks so.
    fn trial(explore: f32, strays: f64, rng: &mut impl Rng) -> (Answer, Prediction) {
        let (prediction, right) = if rng.random_bool(strays) { ("D", 0.5) } else { ("A", 0.8) };
        let truth = if rng.random_bool(right) { prediction } else { "B" };
        let uniform = rng.random::<f32>() < explore;
        let shown: Vec<_> = if uniform { TYPES.choose_multiple(rng, 2).copied().collect() } else { vec!["A", "B"] };
        let propensities = shown.iter().map(|&name| explore / 3.0 + (1.0 - explore) * f32::from(name < "C")).collect();
        let choice = if shown.contains(&truth) { Choice::Pick(truth.into()) } else { Choice::NoneShown };
        let answer = Answer { uniform, propensities, ..Answer::of(ByteSpan { start: 0, end: 1 }, "", choice, &shown) };
        (answer, Prediction { r#type: Some(prediction.into()), probability: 0.95 })
    }

    fn estimate_of(answers: usize, explore: f32, strays: f64, rng: &mut impl Rng) -> Option<[Interval; 2]> {
        estimate_from(&Vec::from_iter((0..answers).map(|_| trial(explore, strays, rng))))
    }

    fn estimate_from(log: &[(Answer, Prediction)]) -> Option<[Interval; 2]> {
        estimate(log.iter().map(|(answer, prediction)| (from_ref(answer), from_ref(prediction))), TYPES.len())
            .map(|one| [one.snips, one.doubly_robust])
    }

    #[test]
    fn both_intervals_hold_the_true_rate_in_nine_trials_of_ten() {
        let mut rng = StdRng::seed_from_u64(0);
        let cases =
            [(60, 0.1, 0.0), (200, 0.1, 0.03), (200, 0.1, 0.1), (1000, 0.1, 0.4), (200, 0.0, 0.2), (200, 1.0, 0.1)];
        for (answers, explore, strays) in cases {
            let truth = 80.0 - 30.0 * strays as f32;
            let trials: Vec<_> = (0..400).filter_map(|_| estimate_of(answers, explore, strays, &mut rng)).collect();
            let held = [0, 1].map(|kind| trials.iter().filter(|both| both[kind].holds(truth)).count());
            assert!(held.iter().all(|&held| held >= 360), "{held:?} of 400 with {answers}, {explore}, {strays}");
        }
    }

    #[test]
    fn one_answer_on_a_seldom_offered_guess_moves_the_estimate_by_no_more_than_such_guesses_share() {
        let rng = &mut StdRng::seed_from_u64(0);
        let mut log: Vec<_> = (0..200).map(|at| trial(0.0, f64::from(at < 4), rng)).collect();
        let values = |log: &[(Answer, Prediction)]| estimate_from(log).unwrap().map(|interval| interval.value);
        let before = values(&log);
        let refusal = Answer::of(ByteSpan { start: 0, end: 1 }, "", Choice::NoneShown, &["D", "E"]);
        log[0].0 = Answer { uniform: true, propensities: vec![0.02; 2], ..refusal };
        for (before, after) in before.into_iter().zip(values(&log)) {
            assert!((1.0..=2.0).contains(&(before - after)), "from {before} to {after}");
        }
    }

    #[test]
    fn many_users_on_one_span_narrow_the_interval_no_more_than_one() {
        let mut rng = StdRng::seed_from_u64(0);
        let log: Vec<_> = (0..200).map(|_| trial(0.0, 0.0, &mut rng)).collect();
        let [alone, crowded] = [1, 20].map(|users| {
            let texts: Vec<_> = log
                .iter()
                .map(|(answer, prediction)| (vec![answer.clone(); users], vec![prediction.clone(); users]))
                .collect();
            let snips =
                estimate(texts.iter().map(|(answers, predictions)| (&answers[..], &predictions[..])), 6).unwrap().snips;
            snips.high - snips.low
        });
        assert!((crowded / alone - 1.0).abs() < 0.1, "{alone} and {crowded}");
    }

    #[test]
    fn many_answers_find_the_rate_closely_and_few_give_no_estimate() {
        let mut rng = StdRng::seed_from_u64(0);
        for Interval { value, low, high } in estimate_of(200_000, 0.1, 0.4, &mut rng).unwrap() {
            assert!((value - 68.0).abs() < 1.5 && high - low < 3.0, "{value} from {low} to {high}");
        }
        assert!(estimate_of(LEAST_ANSWERS - 1, 0.1, 0.4, &mut rng).is_none());
    }
}
