//! Which answered texts a round takes.

use std::collections::HashMap;

use chrono::{DateTime, Utc};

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
        if self.uses >= limits.passes {
            return Priority::Ordinary;
        }
        if self.admitted().any(|answer| answer.propensity() < LUCKY) {
            return Priority::LuckyPick;
        }
        if limits.favours_refusals && self.uses < REFUSAL_PASSES && count_refusals(self.admitted()) > 0 {
            return Priority::Refusal;
        }
        Priority::Ordinary
    }

    fn mark_used(&mut self, now: DateTime<Utc>) {
        self.uses = self.uses.saturating_add(1);
        for (_, answer) in self.answers.iter_mut().filter(|(_, answer)| !answer.state.is_refused) {
            answer.state.learned.get_or_insert(now);
        }
    }
}

/// The answered texts of one round.
pub struct Selection {
    /// Each with whether it is new. A text may come several times.
    pub texts: Vec<(Example, bool)>,
    /// Some answered text had passes left.
    pub were_due: bool,
}

impl AnswerSet {
    /// Texts used in fewer than `passes` rounds.
    pub fn due(&self, passes: u32) -> usize {
        self.learnable().filter(|answered| answered.uses < passes).count()
    }

    pub fn has_new(&self) -> bool {
        self.due(1) > 0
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
    /// ones if that is more.
    pub fn select(&mut self, limits: ReplayLimits) -> Selection {
        self.assess();
        let ReplayLimits { round_texts: size, passes, .. } = limits;
        let were_due = self.due(passes) > 0;
        let not_held_out = self.by_text.iter_mut().filter(|(key, _)| !self.held_out.contains(key));
        let learnable = not_held_out.map(|(_, one)| one).filter(|one| !one.is_ignored());
        let (new, mut old): (Vec<_>, Vec<_>) = learnable.partition(|answered| answered.uses == 0);
        old.sort_by_cached_key(|one| (one.priority(limits), one.uses, one.sequence));

        let (mut chosen, mut filled) = (Vec::new(), 0);
        for answered in round_robin_by_user(new) {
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

        let copies_of_due_texts = (size / 4 / filled.max(1)).clamp(1, COPIES);
        let (now, mut texts) = (Utc::now(), Vec::new());
        for answered in chosen {
            answered.mark_used(now);
            let copies = if answered.uses <= passes { copies_of_due_texts } else { 1 };
            texts.extend((0..copies).map(|copy| (answered.example.clone(), answered.uses == 1 && copy == 0)));
        }
        Selection { texts, were_due }
    }
}

/// Each user's oldest text, then each one's next, so that nobody waits behind another's flood.
fn round_robin_by_user(mut texts: Vec<&mut AnsweredText>) -> Vec<&mut AnsweredText> {
    texts.sort_by_key(|answered| answered.sequence);
    let mut counts = HashMap::<_, usize>::new();
    let mut ranked = Vec::new();
    for answered in texts {
        let count = counts.entry(answered.last_user().map(String::from)).or_default();
        ranked.push((*count, answered));
        *count += 1;
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, answered)| answered).collect()
}
