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
    /// `"gold"`, `"estimate"` or `"teacher"`: what the F1 figures are.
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
        write!(out, ")")
    }
}
