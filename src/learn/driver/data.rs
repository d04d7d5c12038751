//! The texts and answers that a trainer holds. They come in, and corrections go out, also during a round.
//!
//! The replay buffer and the answers each have a lock, and nobody holds both. Whoever reads either at length takes a
//! snapshot, which is one `Arc`, and lets go of the lock. A change meanwhile works on a copy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use chrono::{DateTime, Utc};
use parking_lot::{Mutex, MutexGuard};
use rand::prelude::*;

use crate::feedback::{
    Action, AdmissionRules, AnswerSet, Example, JoinedAnswer, LoggedRefusals, Overrides, UnusableAnswer, UserTrust,
};
use crate::kb::KnowledgeBase;
use crate::learn::replay::ReplayBuffer;
use crate::learn::{Options, Setup, TrainingItem};
use crate::model::{CardFile, Definition};
use crate::records::{Corrections, TextKey};
use crate::text;
use crate::text::corpus::Labelled;

/// Held-out answers are learned after all once none has come for this many times `publish_seconds`.
const QUIET_PERIODS: f64 = 10.0;
/// If answers keep coming during this many estimates of trust, they must wait for the next one.
const UNLOCKED_ASSESSMENTS: usize = 2;

/// A handle: its clones share the data.
#[derive(Clone)]
pub struct TrainingData {
    options: Arc<Options>,
    texts: Arc<Mutex<TextSide>>,
    answers: Arc<Mutex<AnswerSide>>,
    is_unsaved: Arc<AtomicBool>,
    wants_a_student: Arc<AtomicBool>,
}

#[derive(Clone, Default)]
pub struct DataSnapshot {
    pub replay: Arc<ReplayBuffer>,
    pub answers: Arc<AnswerSet>,
}

struct TextSide {
    replay: Arc<ReplayBuffer>,
    /// What labels the texts.
    kb: Arc<KnowledgeBase>,
    rng: StdRng,
    /// A stream of a few texts would otherwise come to rest before its first model.
    wants_repeats: bool,
    /// Until the texts are next read for their letter case.
    texts_until_casing: usize,
}

struct AnswerSide {
    set: Arc<AnswerSet>,
    /// What labels the answered texts.
    kb: Arc<KnowledgeBase>,
    /// The learner's, as of its last round. None while that is being loaded.
    definition: Option<Definition>,
    last_answer: Instant,
    logged_refusals: LoggedRefusals,
    /// Texts that people have checked in full, for the gate.
    audits: Arc<[Labelled]>,
}

impl AnswerSide {
    fn set_mut(&mut self) -> &mut AnswerSet {
        Arc::make_mut(&mut self.set)
    }
}

/// For whoever reads the stream.
impl TrainingData {
    /// Labels it with the list that the other texts have their labels from.
    pub fn add_text(&self, id: String, time_ms: i64, text: String) {
        self.add_example(Example::from_list(id, time_ms, text, &self.kb()));
    }

    /// The list, with the letter case that the texts have shown.
    pub fn kb(&self) -> Arc<KnowledgeBase> {
        self.texts.lock().kb.clone()
    }

    pub fn add_example(&self, example: Example) {
        let TextSide { replay, rng, wants_repeats, texts_until_casing, .. } = &mut *self.texts.lock();
        *texts_until_casing = texts_until_casing.saturating_sub(1);
        Arc::make_mut(replay).add(example, *wants_repeats, &self.options, rng);
        self.mark_unsaved();
    }

    /// Whether [`Self::add_answer`] may have it.
    pub fn check(&self, joined: &JoinedAnswer) -> Result<(), UnusableAnswer> {
        let Action::Answer(answer) = &joined.action else { return Ok(()) };
        let side = self.answers.lock();
        // A listed name of any length is emitted, and so must be open to correction.
        if answer.shown.is_empty() {
            self.check_length(answer.span.of(&joined.text), &side)?;
        }
        answer.picked().map_or(Ok(()), |name| self.check_type(name, &side))
    }

    fn check_length(&self, name: &str, side: &AnswerSide) -> Result<(), UnusableAnswer> {
        let (words, most) = match &side.definition {
            Some(definition) => (definition.words(name).len(), definition.shape.max_span_words),
            None => (text::words(name).len(), self.options.max_span_words),
        };
        if words <= most {
            return Ok(());
        }
        let message = format!("the span has {words} words, and the model scores up to {most} (trainer.max_span_words)");
        Err(UnusableAnswer { code: "span_too_long", message })
    }

