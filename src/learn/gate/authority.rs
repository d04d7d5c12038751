//! The types on which a model has shown that it may overrule the list.

use std::collections::{BTreeMap, BTreeSet};

use crate::exam::Report;
use crate::learn::answers::Dispute;
use crate::learn::estimate::{Figures, Recall};
use crate::model::Authority;

/// It knows a type once it finds this share of the labels, less a standard error, among at least this many.
const LEAST_RECALL: f32 = 0.7;
const LEAST_LABELS: f32 = 20.0;
/// One answer may be about one context, or be a slip.
const LEAST_ANSWERS_AGAINST_A_NAME: usize = 2;

/// With too few labels to tell, it knows what `before` did, unless those few speak against that.
pub fn known_types(figures: &Figures, types: &[String], before: Option<&Authority>) -> BTreeSet<String> {
    let knows = |name: &&String| {
        let was_known = before.is_some_and(|before| before.has_shown_that_it_knows(name));
        let Some(&Recall { all, found }) = figures.by_type.get(*name) else { return was_known };
        let error = (LEAST_RECALL * (1.0 - LEAST_RECALL) / all).sqrt();
        match was_known {
            // Without this margin, a type near the bar would come and go with each version.
            true => found / all + error >= LEAST_RECALL,
            false => all >= LEAST_LABELS && found / all - error >= LEAST_RECALL,
        }
    };
    types.iter().filter(knows).cloned().collect()
}

/// Where a gold file has enough of a type, it has the last word: the model knows it if it does as well as the list.
pub fn correct_by_gold(known: &mut BTreeSet<String>, with_model: &Report, list_alone: &Report) {
    for (name, ours) in with_model.types.iter().filter(|(_, ours)| ours.counts.gold as f32 >= LEAST_LABELS) {
        match ours.f1 > 0.0 && list_alone.types.get(name).is_none_or(|list| ours.f1 >= list.f1) {
            true => known.insert(name.clone()),
            false => known.remove(name),
        };
    }
}

pub fn disputed_names(disputes: &BTreeMap<String, Dispute>, known: &BTreeSet<String>) -> BTreeSet<String> {
    let is_needed = |dispute: &Dispute| {
        dispute.answers >= LEAST_ANSWERS_AGAINST_A_NAME && dispute.listed_types.iter().any(|name| !known.contains(name))
    };
    disputes.iter().filter(|(_, dispute)| is_needed(dispute)).map(|(name, _)| name.clone()).collect()
}
