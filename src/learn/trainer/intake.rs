//! The trainer's door. Texts and answers come in, and corrections go out, also while a window is being learned.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use chrono::{DateTime, Utc};
use parking_lot::{Mutex, MutexGuard};
use rand::prelude::*;

use crate::kb::KnowledgeBase;
use crate::learn::answers::{Policy, Reported};
use crate::learn::pool::Pool;
use crate::learn::{Answer, Example, Lesson, Options, Overrides, Reply, Said, Setup, Unusable, UserTrust};
use crate::model::{CardFile, Definition};
use crate::records::{Correction, TextKey};
use crate::text;

/// Held answers are learned after all once none has come for this many times `publish_seconds`.
const QUIET_SITTINGS: f64 = 10.0;

#[derive(Clone)]
pub struct Intake {
    options: Arc<Options>,
    stock: Arc<Mutex<Stock>>,
}

pub(super) struct Stock {
    pub pool: Pool,
    /// What labels the pool.
    pub kb: Arc<KnowledgeBase>,
    pub rng: StdRng,
    pub is_unsaved: bool,
    /// The learner's, as of its last window. None while that is being loaded.
    pub definition: Option<Definition>,
    /// A stream of a few texts would otherwise come to rest before its first model.
    pub wants_repeats: bool,
    last_answer: Instant,
    reported: Reported,
}

impl Intake {
    pub(super) fn new(setup: &Setup, mut pool: Pool, wants_repeats: bool) -> Self {
        pool.answers.upgrade();
        pool.answers.set_policy(Policy { listed_types: setup.kb.types().to_vec(), ..pool.answers.policy().clone() });
        pool.answers.send_all_again();
        let (rng, last_answer) = (StdRng::seed_from_u64(setup.options.seed), Instant::now());
        let stock = Stock {
            pool,
            kb: setup.kb.clone(),
            rng,
            is_unsaved: false,
            definition: None,
            wants_repeats,
            last_answer,
            reported: BTreeMap::new(),
        };
        Self { options: Arc::new(setup.options.clone()), stock: Arc::new(stock.into()) }
    }

