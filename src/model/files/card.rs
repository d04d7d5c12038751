//! Where a model came from, and what the gate made of it. `docs/storage.md` describes each field.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer, Serialize};

/// The one kind of evidence on which a figure is F1.
pub const GOLD: &str = "gold";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Card {
    /// Texts learned from, with each replay counted.
    pub texts: u64,
    pub steps: u64,
    /// The same texts, with no replay counted.
    pub new_texts: u64,
    /// People's answers on those.
    pub answers: u64,
    /// The list that labelled the latest of them.
    pub kb_version: Option<String>,
    /// Those of its types that came from a list, and leave with it. None in a card that does not say.
    #[serde(default)]
    pub list_types: Option<BTreeSet<String>>,
    #[serde(default, deserialize_with = "with_estimates_renamed")]
    pub gate: Option<GateReport>,
    /// The version that it had before `model import` or `model rollback`.
    pub imported_from: Option<String>,
    /// The version that `model rollback` put it in place of.
    pub replaces: Option<String>,
    /// After a rollback, when the version that it is a copy of was created.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original_created: Option<DateTime<Utc>>,
    /// If the trainer rolled back by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Rollback>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rollback {
    pub reason: String,
    /// Otherwise the answers at fault are not known, and all that it undoes are suspended.
    pub undoes_revoked_answers: bool,
}

/// Stored cards may have an estimate under the name of F1.
fn with_estimates_renamed<'de, D: Deserializer<'de>>(stored: D) -> Result<Option<GateReport>, D::Error> {
    let mut gate = Option::<GateReport>::deserialize(stored)?;
    if let Some(gate) = &mut gate
        && gate.evidence.as_deref() != Some(GOLD)
    {
        gate.fit = gate.f1.take().or(gate.fit);
        gate.rival_fit = gate.rival_f1.take().or(gate.rival_fit);
    }
    Ok(gate)
}

impl Card {
    /// Without what an import or a rollback has noted.
    pub fn without_its_past(self) -> Self {
        Self { imported_from: None, replaces: None, original_created: None, rollback: None, ..self }
    }

    /// The version that was better when this one passed. A model that a person chose starts anew.
    pub fn best(&self) -> Option<&str> {
        if self.imported_from.is_some() {
            return None;
        }
        self.gate.as_ref()?.best.as_deref()
    }

    pub fn has_passed(&self) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.passed)
    }
}

/// What the gate measured and decided. Figures run from 0 to 100.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GateReport {
    /// How closely the model alone gives back the labels, without the names that it finds where there is no label.
    pub agreement: f32,
    pub passed: bool,
    pub reason: Option<String>,
    /// `"gold"`, `"estimate"` or `"teacher"`: what it was scored on. With `"answers"` there is no score.
    pub evidence: Option<String>,
    pub texts: Option<usize>,
    /// On a gold file.
    pub f1: Option<f32>,
    /// How well it fits the list's labels or its teacher's. That is no measure of accuracy.
    pub fit: Option<f32>,
    /// The version that it was compared with, or `"list"`.
    pub rival: Option<String>,
    pub rival_f1: Option<f32>,
    pub rival_fit: Option<f32>,
    /// The best version so far, unless that is this one.
    pub best: Option<String>,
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

impl GateReport {
    /// Its F1 or its fit, under the name that people are shown.
    pub fn score(&self) -> Option<(&'static str, f32)> {
        match self.evidence.as_deref()? {
            GOLD => Some(("gold F1", self.f1?)),
            "teacher" => Some(("teacher fit", self.fit?)),
            _ => Some(("list fit", self.fit?)),
        }
    }
}

impl Display for GateReport {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}", if self.passed { "passed" } else { "held back" })?;
        if let Some(reason) = &self.reason {
            write!(out, ", as {reason}")?;
        }
        write!(out, " (agreement {:.1}", self.agreement)?;
        if let Some((name, score)) = self.score()
            && let Some(rival) = &self.rival
            && let Some(theirs) = self.rival_f1.or(self.rival_fit)
        {
            write!(out, "; {name} {score:.1}, against {theirs:.1} for {rival}")?;
        }
        if let Some(Acceptance { doubly_robust: Interval { value, low, high }, answers, .. }) = self.acceptance {
            write!(out, "; acceptance {value:.1}, from {low:.1} to {high:.1}, on {answers} answers")?;
        }
        write!(out, ")")
    }
}
