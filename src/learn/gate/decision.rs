//! The gate's decision: pure functions of the facts.

use crate::learn::Options;
use crate::model::{Acceptance, GOLD};

/// A first model needs this many labels to be evaluated on.
pub const LEAST_LABELS: usize = 10;
/// Fewer names than this are no measure of what a model has lost.
pub const LEAST_NAMES: usize = 20;
/// A candidate with less than this share of its incumbent's F1, agreement or names has collapsed.
const COLLAPSE: f32 = 0.5;
/// An incumbent below this has nothing to lose.
const LEAST_TO_COLLAPSE: f32 = 30.0;
/// Sure discoveries are taken on trust, but not a leap past this many times the incumbent's, plus one for each label.
const MOST_GROWTH: f32 = 3.0;
/// Each further answer that a candidate meets excuses a point of fit, but one user's only this many, and those of all
/// unproven users together only so many. The second also bounds what is excused of a collapse.
const MOST_EXCUSED_BY_A_USER: f32 = 3.0;
const MOST_EXCUSED_ON_TRUST: f32 = 10.0;
/// A type may lose this share of its names, beside the noise of counting them.
const LOSS_OF_A_TYPE: f32 = 0.1;
/// After this many new answers, each point of change past the free ones needs a further answer that is met.
const LEAST_ANSWERS_TO_EXPLAIN: usize = 20;
const FREE_CHANGE: f32 = 33.0;
/// A served model is evaluated again once this share of the answers that it learned since an earlier one has lost
/// trust.
const TAINTED: f32 = 0.25;

/// What scores are measured on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Basis {
    Gold,
    /// The list's matches that nobody has disputed.
    #[default]
    List,
    Teacher,
    Answers,
}

impl Basis {
    /// As cards have it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Gold => GOLD,
            Self::List => "estimate",
            Self::Teacher => "teacher",
            Self::Answers => "answers",
        }
    }
}

/// Scores and shares run from 0 to 100.
#[derive(Clone, Debug, Default)]
pub struct GateFacts {
    pub basis: Basis,
    /// That it was evaluated on.
    pub labels: usize,
    /// With the labels, or where there are none, with the answers.
    pub agreement: f32,
    /// With the newest version and then with the best one, or else with the list alone. Never empty.
    pub comparisons: Vec<Comparison>,
}

#[derive(Clone, Debug, Default)]
pub struct Comparison {
    /// None for the list.
    pub incumbent: Option<String>,
    pub score: Pair<f32>,
    pub incumbents_agreement: f32,
    /// For each label, once the incumbent has settled.
    pub discoveries: Option<Pair<f32>>,
    /// Where answers are all there is: the confirmed names that each finds, or else those that nobody rejected.
    pub names: Option<Pair<usize>>,
    pub types: Vec<TypeCount>,
    /// The share of the undisputed names on which the two differ, once the incumbent has settled.
    pub change: Option<f32>,
    /// Learned since the incumbent.
    pub new_answers: usize,
    pub support: Vec<UserSupport>,
    /// On answers that neither has learned.
    pub acceptance: Option<Acceptance>,
    /// The same without the user who has given most of them, so that nobody's answers are their own proof.
    pub acceptance_by_others: Option<Acceptance>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Pair<T> {
    pub ours: T,
    pub theirs: T,
}

impl<T> Pair<T> {
    pub fn map<U>(self, of: impl Fn(T) -> U) -> Pair<U> {
        Pair { ours: of(self.ours), theirs: of(self.theirs) }
    }

