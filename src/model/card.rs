//! Where a model came from, and what the gate made of it. `docs/models.md` describes each field.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Card {
    /// Texts learned from, with each replay counted.
    pub texts: u64,
    pub steps: u64,
    /// The same texts, with no replay counted.
    #[serde(default)]
    pub new_texts: u64,
    /// People's answers on those.
    #[serde(default)]
    pub answers: u64,
    /// The list that labelled the latest of them.
    pub kb_version: Option<String>,
    pub gate: Option<Gate>,
    /// The version that it had before `model import` or `model rollback`.
    pub imported_from: Option<String>,
    /// The version that `model rollback` put it in place of.
    pub replaces: Option<String>,
}

impl Card {
    pub fn has_passed(&self) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.passed)
    }
}

/// Figures run from 0 to 100. A card of format 1 has only the first two fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gate {
    /// F1 of the model alone against the labels, without the names that it finds where there is no label.
    pub agreement: f32,
    pub passed: bool,
    pub reason: Option<String>,
    /// `"gold"`, `"estimate"` or `"teacher"`: what the F1 figures are. With `"answers"` there are none.
    pub evidence: Option<String>,
    pub texts: Option<usize>,
    pub f1: Option<f32>,
    /// The version that it was compared with, or `"list"`.
    pub rival: Option<String>,
    pub rival_f1: Option<f32>,
    /// How far it is below the best version so far, so that small losses cannot add up.
    pub behind_best: Option<f32>,
    pub unseen_recall: Option<f32>,
    /// Names found where there is no label, for every 100 labels.
    pub discoveries: Option<f32>,
    /// Needs gold labels.
    pub calibration_error: Option<f32>,
    /// Needs held-out answers.
    pub acceptance: Option<Acceptance>,
}

/// The share of spans asked about on which a person would give the model's own answer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Acceptance {
    pub answers: usize,
    /// By self-normalised inverse propensities.
    pub snips: Interval,
    pub doubly_robust: Interval,
    /// Doubly robust, on the same answers.
    pub rival: Option<f32>,
}

/// An estimate, and bounds that hold the truth 95 times in 100.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Interval {
    pub value: f32,
    pub low: f32,
    pub high: f32,
}

impl Interval {
    pub fn holds(&self, value: f32) -> bool {
        (self.low..=self.high).contains(&value)
    }
}

impl Display for Gate {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}", if self.passed { "passed" } else { "held back" })?;
        self.reason.iter().try_for_each(|reason| write!(out, ", as {reason}"))?;
        write!(out, " (agreement {:.1}", self.agreement)?;
        if let Self { f1: Some(f1), rival_f1: Some(rival_f1), rival: Some(rival), evidence: Some(evidence), .. } = self
        {
            write!(out, "; F1 by {evidence} {f1:.1}, {rival} {rival_f1:.1}")?;
        }
        if let Some(Acceptance { doubly_robust: Interval { value, low, high }, answers, .. }) = self.acceptance {
            write!(out, "; acceptance {value:.1}, from {low:.1} to {high:.1}, on {answers} answers")?;
        }
        write!(out, ")")
    }
}