    pub(super) fn stock(&self) -> MutexGuard<'_, Stock> {
        self.stock.lock()
    }

    pub(super) fn take_window(&self) -> Vec<Lesson> {
        let stock = &mut *self.stock();
        stock.is_unsaved = true;
        stock.pool.take_window(&self.options, &mut stock.rng)
    }

    pub(super) fn sample(&self) -> Vec<Lesson> {
        let stock = &mut *self.assessed();
        stock.pool.sample(&self.options, &mut stock.rng)
    }

    /// With each user's trust up to date.
    pub(super) fn assessed(&self) -> MutexGuard<'_, Stock> {
        let mut stock = self.stock();
        let Stock { pool, reported, .. } = &mut *stock;
        pool.answers.assess();
        pool.answers.report_refusals(reported);
        stock
    }

    /// As of the last window.
    pub fn users(&self) -> BTreeMap<String, UserTrust> {
        self.stock().pool.answers.users().clone()
    }

    pub fn follow(&self, overrides: Overrides) {
        let mut stock = self.stock();
        if overrides != stock.pool.answers.policy().overrides {
            let policy = Policy { overrides, ..stock.pool.answers.policy().clone() };
            stock.pool.answers.set_policy(policy);
            stock.pool.answers.assess();
            stock.is_unsaved = true;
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
        let count = self.stock().pool.answers.go_back_to(adopted.learned_until(), Some(adopted.created));
        if count > 0 {
            tracing::warn!(
                "the {count} answers that rollback {} has undone are suspended. `spanstream users list` shows whose \
                 they are, and `spanstream users restore` has them learned again",
                adopted.version
            );
        }
    }

    pub(super) fn relearn_since(&self, time: DateTime<Utc>) {
        let pool = &mut self.stock().pool;
        pool.answers.go_back_to(time, None);
        pool.repeat_once(&self.options);
    }

    /// For each of `texts`, whether windows will have it for the sake of its answers.
    pub fn teaches<'a>(&self, texts: impl Iterator<Item = &'a str>) -> Vec<bool> {
        let stock = self.assessed();
        texts.map(|text| stock.pool.answers.teach(text)).collect()
    }

    /// Labels it with the list that the rest of the pool has its labels from.
    pub fn offer_text(&self, id: String, time_ms: i64, text: String) {
        let kb = self.stock().kb.clone();
        self.offer(Example::from_list(id, time_ms, text, &kb));
    }

    pub fn offer(&self, example: Example) {
        let stock = &mut *self.stock();
        stock.pool.offer(example, stock.wants_repeats, &self.options, &mut stock.rng);
        stock.is_unsaved = true;
    }

    /// Whether [`Self::hear`] may have it.
    pub fn check(&self, reply: &Reply) -> Result<(), Unusable> {
        let (Said::Answer(answer), options) = (&reply.said, &self.options) else { return Ok(()) };
        let (name, stock) = (answer.span.of(&reply.text), self.stock());
        let (words, most, types) = match &stock.definition {
            Some(definition) => (definition.words(name).len(), definition.shape.max_span_words, &definition.types[..]),
            None => (text::words(name).len(), options.max_span_words, &[][..]),
        };
        // A listed name of any length is emitted, and so must be open to correction.
        if words > most && answer.shown.is_empty() {
            let message =
                format!("the span has {words} words, and the model scores up to {most} (trainer.max_span_words)");
            return Err(Unusable { code: "span_too_long", message });
        }
        if let Some(name) = answer.picked().filter(|&name| stock.pool.answers.policy().retired_types.contains(name)) {
            let message = format!("the type {name:?} is retired: it has left the list, or is in trainer.retired_types");
            return Err(Unusable { code: Unusable::UNKNOWN_TYPE, message });
        }
        let mut known = types.iter().chain(stock.kb.types()).chain(&options.types);
        match answer.picked().filter(|&name| options.only_known_types && !known.any(|known| known == name)) {
            Some(name) => {
                let message = format!("{name:?} is no type of the list, the model or trainer.types");
                Err(Unusable { code: Unusable::UNKNOWN_TYPE, message })
            }
            None => Ok(()),
        }
    }

    pub fn hear(&self, Reply { result_id, time_ms, sent_ms, text, said }: Reply) {
        let mut stock = self.stock();
        let example = Example::from_list(result_id, time_ms, text, &stock.kb);
        let (Said::Answer(Answer { span, user, .. }) | Said::Retract { span, user }) = &said;
        let about = (example.text.as_str(), *span, user.as_str());
        if sent_ms.is_some_and(|sent_ms| !stock.pool.answers.last_words.admit(about, &example.id, sent_ms)) {
            return;
        }
        match said {
            Said::Answer(mut answer) => {
                // A producer's clock may run ahead.
                let sent = sent_ms.and_then(DateTime::from_timestamp_millis);
                answer.receipt.sent = sent.map_or(answer.receipt.sent, |sent| sent.min(answer.receipt.sent));
                stock.pool.answers.add(example, answer);
            }
            Said::Retract { span, user } => stock.pool.answers.retract(&example.text, span, &user),
        }
        (stock.is_unsaved, stock.last_answer) = (true, Instant::now());
    }

    /// Whether any text or answer has yet to be in a window.
    pub fn has_news(&self) -> bool {
        let pool = &self.stock().pool;
        pool.has_fresh() || pool.answers.has_new()
    }

    /// For up to `most` texts whose answers have changed, the corrections on which `users` agree.
    pub fn take_corrections(&self, users: usize, most: usize) -> Vec<(TextKey, Vec<Correction>)> {
        let answers = &mut self.stock().pool.answers;
        let unsent = answers.unsent(users, most);
        unsent.iter().for_each(|(key, _)| answers.mark_sent(*key));
        unsent
    }

    pub fn withdraw_unless_answered(&self, texts: impl IntoIterator<Item = TextKey>) {
        self.stock().pool.answers.withdraw_unless_answered(texts);
    }

    pub fn release_held_answers(&self) {
        self.stock().pool.answers.release_all();
    }

    pub fn release_held_answers_if_quiet(&self) {
        if self.stock().last_answer.elapsed().as_secs_f64() >= QUIET_SITTINGS * self.options.publish_seconds {
            self.release_held_answers();
        }
    }
}