    pub fn try_map<U>(self, of: impl Fn(T) -> Option<U>) -> Option<Pair<U>> {
        Some(Pair { ours: of(self.ours)?, theirs: of(self.theirs)? })
    }
}

#[derive(Clone, Debug)]
pub struct TypeCount {
    pub name: String,
    pub found: Pair<usize>,
    /// Those are labelled names. Otherwise they are the names that each is sure of.
    pub is_labelled: bool,
}

/// How many more of one user's recent answers the candidate meets than its incumbent does.
#[derive(Clone, Copy, Debug)]
pub struct UserSupport {
    pub answers: f32,
    pub is_proven: bool,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// `best` is the version that stays the best so far, if the candidate does not take its place.
    Pass {
        reason: &'static str,
        best: Option<String>,
    },
    Hold(String),
    /// Training should start again from the last good model.
    Collapse(String),
}

pub fn decide(facts: &GateFacts, options: &Options) -> Decision {
    if let Some(reason) = facts.comparisons.iter().find_map(|one| one.collapse(facts)) {
        return Decision::Collapse(reason);
    }
    if is_off(facts, options) {
        return Decision::Pass { reason: "the gate is switched off", best: None };
    }
    if let Some(reason) = facts.comparisons.iter().find_map(|one| one.objection(facts, options)) {
        return Decision::Hold(reason);
    }
    let unbeaten = facts.comparisons.iter().filter(|one| one.incumbent.is_some() && !one.is_won(facts));
    let best = unbeaten.max_by(|a, b| a.behind().total_cmp(&b.behind())).and_then(|one| one.incumbent.clone());
    let reason = match facts.basis {
        _ if facts.comparisons.iter().all(|one| one.is_preferred(facts)) => "people would accept it more often",
        _ if facts.comparisons[0].incumbent.is_some() => "it keeps up with the best version",
        Basis::Answers => "it meets enough of the answers",
        _ => "it is at least as good as the list",
    };
    Decision::Pass { reason, best }
}

/// Why a version that is served is evaluated again.
#[derive(Clone, Copy, Debug)]
pub enum RollbackTrigger {
    /// The evidence has grown since it passed, at this distance behind the best version.
    NewEvidence { was_behind: f32 },
    /// It has learned this many answers that are no longer trusted.
    RevokedAnswers(usize),
}

/// Why the served version, whose `facts` these are, should give way to the earlier one that it is compared with.
pub fn reason_to_roll_back(facts: &GateFacts, trigger: RollbackTrigger, options: &Options) -> Option<String> {
    let (earlier, tolerance) = (facts.comparisons.first()?, options.gate_tolerance);
    match trigger {
        _ if is_off(facts, options) => None,
        RollbackTrigger::NewEvidence { .. } if earlier.is_preferred(facts) => None,
        RollbackTrigger::NewEvidence { .. } if is_rejected(earlier.acceptance_by_others, facts, 2.0 * tolerance) => {
            Some("people accept it less often".into())
        }
        // Twice the tolerance, or the noise of the held-out texts would send it back sooner or later.
        RollbackTrigger::NewEvidence { was_behind } => (earlier.behind() > was_behind + 2.0 * tolerance)
            .then(|| format!("it now scores {:.1} less", earlier.behind())),
        // Any difference is then more likely the work of the others.
        RollbackTrigger::RevokedAnswers(count) if (count as f32) < TAINTED * earlier.new_answers as f32 => None,
        RollbackTrigger::RevokedAnswers(count) => {
            let harm = earlier.harm_from_revoked(count, facts, tolerance)?;
            Some(format!("it has learned {count} answers that are no longer trusted, and {harm}"))
        }
    }
}

fn is_off(facts: &GateFacts, options: &Options) -> bool {
    facts.basis != Basis::Gold && options.min_agreement == 0.0
}

fn is_rejected(acceptance: Option<Acceptance>, facts: &GateFacts, tolerance: f32) -> bool {
    let is_below = |ours: Acceptance| ours.rival.is_some_and(|theirs| ours.doubly_robust.high < theirs - tolerance);
    facts.basis != Basis::Gold && acceptance.is_some_and(is_below)
}

impl Comparison {
    pub fn behind(&self) -> f32 {
        self.score.theirs - self.score.ours
    }

    /// The points of score that answers excuse, since they outrank the list and the teacher.
    fn allowance(&self, facts: &GateFacts) -> f32 {
        if matches!(facts.basis, Basis::Gold | Basis::Answers) {
            return 0.0;
        }
        let of = |is_proven| -> f32 {
            let users = self.support.iter().filter(|user| user.is_proven == is_proven);
            users.map(|user| user.answers.min(MOST_EXCUSED_BY_A_USER)).sum()
        };
        (of(true) + of(false).min(MOST_EXCUSED_ON_TRUST)).max(0.0)
    }

    /// The answers that speak for a change: from all users, and from all but the one with most.
    fn supporting_answers(&self) -> (f32, f32) {
        let of =
            |user: &UserSupport| if user.is_proven { user.answers } else { user.answers.min(MOST_EXCUSED_ON_TRUST) };
        let (all, most) = (self.support.iter().map(of).sum::<f32>(), self.support.iter().map(of).fold(0.0, f32::max));
        (all.max(0.0), (all - most).max(0.0))
    }

    fn is_preferred(&self, facts: &GateFacts) -> bool {
        let is_above = |ours: Acceptance| ours.rival.is_some_and(|theirs| ours.doubly_robust.low > theirs);
        facts.basis != Basis::Gold
            && [self.acceptance, self.acceptance_by_others].iter().all(|one| one.is_some_and(is_above))
    }

    /// No excuse counts here, or each version could lose a little more than the last.
    fn is_won(&self, facts: &GateFacts) -> bool {
        let has_its_names = self.names.is_none_or(|names| names.ours >= names.theirs);
        self.is_preferred(facts) || (self.behind() <= 0.0 && has_its_names)
    }

    fn has_fallen_silent(&self) -> bool {
        self.names.is_some_and(|names| (names.ours as f32) < COLLAPSE * names.theirs as f32)
    }

