//! Which answered texts a round takes.

use std::collections::HashMap;

use chrono::Utc;

use super::{AnswerSet, AnsweredText};
use crate::feedback::{Example, count_refusals};

/// How often a round repeats a recently answered text, where there is room.
const COPIES: usize = 4;
/// A pick that had less chance than this of being on offer stands for many that were not.
const LUCKY: f32 = 0.5;
/// A refusal marks a mistake but says less than a pick, so its text comes early until this many rounds have
/// had it, the first included.
const REFUSAL_PASSES: u32 = 3;

#[derive(Clone, Copy)]
pub struct ReplayLimits {
    pub round_texts: usize,
    /// How many rounds a text is due in.
    pub passes: u32,
    /// The loss learns from `none`.
    pub favours_refusals: bool,
}

/// Replay takes these in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    LuckyPick,
    Refusal,
    Ordinary,
}

impl AnsweredText {
    fn priority(&self, limits: ReplayLimits) -> Priority {
        let wants_refusals = self.uses < REFUSAL_PASSES && limits.favours_refusals;
        match () {
            () if self.uses >= limits.passes => Priority::Ordinary,
            () if self.admitted().any(|answer| answer.propensity() < LUCKY) => Priority::LuckyPick,
            () if wants_refusals && count_refusals(self.admitted()) > 0 => Priority::Refusal,
            () => Priority::Ordinary,
        }
    }
}

impl AnswerSet {
    /// Texts used in fewer than `passes` rounds.
    pub fn unfinished(&self, passes: u32) -> usize {
        self.learnable().filter(|answered| answered.uses < passes).count()
    }

    pub fn has_new(&self) -> bool {
        self.unfinished(1) > 0
    }

    pub fn limit_uses(&mut self, most: u32) {
        self.by_text.values_mut().for_each(|answered| answered.uses = answered.uses.min(most));
    }

    /// Makes the texts new again on which one of `types` was picked.
    pub fn renew_picks_of(&mut self, types: &[String]) {
        let is_one = |name: &str| types.iter().any(|one| one == name);
        let picked =
            self.by_text.values_mut().filter(|one| one.answers().any(|answer| answer.picked().is_some_and(is_one)));
        picked.for_each(|answered| answered.uses = 0);
    }

    /// New texts may fill the whole round. Replayed ones fill it to a half, or get a quarter as much as the new
    /// ones if that is more. Each says whether it is new.
    pub fn take(&mut self, limits: ReplayLimits) -> Vec<(Example, bool)> {
        self.assess();
        let (size, passes, now) = (limits.round_texts, limits.passes, Utc::now());
        let unheld = self.by_text.iter_mut().filter(|(key, _)| !self.held.contains(key));
        let learnable = unheld.map(|(_, one)| one).filter(|one| !one.is_ignored());
        let (new, mut old): (Vec<_>, Vec<_>) = learnable.partition(|answered| answered.uses == 0);
        old.sort_by_cached_key(|one| (one.priority(limits), one.uses, one.turn));

        let (mut chosen, mut filled) = (Vec::new(), 0);
        for answered in by_turns_of_users(new) {
            if filled < size {
                filled += answered.example.cost();
                chosen.push(answered);
            }
        }
        let limit = size.div_ceil(2).max(filled + filled.min(size) / 4);
        for answered in old {
            let after = filled + answered.example.cost();
            // Once a very long text has had its passes, it may no longer crowd out the rest.
            if filled < limit && (answered.uses < passes || after <= size / 4) {
                filled = after;
                chosen.push(answered);
            }
        }

        let copies = (size / 4 / filled.max(1)).clamp(1, COPIES);
        let repeated = |answered: &mut AnsweredText| {
            answered.uses = answered.uses.saturating_add(1);
            for (_, answer) in answered.answers.iter_mut().filter(|(_, answer)| !answer.state.is_refused) {
                answer.state.learned.get_or_insert(now);
            }
            let copies = if answered.uses <= passes { copies } else { 1 };
            (0..copies).map(|copy| (answered.example.clone(), answered.uses == 1 && copy == 0)).collect::<Vec<_>>()
        };
        chosen.into_iter().flat_map(repeated).collect()
    }
}

/// Each user's oldest text, then each one's next, so that nobody waits behind another's flood.
fn by_turns_of_users(mut texts: Vec<&mut AnsweredText>) -> Vec<&mut AnsweredText> {
    texts.sort_by_key(|answered| answered.turn);
    let mut counts = HashMap::new();
    let mut ranked: Vec<_> = (texts.into_iter())
        .map(|answered| {
            let user = answered.last_user().map(String::from);
            (*counts.entry(user).and_modify(|count| *count += 1).or_insert(0), answered)
        })
        .collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, answered)| answered).collect()
}
