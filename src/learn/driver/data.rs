//! The trainer's door. Texts and answers come in, and corrections go out, also while a round is being learned.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use chrono::{DateTime, Utc};
use parking_lot::{Mutex, MutexGuard};
use rand::prelude::*;

use crate::feedback::{
    Action, AdmissionRules, Answer, Example, JoinedAnswer, LoggedRefusals, Overrides, UnusableAnswer, UserTrust,
};
use crate::kb::KnowledgeBase;
use crate::learn::replay::ReplayBuffer;
use crate::learn::{Options, Setup, TrainingItem};
use crate::model::{CardFile, Definition};
use crate::records::{Correction, TextKey};
use crate::text;

/// Held answers are learned after all once none has come for this many times `publish_seconds`.
const QUIET_SITTINGS: f64 = 10.0;

#[derive(Clone)]
pub struct TrainingData {
    options: Arc<Options>,
    shared: Arc<Mutex<Shared>>,
}

pub(super) struct Shared {
    pub pool: ReplayBuffer,
    /// What labels the pool.
    pub kb: Arc<KnowledgeBase>,
    pub rng: StdRng,
    pub is_unsaved: bool,
    /// The learner's, as of its last round. None while that is being loaded.
    pub definition: Option<Definition>,
    /// A stream of a few texts would otherwise come to rest before its first model.
    pub wants_repeats: bool,
    last_answer: Instant,
    reported: LoggedRefusals,
}

impl TrainingData {
    pub(super) fn new(setup: &Setup, mut pool: ReplayBuffer, wants_repeats: bool) -> Self {
        pool.answers.upgrade();
        pool.answers
            .set_rules(AdmissionRules { listed_types: setup.kb.types().to_vec(), ..pool.answers.rules().clone() });
        pool.answers.send_all_again();
        let (rng, last_answer) = (StdRng::seed_from_u64(setup.options.seed), Instant::now());
        let shared = Shared {
            pool,
            kb: setup.kb.clone(),
            rng,
            is_unsaved: false,
            definition: None,
            wants_repeats,
            last_answer,
            reported: BTreeMap::new(),
        };
        Self { options: Arc::new(setup.options.clone()), shared: Arc::new(shared.into()) }
    }

