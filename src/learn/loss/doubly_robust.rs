//! The losses on answers: the doubly robust one of "User-in-the-Loop Named Entity Recognition by Counterfactual
//! Learning", its baselines, and ours.
//!
//! A person judges only the classes shown. For the others, an imputation model σ may stand in.

use candle_core::{Result, Tensor};
use serde::Deserialize;

use super::tensors::{EXCLUDED, cross_entropy, log_softmax, log_sum_exp, probabilities, table};
use crate::model::NO_ENTITY;

/// No pick weighs more than one over this.
const LEAST_PROPENSITY: f32 = 0.1;
/// A pick to which the model gives this share of an even chance is as likely a slip as not.
const SLIP: f32 = 0.2;

/// `docs/learning.md` has the formulas.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum FeedbackMethod {
    Combined,
    Vanilla,
    Shown,
    Ips,
    Imputation,
    Dr,
    Partial,
}

impl FeedbackMethod {
    /// In the paper's losses `none` is a term of zero. It does say that the span has one of the types not shown.
    pub fn learns_from_none(self) -> bool {
        matches!(self, Self::Combined | Self::Partial)
    }

    /// The weight of `−log` of the answer's chance, where the model has the probabilities `o`.
    fn weight_of(self, answer: &AnswerTarget, o: &[f32]) -> f32 {
        let Some(chosen) = answer.chosen else { return f32::from(self.learns_from_none()) };
        let inverse = answer.propensity.max(LEAST_PROPENSITY).recip();
        match self {
            Self::Imputation => 0.0,
            Self::Ips => inverse,
            // Once the model is good, most picks of a type that was seldom shown are slips.
            Self::Combined => 1.0 + (inverse - 1.0) * o[chosen] / (o[chosen] + SLIP / o.len() as f32),
            Self::Vanilla | Self::Shown | Self::Dr | Self::Partial => 1.0,
        }
    }

    /// The weight with which σ stands in for the person on `class`.
    fn imputes(self, answer: &AnswerTarget, class: usize, omega: f32) -> f32 {
        match self {
            Self::Imputation => 1.0,
            Self::Dr if !answer.judged(class) => omega,
            Self::Combined if answer.chosen.is_none() && !answer.judged(class) => omega,
            _ => 0.0,
        }
    }

    /// Whether a reading meets `answer` if it gives the span this type, breaks it, or does neither: 1, −1 or 0.
    /// Under the baselines a reading only places the names, and their own losses alone teach the types.
    pub fn reward(self, answer: &AnswerTarget, class: usize) -> f64 {
        match answer.chosen {
            Some(NO_ENTITY) => -1.0,
            _ if self.learns_from_none() => f64::from(answer.allows(class)),
            chosen => f64::from(chosen.is_some()),
        }
    }
}

#[derive(Clone)]
pub struct AnswerTarget {
    /// None for "an entity, but of no type shown".
    pub chosen: Option<usize>,
    pub shown: Vec<usize>,
    pub uniform: bool,
    /// The chance that what was chosen had of being on offer.
    pub propensity: f32,
    /// Below 1 for a user who has more than their share of the round.
    pub weight: f32,
}

impl AnswerTarget {
    #[cfg(test)]
    pub fn of(chosen: Option<usize>, shown: &[usize]) -> Self {
        Self { chosen, shown: shown.to_vec(), uniform: false, propensity: 1.0, weight: 1.0 }
    }

    /// "No entity" is always on offer, and whoever names a type that was not shown has had them all in mind.
    fn judged(&self, class: usize) -> bool {
        let offered = |class| class == NO_ENTITY || self.shown.contains(&class);
        offered(class) || self.chosen.is_some_and(|chosen| !offered(chosen))
    }

    fn allows(&self, class: usize) -> bool {
        self.chosen.map_or(!self.judged(class), |chosen| chosen == class)
    }
}

/// `−log` of the chance of each answer, times its `weight`. For a pick this is the paper's `Σ_shown CE(o, answer)`.
fn weighted_nll(logits: &Tensor, answers: &[AnswerTarget], weight: impl Fn(usize) -> f32) -> Result<Tensor> {
    let classes = logits.dim(1)?;
    // With every type shown, `none` means a type that the model lacks, and teaches it nothing.
    let says_nothing: Vec<_> = answers.iter().map(|answer| !(0..classes).any(|class| answer.allows(class))).collect();
    let mask =
        table(logits, |row, class| if says_nothing[row] || answers[row].allows(class) { 0.0 } else { EXCLUDED })?;
    let weights = Tensor::from_iter((0..answers.len()).map(|row| -answers[row].weight * weight(row)), logits.device())?;
    log_sum_exp(&(log_softmax(logits)? + mask)?)?.squeeze(1)? * weights
}