    fn check_type(&self, name: &str, side: &AnswerSide) -> Result<(), UnusableAnswer> {
        let models_types = side.definition.iter().flat_map(|definition| &definition.types);
        let mut known = models_types.chain(side.kb.types()).chain(&self.options.types);
        let message = if side.set.rules().retired_types.contains(name) {
            format!("the type {name:?} is retired: it has left the list, or is in trainer.retired_types")
        } else if self.options.only_known_types && !known.any(|known| known == name) {
            format!("{name:?} is no type of the list, the model or trainer.types")
        } else {
            return Ok(());
        };
        Err(UnusableAnswer { code: UnusableAnswer::UNKNOWN_TYPE, message })
    }

    pub fn add_answer(&self, joined: JoinedAnswer) {
        let mut side = self.answers.lock();
        let kb = side.kb.clone();
        if side.set_mut().receive(joined, &kb) {
            side.last_answer = Instant::now();
            self.mark_unsaved();
        }
    }

    /// For up to `most` texts whose answers have changed, the corrections on which `users` agree.
    pub fn take_corrections(&self, users: usize, most: usize) -> Vec<(TextKey, Corrections)> {
        let mut side = self.answers.lock();
        let unsent = side.set.unsent(users, most);
        for (key, _) in &unsent {
            side.set_mut().mark_sent(*key);
        }
        unsent
    }

    pub fn withdraw_unless_answered(&self, texts: impl IntoIterator<Item = TextKey>) {
        self.answers.lock().set_mut().withdraw_unless_answered(texts);
    }

    pub fn release_held_answers(&self) {
        let mut side = self.answers.lock();
        if side.set.has_held_out() {
            side.set_mut().release_all();
        }
    }

    pub fn release_held_answers_if_quiet(&self) {
        let quiet_seconds = self.answers.lock().last_answer.elapsed().as_secs_f64();
        if quiet_seconds >= QUIET_PERIODS * self.options.publish_seconds {
            self.release_held_answers();
        }
    }

    /// As of the last round.
    pub fn users(&self) -> BTreeMap<String, UserTrust> {
        self.with_users(BTreeMap::clone)
    }

    /// The same without a copy. The answers are locked meanwhile.
    pub fn with_users<T>(&self, read: impl FnOnce(&BTreeMap<String, UserTrust>) -> T) -> T {
        read(self.answers().users())
    }

    /// Links are learned without a round, so their trust does not wait for one.
    pub fn assess_links(&self) {
        let answers = self.answers();
        if !answers.is_assessed() && answers.has_links() {
            // Or the estimate would have to copy them.
            drop(answers);
            drop(self.lock_assessed());
        }
    }

    pub fn set_overrides(&self, overrides: Overrides) {
        let mut side = self.answers.lock();
        if overrides == side.set.rules().overrides {
            return;
        }
        let rules = AdmissionRules { overrides, ..side.set.rules().clone() };
        side.set_mut().set_rules(rules);
        drop(side);
        self.mark_unsaved();
        self.assessed_answers();
    }

    /// `audited` has all such texts, and `trusted` those that count, the latest first.
    pub fn set_audits(&self, audited: BTreeSet<TextKey>, trusted: Vec<Labelled>) {
        let mut side = self.answers.lock();
        side.audits = trusted.into();
        if audited != side.set.rules().audited {
            let rules = AdmissionRules { audited, ..side.set.rules().clone() };
            side.set_mut().set_rules(rules);
        }
    }

    pub fn text_of_a_rule(&self, result_id: &str) -> Option<String> {
        self.answers().text_of_a_rule(result_id).map(Into::into)
    }

    /// So that a checkpoint follows, as it must when the input has moved on.
    pub fn mark_unsaved(&self) {
        self.is_unsaved.store(true, Ordering::SeqCst);
    }

    /// For a tagger that cannot keep up with the transformer.
    pub fn ask_for_a_student(&self) {
        self.wants_a_student.store(true, Ordering::SeqCst);
    }

    /// Whether any text or answer has yet to be in a round.
    pub fn has_news(&self) -> bool {
        self.replay().has_fresh() || self.answers().has_new()
    }

    /// A snapshot, with each user's trust up to date.
    pub fn assessed_answers(&self) -> Arc<AnswerSet> {
        self.lock_assessed().set.clone()
    }
}

/// For the driver.
impl TrainingData {
    pub(super) fn new(setup: &Setup, DataSnapshot { replay, answers }: DataSnapshot) -> Self {
        let rng = StdRng::seed_from_u64(setup.options.seed);
        let texts = TextSide { replay, kb: setup.kb.clone(), rng, wants_repeats: false, texts_until_casing: 0 };
        let answers = AnswerSide {
            set: answers,
            kb: setup.kb.clone(),
            definition: None,
            last_answer: Instant::now(),
            logged_refusals: LoggedRefusals::new(),
            audits: Arc::default(),
        };
        Self {
            options: Arc::new(setup.options.clone()),
            texts: Arc::new(texts.into()),
            answers: Arc::new(answers.into()),
            is_unsaved: Arc::default(),
            wants_a_student: Arc::default(),
        }
    }

