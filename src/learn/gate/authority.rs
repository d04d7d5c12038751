//! How far a model has shown, type by type, that it may depart from the list.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::fit::{LabelMetrics, TypeMetrics};
use crate::eval::Report;
use crate::feedback::Dispute;
use crate::model::{Authority, Level};

/// To gain a level, it must find this share of the type's labels, less a standard error, among at least so many.
/// Where a model contradicts a good list it is nearly always wrong, so the first bar is what that may cost.
const RECALL_TO_OVERRULE: f32 = 0.95;
const RECALL_TO_LENGTHEN: f32 = 0.7;
/// Of a pretrained model's names.
const RECALL_TO_TAKE_OVER: f32 = 0.9;
const LEAST_LABELS: f32 = 20.0;
/// A type with less than this share of the labels is a watch list, whose names must keep their ids. So a label that
/// is lengthened does not count as found.
const RARE: f32 = 0.05;
/// Of the labels that have one type, and of those that begin with a capital. See [`LevelFacts::has_only_the_list`].
const NEARLY_ALL: f32 = 0.8;
/// One answer may be about one context, or be a slip.
const LEAST_ANSWERS_AGAINST_A_NAME: usize = 2;
const MOST_DISPUTED_NAMES: usize = 5000;

/// What a model has shown on the labels.
pub struct LevelFacts<'a> {
    pub metrics: &'a LabelMetrics,
    /// It has not learned those texts.
    pub is_held_out: bool,
    /// It started from nothing, and has had no teacher and few answers. From a list of one type of proper name, such
    /// a model learns that any capitalised word is one, and the labels cannot show that it is wrong.
    pub has_only_the_list: bool,
    /// Those of its types that the list lacks.
    pub unlisted_types: &'a [String],
    /// That of the version before it.
    pub before: Option<&'a Authority>,
}

impl LevelFacts<'_> {
    pub fn levels(&self, types: &[String]) -> BTreeMap<String, Level> {
        types.iter().map(|name| (name.clone(), self.level(name))).collect()
    }

    /// Once a version has taken over from a pretrained model, the gate holds later ones to that version.
    pub fn defers_to_pretrained(&self) -> bool {
        let has_taken_over = self.before.is_some_and(|before| !before.defers_to_pretrained);
        let is_behind = |recall| !self.is_held_out || recall < RECALL_TO_TAKE_OVER;
        !has_taken_over && self.metrics.pretrained_recall().is_some_and(is_behind)
    }

    fn level(&self, name: &str) -> Level {
        // A type that is still being learned is given, doubtfully, to all sorts of words.
        if self.unlisted_types.iter().any(|unlisted| unlisted == name) {
            let is_settled = 2 * self.metrics.sure_of(name) >= self.metrics.found_as(name);
            return if is_settled { Level::Add } else { Level::AddSure };
        }
        let before = self.before.map(|before| before.levels.get(name).copied().unwrap_or(Level::Add));
        let Some(&TypeMetrics { labels, found, exact, capitalised }) = self.metrics.by_type.get(name) else {
            return before.unwrap_or(Level::AddSure);
        };
        let share = labels / self.metrics.labels();
        if self.has_only_the_list && share >= NEARLY_ALL && capitalised >= NEARLY_ALL * labels {
            return Level::Nothing;
        }
        // It knows its own texts by heart, and may take any new word for a name.
        if self.has_only_the_list && !self.is_held_out && before < Some(Level::Add) {
            return Level::AddSure;
        }
        let recall = if share < RARE { exact } else { found } / labels;
        let reaches = |level, bar: f32| {
            let error = (bar * (1.0 - bar) / labels).sqrt();
            match before >= Some(level) {
                // It keeps a level unless the labels speak against that, or one near the bar would come and go.
                true => recall + error >= bar,
                false => {
                    labels >= LEAST_LABELS && recall - error >= bar && (self.is_held_out || level < Level::Overrule)
                }
            }
        };
        // Agreeing with bootstrapped labels gives no grounds to doubt the list, from which they came.
        if reaches(Level::Overrule, RECALL_TO_OVERRULE) && !self.metrics.is_bootstrapped() {
            Level::Overrule
        } else if share < RARE {
            Level::AddSure
        } else if reaches(Level::Lengthen, RECALL_TO_LENGTHEN) {
            Level::Lengthen
        } else {
            Level::Add
        }
    }
}

/// Where a gold file has enough of a type, the level at which that scores best, and of equals the lowest.
pub fn levels_by_gold(report_at: impl Fn(Level) -> Result<Report>) -> Result<BTreeMap<String, Level>> {
    let mut best = BTreeMap::new();
    for level in [Level::Nothing, Level::AddSure, Level::Add, Level::Lengthen, Level::Overrule] {
        for (name, scores) in report_at(level)?.types {
            // A file on which adding names changes nothing is no reason to forbid it.
            let is_better = |&(_, f1): &(Level, f64)| scores.f1 > f1 || (scores.f1 == f1 && level <= Level::Add);
            if scores.counts.gold as f32 >= LEAST_LABELS && best.get(&name).is_none_or(is_better) {
                best.insert(name, (level, scores.f1));
            }
        }
    }
    Ok(best.into_iter().map(|(name, (level, _))| (name, level)).collect())
}

/// Those that the levels would leave to the list, the most answered first.
pub fn disputed_names(disputes: &BTreeMap<String, Dispute>, authority: &Authority) -> BTreeSet<String> {
    let is_needed = |dispute: &Dispute| {
        let stands = dispute.listed_types.iter().any(|name| authority.level(name) < Level::Overrule);
        stands && dispute.answers >= LEAST_ANSWERS_AGAINST_A_NAME
    };
    let mut names = Vec::from_iter(disputes.iter().filter(|(_, dispute)| is_needed(dispute)));
    names.sort_by_key(|(_, dispute)| Reverse(dispute.answers));
    names.into_iter().take(MOST_DISPUTED_NAMES).map(|(name, _)| name.clone()).collect()
}