    pub(super) fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock()
    }

    pub(super) fn take_round(&self) -> Vec<TrainingItem> {
        let shared = &mut *self.shared();
        shared.is_unsaved = true;
        shared.pool.take_round(&self.options, &mut shared.rng)
    }

    pub(super) fn sample(&self) -> Vec<TrainingItem> {
        let shared = &mut *self.assessed();
        shared.pool.sample(&self.options, &mut shared.rng)
    }

    /// With each user's trust up to date.
    pub(super) fn assessed(&self) -> MutexGuard<'_, Shared> {
        let mut shared = self.shared();
        let Shared { pool, reported, .. } = &mut *shared;
        pool.answers.assess();
        pool.answers.report_refusals(reported);
        shared
    }

    /// As of the last round.
    pub fn users(&self) -> BTreeMap<String, UserTrust> {
        self.shared().pool.answers.users().clone()
    }

    pub fn set_overrides(&self, overrides: Overrides) {
        let mut shared = self.shared();
        if overrides != shared.pool.answers.rules().overrides {
            let rules = AdmissionRules { overrides, ..shared.pool.answers.rules().clone() };
            shared.pool.answers.set_rules(rules);
            shared.pool.answers.assess();
            shared.is_unsaved = true;
        }
    }

    /// If `adopted` is a rollback, keeps the answers that it has undone from being learned again. Where those at
    /// fault are known, the others are learned again instead.
    pub(super) fn go_back_to(&self, adopted: &CardFile) {
        if adopted.card.replaces.is_none() {
            return;
        }
        if adopted.card.rollback.as_ref().is_some_and(|rollback| rollback.undoes_revoked_answers) {
            return self.relearn_since(adopted.learned_until());
        }
        let count = self.shared().pool.answers.go_back_to(adopted.learned_until(), Some(adopted.created));
        if count > 0 {
            tracing::warn!(
                "the {count} answers that rollback {} has undone are suspended. `spanstream users list` shows whose \
                 they are, and `spanstream users restore` has them learned again",
                adopted.version
            );
        }
    }

    pub(super) fn relearn_since(&self, time: DateTime<Utc>) {
        let pool = &mut self.shared().pool;
        pool.answers.go_back_to(time, None);
        pool.repeat_once(&self.options);
    }

    /// For each of `texts`, whether rounds will have it for the sake of its answers.
    pub fn teaches<'a>(&self, texts: impl Iterator<Item = &'a str>) -> Vec<bool> {
        let shared = self.assessed();
        texts.map(|text| shared.pool.answers.teach(text)).collect()
    }

    /// Labels it with the list that the rest of the pool has its labels from.
    pub fn add_text(&self, id: String, time_ms: i64, text: String) {
        let kb = self.shared().kb.clone();
        self.add_example(Example::from_list(id, time_ms, text, &kb));
    }

    pub fn add_example(&self, example: Example) {
        let shared = &mut *self.shared();
        shared.pool.offer(example, shared.wants_repeats, &self.options, &mut shared.rng);
        shared.is_unsaved = true;
    }

    /// Whether [`Self::add_answer`] may have it.
    pub fn check(&self, reply: &JoinedAnswer) -> Result<(), UnusableAnswer> {
        let (Action::Answer(answer), options) = (&reply.action, &self.options) else { return Ok(()) };
        let (name, shared) = (answer.span.of(&reply.text), self.shared());
        let (words, most, types) = match &shared.definition {
            Some(definition) => (definition.words(name).len(), definition.shape.max_span_words, &definition.types[..]),
            None => (text::words(name).len(), options.max_span_words, &[][..]),
        };
        // A listed name of any length is emitted, and so must be open to correction.
        if words > most && answer.shown.is_empty() {
            let message =
                format!("the span has {words} words, and the model scores up to {most} (trainer.max_span_words)");
            return Err(UnusableAnswer { code: "span_too_long", message });
        }
        if let Some(name) = answer.picked().filter(|&name| shared.pool.answers.rules().retired_types.contains(name)) {
            let message = format!("the type {name:?} is retired: it has left the list, or is in trainer.retired_types");
            return Err(UnusableAnswer { code: UnusableAnswer::UNKNOWN_TYPE, message });
        }
        let mut known = types.iter().chain(shared.kb.types()).chain(&options.types);
        match answer.picked().filter(|&name| options.only_known_types && !known.any(|known| known == name)) {
            Some(name) => {
                let message = format!("{name:?} is no type of the list, the model or trainer.types");
                Err(UnusableAnswer { code: UnusableAnswer::UNKNOWN_TYPE, message })
            }
            None => Ok(()),
        }
    }

    pub fn add_answer(&self, JoinedAnswer { result_id, time_ms, sent_ms, text, action }: JoinedAnswer) {
        let mut shared = self.shared();
        let example = Example::from_list(result_id, time_ms, text, &shared.kb);
        let (Action::Answer(Answer { span, user, .. }) | Action::Retract { span, user }) = &action;
        let about = (example.text.as_str(), *span, user.as_str());
        if sent_ms.is_some_and(|sent_ms| !shared.pool.answers.latest.admit(about, &example.id, sent_ms)) {
            return;
        }
        match action {
            Action::Answer(mut answer) => {
                // A producer's clock may run ahead.
                let sent = sent_ms.and_then(DateTime::from_timestamp_millis);
                answer.state.sent = sent.map_or(answer.state.sent, |sent| sent.min(answer.state.sent));
                shared.pool.answers.add(example, answer);
            }
            Action::Retract { span, user } => shared.pool.answers.retract(&example.text, span, &user),
        }
        (shared.is_unsaved, shared.last_answer) = (true, Instant::now());
    }

    /// Whether any text or answer has yet to be in a round.
    pub fn has_news(&self) -> bool {
        let pool = &self.shared().pool;
        pool.has_fresh() || pool.answers.has_new()
    }

    /// For up to `most` texts whose answers have changed, the corrections on which `users` agree.
    pub fn take_corrections(&self, users: usize, most: usize) -> Vec<(TextKey, Vec<Correction>)> {
        let answers = &mut self.shared().pool.answers;
        let unsent = answers.unsent(users, most);
        unsent.iter().for_each(|(key, _)| answers.mark_sent(*key));
        unsent
    }

    pub fn withdraw_unless_answered(&self, texts: impl IntoIterator<Item = TextKey>) {
        self.shared().pool.answers.withdraw_unless_answered(texts);
    }

    pub fn release_held_answers(&self) {
        self.shared().pool.answers.release_all();
    }

    pub fn release_held_answers_if_quiet(&self) {
        if self.shared().last_answer.elapsed().as_secs_f64() >= QUIET_SITTINGS * self.options.publish_seconds {
            self.release_held_answers();
        }
    }
}