    /// From a checkpoint. Since then the list may have changed, and the topic of corrections may have been replaced.
    pub(super) fn resume(setup: &Setup, saved: DataSnapshot) -> Self {
        let data = Self::new(setup, saved);
        data.set_list(&setup.kb);
        data.answers.lock().set_mut().send_all_again();
        data
    }

    /// A snapshot, in which the latest answers may not have been assessed.
    pub(super) fn answers(&self) -> Arc<AnswerSet> {
        self.answers.lock().set.clone()
    }

    pub(super) fn replay(&self) -> Arc<ReplayBuffer> {
        self.texts.lock().replay.clone()
    }

    /// Locks the answers, with each user's trust up to date. The estimate is made before, on a snapshot.
    fn lock_assessed(&self) -> MutexGuard<'_, AnswerSide> {
        let mut side = self.answers.lock();
        for _ in 0..UNLOCKED_ASSESSMENTS {
            if side.set.is_assessed() {
                break;
            }
            let snapshot = side.set.clone();
            let assessment = MutexGuard::unlocked(&mut side, move || snapshot.assessment());
            side.set_mut().apply(assessment);
        }
        if !side.set.is_assessed() {
            side.set_mut().assess();
        }
        let AnswerSide { set, logged_refusals, .. } = &mut *side;
        set.log_refusals(logged_refusals);
        side
    }

    pub(super) fn is_unsaved(&self) -> bool {
        self.is_unsaved.load(Ordering::SeqCst)
    }

    pub(super) fn wants_a_student(&self) -> bool {
        self.wants_a_student.load(Ordering::SeqCst)
    }

    pub(super) fn clear_wish_for_a_student(&self) {
        self.wants_a_student.store(false, Ordering::SeqCst);
    }

    pub(super) fn audits(&self) -> Arc<[Labelled]> {
        self.answers.lock().audits.clone()
    }

    pub(super) fn snapshot_for_saving(&self) -> DataSnapshot {
        self.is_unsaved.store(false, Ordering::SeqCst);
        DataSnapshot { replay: self.replay(), answers: self.answers() }
    }

    pub(super) fn reseed(&self, seed: u64) {
        self.texts.lock().rng = StdRng::seed_from_u64(seed);
    }

    pub(super) fn set_wants_repeats(&self, wants_repeats: bool) {
        self.texts.lock().wants_repeats = wants_repeats;
    }

    /// Whether the texts have shown anything new of letter case. If so, they are labelled afresh. They are read again
    /// only when half as many more have come, so that this costs no more than labelling them did.
    pub(super) fn refine_casing(&self) -> bool {
        let mut texts = self.texts.lock();
        if texts.texts_until_casing > 0 {
            return false;
        }
        let (replay, kb) = (texts.replay.clone(), texts.kb.clone());
        texts.texts_until_casing = replay.texts().count() / 2;
        let casing = MutexGuard::unlocked(&mut texts, move || replay.casing.refined(&kb, replay.texts()));
        let is_new = casing != texts.replay.casing;
        if is_new {
            Arc::make_mut(&mut texts.replay).casing = casing;
            drop(texts);
            self.set_list(&self.kb());
        }
        is_new
    }

    /// Without a list, the texts keep the labels that they have.
    pub(super) fn set_list(&self, kb: &KnowledgeBase) {
        let mut texts = self.texts.lock();
        if kb.version() != texts.kb.version() {
            texts.texts_until_casing = 0;
        }
        let kb = &Arc::new(kb.with_casing(texts.replay.casing.clone()));
        texts.kb = kb.clone();
        if kb.version().is_some() {
            Arc::make_mut(&mut texts.replay).relabel(kb, &self.options);
        }
        drop(texts);

        let mut side = self.answers.lock();
        side.kb = kb.clone();
        if kb.version().is_some() {
            side.set_mut().relabel(kb);
        }
        let rules = AdmissionRules { listed_types: kb.types().to_vec(), ..side.set.rules().clone() };
        side.set_mut().set_rules(rules);
    }

    /// Answers are checked against this model.
    pub(super) fn set_model(&self, definition: &Definition) {
        let mut side = self.answers.lock();
        side.definition = Some(definition.clone());
        let retired_types = &definition.authority.retired_types;
        if *retired_types != side.set.rules().retired_types {
            let rules = AdmissionRules { retired_types: retired_types.clone(), ..side.set.rules().clone() };
            side.set_mut().set_rules(rules);
            // The next checkpoint publishes the change.
            self.mark_unsaved();
        }
    }

    /// Texts that are new or have passes left. At none, the trainer rests.
    pub fn due_texts(&self) -> usize {
        let unanswered = self.replay().due(&self.options);
        unanswered + self.answers().due(self.options.replay_passes)
    }

    /// How many texts [`Self::sample`] draws from.
    pub(super) fn kept_texts(&self) -> usize {
        let unanswered = self.replay().kept();
        unanswered + self.answers().examples().count()
    }

    pub(super) fn held_out_texts(&self) -> Vec<Example> {
        self.replay().held_out.texts().to_vec()
    }

    /// Answered texts first, then a sample of what is new, then replay.
    pub(super) fn take_round(&self) -> Vec<TrainingItem> {
        self.mark_unsaved();
        let mut side = self.lock_assessed();
        let answered = side.set_mut().select(self.options.replay_limits());
        let answers = side.set.clone();
        drop(side);

        let TextSide { replay, rng, .. } = &mut *self.texts.lock();
        without_audited(Arc::make_mut(replay).take_round(answered, &answers, &self.options, rng), &answers)
    }

    pub(super) fn sample(&self) -> Vec<TrainingItem> {
        let answers = self.assessed_answers();
        let TextSide { replay, rng, .. } = &mut *self.texts.lock();
        without_audited(replay.sample(&answers, &self.options, rng), &answers)
    }

    /// Makes every text and answer due, since what was learned from them has been lost.
    pub(super) fn repeat_once(&self) {
        let most_uses = self.options.replay_passes - 1;
        Arc::make_mut(&mut self.texts.lock().replay).limit_uses(most_uses);
        self.answers.lock().set_mut().limit_uses(most_uses);
    }

    pub(super) fn renew_picks_of(&self, types: &[String]) {
        self.answers.lock().set_mut().renew_picks_of(types);
    }

    /// Those held-out answers may now be learned.
    pub(super) fn release(&self, held_out: &[TrainingItem]) {
        let mut side = self.answers.lock();
        for item in held_out {
            side.set_mut().release(item.text());
        }
    }

    pub(super) fn clear_revoked(&self) {
        self.answers.lock().set_mut().revoked = None;
    }

    /// If `adopted` is a rollback, keeps the answers that it has undone from being learned again. Where those at
    /// fault are known, the others are learned again instead.
    pub(super) fn apply_rollback(&self, adopted: &CardFile) {
        if adopted.card.replaces.is_none() {
            return;
        }
        if adopted.card.rollback.as_ref().is_some_and(|rollback| rollback.undoes_revoked_answers) {
            return self.relearn_since(adopted.learned_until());
        }
        let count = self.answers.lock().set_mut().go_back_to(adopted.learned_until(), Some(adopted.created));
        self.assessed_answers();
        if count > 0 {
            tracing::warn!(
                "the {count} answers that rollback {} has undone are suspended. `spanstream users list` shows whose \
                 they are, and `spanstream users restore` has them learned again",
                adopted.version
            );
        }
    }

    pub(super) fn relearn_since(&self, time: DateTime<Utc>) {
        self.answers.lock().set_mut().go_back_to(time, None);
        self.assessed_answers();
        self.repeat_once();
    }
}