/// The loss of each answer, plus σ's own on uniform lists.
pub fn of_answers(
    method: FeedbackMethod,
    omega: f32,
    [logits, imputation_logits]: [&Tensor; 2],
    answers: &[AnswerTarget],
) -> Result<Tensor> {
    let (o, sigma) = (probabilities(logits)?, probabilities(imputation_logits)?);
    let imputed = table(logits, |row, class| {
        answers[row].weight * method.imputes(&answers[row], class, omega) * sigma[row][class]
    })?;
    let trains_sigma = |answer: &AnswerTarget| answer.uniform && (answer.chosen.is_some() || method.learns_from_none());
    (weighted_nll(logits, answers, |row| method.weight_of(&answers[row], &o[row]))? + cross_entropy(logits, &imputed)?)?
        + weighted_nll(imputation_logits, answers, |row| f32::from(trains_sigma(&answers[row])))?
}

#[cfg(test)]
mod tests {
    use FeedbackMethod::*;
    use candle_core::Var;
    use clap::ValueEnum;

    use super::super::testing::{assert_gradient, logits_of};
    use super::*;
    use crate::kernels::testing::assert_close;

    const O: [f32; 4] = [0.1, 0.2, 0.3, 0.4];
    const SIGMA: [f32; 4] = [0.05, 0.15, 0.5, 0.3];

    #[test]
    fn each_method_and_kind_of_answer_has_the_value_of_its_formula() -> Result<()> {
        let imputed = |class: usize| -SIGMA[class] * O[class].ln();
        let (all, unshown) = ((0..4).map(imputed).sum::<f32>(), 0.1 * (imputed(2) + imputed(3)));
        let pick = |propensity| AnswerTarget { propensity, ..AnswerTarget::of(Some(1), &[1]) };
        let (none, of_pick, of_none) = (AnswerTarget::of(None, &[1]), -O[1].ln(), -(O[2] + O[3]).ln());
        for (row, (method, answer, expected)) in [
            (Vanilla, pick(0.5), of_pick),
            (Vanilla, none.clone(), 0.0),
            (Shown, pick(0.5), of_pick),
            (Ips, pick(0.5), 2.0 * of_pick),
            (Ips, pick(0.01), 10.0 * of_pick),
            (Ips, none.clone(), 0.0),
            (Imputation, pick(0.5), all),
            (Dr, pick(0.5), of_pick + unshown),
            (Dr, AnswerTarget { uniform: true, ..pick(0.5) }, of_pick + unshown - SIGMA[1].ln()),
            (Dr, AnswerTarget::of(Some(0), &[1]), -O[0].ln() + unshown),
            (Dr, AnswerTarget { uniform: true, ..none.clone() }, unshown),
            (Dr, AnswerTarget::of(Some(3), &[1]), -O[3].ln()),
            (Dr, AnswerTarget::of(Some(2), &[]), -O[2].ln()),
            (Partial, pick(0.5), of_pick),
            (Partial, none.clone(), of_none),
            (Partial, AnswerTarget::of(None, &[1, 2, 3]), 0.0),
            (Combined, pick(0.5), (1.0 + 0.2 / 0.25) * of_pick),
            (Combined, none.clone(), of_none + unshown),
            (Combined, AnswerTarget { weight: 0.25, ..none }, 0.25 * (of_none + unshown)),
        ]
        .into_iter()
        .enumerate()
        {
            let loss = of_answers(method, 0.1, [&logits_of(&[O]), &logits_of(&[SIGMA])], &[answer])?;
            assert!((loss.to_vec1::<f32>()?[0] - expected).abs() < 1e-5, "row {row}: {loss} is not {expected}");
        }
        Ok(())
    }

    #[test]
    fn the_imputation_model_learns_from_uniform_lists_alone() -> Result<()> {
        let sigma = Var::from_tensor(&logits_of(&[SIGMA, SIGMA]))?;
        let answers = [false, true].map(|uniform| AnswerTarget { uniform, ..AnswerTarget::of(Some(1), &[1]) });
        let gradients = of_answers(Dr, 0.1, [&logits_of(&[O, O]), &sigma], &answers)?.sum_all()?.backward()?;
        let gradient = gradients.get(&sigma).unwrap().flatten_all()?.to_vec1()?;
        assert_close(&gradient, &[0.0, 0.0, 0.0, 0.0, 0.05, -0.85, 0.5, 0.3], 1e-5, "gradient");
        Ok(())
    }

    #[test]
    fn the_gradient_matches_finite_differences() {
        let answers = [
            AnswerTarget { uniform: true, weight: 0.5, ..AnswerTarget::of(Some(1), &[1]) },
            AnswerTarget::of(None, &[2]),
            AnswerTarget::of(Some(0), &[]),
            AnswerTarget::of(Some(2), &[1]),
        ];
        for &method in FeedbackMethod::value_variants() {
            assert_gradient(|x| of_answers(method, 0.5, [x, &logits_of(&[[0.2, 0.5, 0.3]; 4])], &answers));
        }
    }
}
