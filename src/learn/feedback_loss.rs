//! The doubly robust loss of "User-in-the-Loop Named Entity Recognition by Counterfactual Learning".
//!
//! A person judges only the classes shown. For the others, an imputation model σ stands in, with the weight ω.

use candle_core::{Result, Tensor};

use super::tensors::{EXCLUDED, cross_entropy, log_softmax, log_sum_exp, probabilities, table};
use crate::model::NO_ENTITY;

#[derive(Clone)]
pub struct Observed {
    /// None for "an entity, but of no type shown".
    pub chosen: Option<usize>,
    pub shown: Vec<usize>,
    pub uniform: bool,
}

impl Observed {
    /// "No entity" is always on offer, and whoever names a type that was not shown has had them all in mind.
    fn judged(&self, class: usize) -> bool {
        let offered = |class| class == NO_ENTITY || self.shown.contains(&class);
        offered(class) || self.chosen.is_some_and(|chosen| !offered(chosen))
    }

    pub fn allows(&self, class: usize) -> bool {
        self.chosen.map_or(!self.judged(class), |chosen| chosen == class)
    }
}

/// `−log` of the chance of the answer. For a pick this is the paper's `Σ_shown CE(o, answer)`. For `none` the paper's
/// term is zero; ours keeps what the answer says, which is that the span has one of the types not shown.
fn surprise(logits: &Tensor, answers: &[Observed]) -> Result<Tensor> {
    let classes = logits.dim(1)?;
    // With every type shown, `none` means a type that the model lacks, and teaches it nothing.
    let says_nothing = |answer: &Observed| !(0..classes).any(|class| answer.allows(class));
    let mask = table(
        logits,
        |row, class| if answers[row].allows(class) || says_nothing(&answers[row]) { 0.0 } else { EXCLUDED },
    )?;
    log_sum_exp(&(log_softmax(logits)? + mask)?)?.squeeze(1)?.neg()
}

/// For each answer, `Σ_shown (CE(o, answer) − ω·CE(o, σ)) + Σ_all ω·CE(o, σ)`, plus σ's own loss on uniform lists.
pub fn doubly_robust(logits: &Tensor, imputation_logits: &Tensor, answers: &[Observed], omega: f32) -> Result<Tensor> {
    let sigma = probabilities(imputation_logits)?;
    let imputed = table(logits, |row, class| if answers[row].judged(class) { 0.0 } else { omega * sigma[row][class] })?;
    let unbiased = Tensor::from_iter(answers.iter().map(|answer| f32::from(answer.uniform)), logits.device())?;
    (surprise(logits, answers)? + cross_entropy(logits, &imputed)?)?
        + (surprise(imputation_logits, answers)? * unbiased)?
}

#[cfg(test)]
mod tests {
    use candle_core::Var;

    use super::super::tests::{assert_gradient, logits_of};
    use super::*;
    use crate::kernels::testing::assert_close;

    const O: [f32; 4] = [0.1, 0.2, 0.3, 0.4];
    const SIGMA: [f32; 4] = [0.05, 0.15, 0.5, 0.3];

    fn observed(chosen: Option<usize>, shown: &[usize], uniform: bool) -> Observed {
        Observed { chosen, shown: shown.to_vec(), uniform }
    }

    #[test]
    fn each_kind_of_answer_has_the_value_of_the_formula() -> Result<()> {
        let imputed = |class: usize| -0.1 * SIGMA[class] * O[class].ln();
        let all_less_shown = (0..4).map(imputed).sum::<f32>() - imputed(0) - imputed(1);
        for (what, answer, expected) in [
            ("pick", observed(Some(1), &[1], false), -O[1].ln() + all_less_shown),
            ("pick from a uniform list", observed(Some(1), &[1], true), -O[1].ln() + all_less_shown - SIGMA[1].ln()),
            ("no entity", observed(Some(0), &[1], false), -O[0].ln() + all_less_shown),
            ("none", observed(None, &[1], false), -(O[2] + O[3]).ln() + all_less_shown),
            ("correction", observed(Some(3), &[1], false), -O[3].ln()),
            ("missed", observed(Some(2), &[], false), -O[2].ln()),
        ] {
            let loss = doubly_robust(&logits_of(&[O]), &logits_of(&[SIGMA]), &[answer], 0.1)?;
            assert_close(&loss.to_vec1()?, &[expected], 1e-5, what);
        }
        let nothing_left =
            doubly_robust(&logits_of(&[O]), &logits_of(&[SIGMA]), &[observed(None, &[1, 2, 3], true)], 0.1)?;
        assert!(nothing_left.to_vec1::<f32>()?[0].abs() < 1e-6);
        Ok(())
    }

    #[test]
    fn the_imputation_model_learns_from_uniform_lists_alone() -> Result<()> {
        let sigma = Var::from_tensor(&logits_of(&[SIGMA, SIGMA]))?;
        let answers = [observed(Some(1), &[1], false), observed(Some(1), &[1], true)];
        let gradients = doubly_robust(&logits_of(&[O, O]), &sigma, &answers, 0.1)?.sum_all()?.backward()?;
        let gradient = gradients.get(&sigma).unwrap().flatten_all()?.to_vec1()?;
        assert_close(&gradient, &[0.0, 0.0, 0.0, 0.0, 0.05, -0.85, 0.5, 0.3], 1e-5, "gradient");
        Ok(())
    }

    #[test]
    fn the_gradient_matches_finite_differences() {
        let answers = [
            observed(Some(1), &[1], true),
            observed(None, &[2], false),
            observed(Some(0), &[], false),
            observed(Some(2), &[1], false),
        ];
        assert_gradient(|x| doubly_robust(x, &logits_of(&[[0.2, 0.5, 0.3]; 4]), &answers, 0.5));
    }
}