/// Such a text may have been kept before its audit, or for the sake of an answer that is gone.
fn without_audited(mut items: Vec<TrainingItem>, answers: &AnswerSet) -> Vec<TrainingItem> {
    let audited = &answers.rules().audited;
    items.retain(|item| audited.is_empty() || !audited.contains(&TextKey::of(item.text())));
    items
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feedback::{Answer, Choice};
    use crate::text::ByteSpan;

    #[test]
    fn a_text_that_was_kept_before_its_audit_is_in_no_later_round() {
        let data = TrainingData::new(&Setup::default(), DataSnapshot::default());
        let texts = Vec::from_iter((0..20).map(|number| format!("text {number}")));
        texts.iter().for_each(|text| data.add_text(text.clone(), 0, text.clone()));
        data.set_audits(texts[1..].iter().map(|text| TextKey::of(text)).collect(), Vec::new());
        let learned = [data.take_round(), data.sample()];
        assert_eq!(BTreeSet::from_iter(learned.iter().flatten().map(TrainingItem::text)), ["text 0"].into());
    }

    #[test]
    fn an_answer_becomes_a_correction_while_the_replay_buffer_is_locked_and_a_snapshot_is_out() {
        let data = TrainingData::new(&Setup::default(), DataSnapshot::default());
        let snapshot = data.snapshot_for_saving();
        let _locked = data.texts.lock();

        let action = Action::Answer(Answer::of(ByteSpan { start: 0, end: 3 }, "ann", Choice::NotEntity, &[]));
        let joined = JoinedAnswer { result_id: "1".into(), time_ms: 0, sent_ms: None, text: "Ada".into(), action };
        data.check(&joined).unwrap();
        data.add_answer(joined);
        assert_eq!(data.take_corrections(1, 9)[0].1.corrections.len(), 1);
        assert!(data.is_unsaved() && !snapshot.answers.are_about(TextKey::of("Ada")));
    }
}
