//! Each version's precision and recall on the audited texts, and whether one is better than the one before it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::interval::{self, Estimate};
use crate::eval::Found;
use crate::eval::scores::Counts;
use crate::text::corpus::Labelled;

/// In points on either side: the interval that `more_texts` are for.
pub const GOAL: f64 = 5.0;
/// Versions whose F1 is surely nearer than this are as good as each other.
const LEVEL: f64 = 1.0;

#[derive(Serialize)]
pub struct AuditReport {
    pub texts: usize,
    pub versions: Vec<VersionScores>,
    /// Of each version with the one before it.
    pub comparisons: Vec<Comparison>,
}

#[derive(Serialize)]
pub struct VersionScores {
    pub version: String,
    #[serde(flatten)]
    pub overall: AuditScores,
    pub types: BTreeMap<String, AuditScores>,
}

#[derive(Serialize)]
pub struct AuditScores {
    /// None where nothing was found.
    pub precision: Option<Estimate>,
    /// None where there was nothing to find.
    pub recall: Option<Estimate>,
    #[serde(flatten)]
    pub counts: Counts,
    /// Until both are known to within [`GOAL`].
    pub more_texts: usize,
}

#[derive(Serialize)]
pub struct Comparison {
    pub from: String,
    pub to: String,
    pub f1_gain: Estimate,
    /// Until it is clear which is better, if the gain stays as it is. 0 if that is settled.
    pub more_texts: usize,
}

impl AuditReport {
    /// Each version comes with its entities in each of the `gold` texts.
    pub fn new(gold: &[Labelled], versions: &[(String, Vec<Vec<Found>>)]) -> Self {
        let gold_types = gold.iter().flat_map(|text| &text.entities).map(|(_, name)| name);
        let mut report = Self { texts: gold.len(), versions: Vec::new(), comparisons: Vec::new() };
        for (version, found) in versions {
            let types = BTreeSet::from_iter(gold_types.clone().chain(found.iter().flatten().map(|one| &one.r#type)));
            let of_type = |name: &String| (name.clone(), AuditScores::of(&count(gold, found, Some(name))));
            let (overall, types) =
                (AuditScores::of(&count(gold, found, None)), types.into_iter().map(of_type).collect());
            report.versions.push(VersionScores { version: version.clone(), overall, types });
        }
        for [(from, before), (to, after)] in versions.array_windows() {
            let f1 = |counts: Counts| (2 * counts.correct, counts.gold + counts.predicted);
            let pairs = count(gold, before, None).into_iter().zip(count(gold, after, None));
            let Some(f1_gain) = interval::difference(&Vec::from_iter(pairs.map(|(a, b)| [f1(a), f1(b)]))) else {
                continue;
            };
            let more_texts = interval::more_texts(gold.len(), f1_gain.margin(), f1_gain.value.abs().max(LEVEL));
            report.comparisons.push(Comparison { from: from.clone(), to: to.clone(), f1_gain, more_texts });
        }
        report
    }
}

impl AuditScores {
    fn of(texts: &[Counts]) -> Self {
        let precision = interval::share(texts.iter().map(|text| (text.correct, text.predicted)));
        let recall = interval::share(texts.iter().map(|text| (text.correct, text.gold)));
        let margin = precision.iter().chain(&recall).map(|one| one.margin()).fold(0.0, f64::max);
        let counts = texts.iter().copied().fold(Counts::default(), Counts::plus);
        Self { precision, recall, counts, more_texts: interval::more_texts(texts.len(), margin, GOAL) }
    }
}

/// For each text, of one type or of all.
fn count(gold: &[Labelled], found: &[Vec<Found>], only: Option<&String>) -> Vec<Counts> {
    let is_counted = |name: &String| only.is_none_or(|only| only == name);
    let of_a_text = |(text, found): (&Labelled, &Vec<Found>)| {
        let found = found.iter().filter(|one| is_counted(&one.r#type));
        Counts {
            gold: text.entities.iter().filter(|(_, name)| is_counted(name)).count(),
            correct: found.clone().filter(|one| text.type_at(one.span) == Some(&one.r#type)).count(),
            predicted: found.count(),
        }
    };
    gold.iter().zip(found).map(of_a_text).collect()
}