    fn collapse(&self, facts: &GateFacts) -> Option<String> {
        self.incumbent.as_ref()?;
        let (measure, before, now, excused) = match facts.basis {
            Basis::Gold => ("F1", self.score.theirs, self.score.ours, 0.0),
            Basis::List => ("agreement", self.incumbents_agreement, facts.agreement, self.allowance(facts)),
            Basis::Teacher => return None,
            Basis::Answers => {
                let Pair { ours, theirs } = self.names.filter(|names| names.theirs >= LEAST_NAMES)?;
                return self.has_fallen_silent().then(|| format!("it finds {ours} of the names, and not {theirs}"));
            }
        };
        (before >= LEAST_TO_COLLAPSE && now + excused.min(MOST_EXCUSED_ON_TRUST) < COLLAPSE * before)
            .then(|| format!("its {measure} has fallen from {before:.1} to {now:.1}"))
    }

    fn harm_from_revoked(&self, answers: usize, facts: &GateFacts, tolerance: f32) -> Option<String> {
        if let Some(harm) = self.collapse(facts).or_else(|| self.lost_type(facts)) {
            return Some(harm);
        }
        if self.behind() - self.allowance(facts) > tolerance {
            return Some(format!("it scores {:.1} less", self.behind()));
        }
        (answers >= LEAST_ANSWERS_TO_EXPLAIN && self.behind() > -tolerance).then(|| "it is no better".into())
    }

    fn objection(&self, facts: &GateFacts, options: &Options) -> Option<String> {
        let Some(incumbent) = &self.incumbent else { return self.objection_to_a_first_model(facts, options) };
        let is_silent = facts.basis != Basis::Answers && facts.agreement < COLLAPSE * options.min_agreement;
        if let Some(reason) = self.lost_type(facts) {
            return Some(reason);
        }
        if self.has_fallen_silent() {
            return Some("it finds too few of the names".into());
        }
        if is_rejected(self.acceptance, facts, options.gate_tolerance) {
            return Some(format!("people would accept it less often than {incumbent}"));
        }
        if self.is_preferred(facts) && !is_silent {
            return None;
        }
        if let Some(reason) = self.lack_of_agreement(facts, options).filter(|_| facts.basis != Basis::Answers) {
            return Some(reason.into());
        }
        if facts.basis != Basis::Gold && self.has_leapt() {
            return Some("it suddenly finds far more names than there are labels".into());
        }
        if let Some(change) = self.unexplained_change().filter(|_| facts.basis != Basis::Gold) {
            return Some(format!(
                "it differs from {incumbent} on {change:.0}% of the names, and too few answers bear that out"
            ));
        }
        // Answers that were held out have had their say above, with the noise allowed for.
        let is_scored = facts.basis != Basis::Answers || self.acceptance.is_none();
        (is_scored && self.behind() - self.allowance(facts) > options.gate_tolerance)
            .then(|| format!("it is {:.1} behind {incumbent}", self.behind()))
    }

    fn objection_to_a_first_model(&self, facts: &GateFacts, options: &Options) -> Option<String> {
        let reason = match self.lack_of_agreement(facts, options) {
            _ if facts.basis == Basis::List && facts.labels < LEAST_LABELS => {
                let labels = facts.labels;
                return Some(format!(
                    "the list matches only {labels} names in the texts, too few to judge by: add names or text"
                ));
            }
            Some(_) if facts.basis == Basis::Answers => "it meets too few of the answers",
            Some(reason) => reason,
            None if self.behind() > self.allowance(facts) => "it is not yet as good as the list",
            None => return None,
        };
        Some(reason.into())
    }

    fn lack_of_agreement(&self, facts: &GateFacts, options: &Options) -> Option<&'static str> {
        // Any model beats a list that finds nothing.
        let needs_agreement = facts.basis != Basis::Gold || self.score.theirs == 0.0;
        if self.score.ours == 0.0 {
            return Some("it finds no name rightly");
        }
        (needs_agreement && facts.agreement < options.min_agreement).then_some("it agrees with too few of its labels")
    }

    fn lost_type(&self, facts: &GateFacts) -> Option<String> {
        let TypeCount { name, found, .. } = self.types.iter().find(|count| self.has_lost(count, facts))?;
        let (Pair { ours, theirs }, incumbent) = (found, self.incumbent.as_ref()?);
        Some(format!("it finds {ours} names of the type {name:?}, where {incumbent} finds {theirs}"))
    }

    /// No one user can excuse the loss of labelled names, and nobody that of a gold file's.
    fn has_lost(&self, count: &TypeCount, facts: &GateFacts) -> bool {
        let (before, now, (all, others)) =
            (count.found.theirs as f32, count.found.ours as f32, self.supporting_answers());
        let excused = match count.is_labelled {
            true if facts.basis == Basis::Gold => 0.0,
            true => others,
            false => all,
        };
        before - now > LOSS_OF_A_TYPE * before + before.sqrt() + excused
    }

    fn has_leapt(&self) -> bool {
        self.discoveries.is_some_and(|Pair { ours, theirs }| ours > MOST_GROWTH * theirs + 1.0)
    }

    fn unexplained_change(&self) -> Option<f32> {
        let change = self.change.filter(|_| self.new_answers >= LEAST_ANSWERS_TO_EXPLAIN)?;
        (change > FREE_CHANGE + self.supporting_answers().0).then_some(change)
    }
}
