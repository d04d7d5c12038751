//! The trainer of a stream: its rounds come from the replay buffer, its versions go into the model store, and it
//! resumes after a restart.

use std::mem::take;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use rayon::{ThreadPool, ThreadPoolBuilder};
use serde_json::Value;

use super::checkpoint::{SavedState, StateFolder};
use super::data::DataSnapshot;
use super::stored::StoredVersions;
use super::{Driver, KeepGoing, Submission, TrainerLoader, TrainingData};
use crate::kb::KnowledgeBase;
use crate::learn::{Learner, RoundReport, Setup, gate};
use crate::model::{DEFAULT_ENCODER, ModelStore};
use crate::runtime::cores;

pub struct Trainer {
    pub data: TrainingData,
    driver: Driver<StoredVersions>,
    folder: StateFolder,
    state: SavedState,
    /// Its own, so that a step never stands before a tagger's batch in the queue.
    threads: ThreadPool,
    last_round: Instant,
    last_checkpoint: Instant,
    /// Why there is no version yet, as the log last said.
    explanation: Option<&'static str>,
}

/// The texts and answers as they were at one position of the input.
pub struct PendingCheckpoint {
    position: Value,
    data: DataSnapshot,
}

/// Runs `work` on `threads`, within the caller's span of the log.
fn run_on<T: Send>(threads: &ThreadPool, work: impl FnOnce() -> T + Send) -> T {
    let span = tracing::Span::current();
    threads.install(|| span.in_scope(work))
}

impl Trainer {
    pub fn open(setup: &Setup, store: ModelStore) -> Result<Self> {
        let folder = StateFolder::lock(&store, &setup.options)?;
        let mut loader = TrainerLoader::new(setup, store, folder, &[])?;
        let loaded = loader.load()?;
        loader.finish(loaded)
    }

    pub(super) fn new(driver: Driver<StoredVersions>, folder: StateFolder, state: SavedState) -> Result<Self> {
        let threads = ThreadPoolBuilder::new()
            .thread_name(|number| format!("trainer-{number}"))
            .start_handler(|_| cores::work_in_background())
            .build()?;
        Ok(Self {
            data: driver.data.clone(),
            driver,
            folder,
            state,
            threads,
            last_round: Instant::now(),
            last_checkpoint: Instant::now(),
            explanation: None,
        })
    }

    /// What the last checkpoint was given.
    pub fn position(&self) -> &Value {
        &self.state.position
    }

    /// Labels all that is kept afresh, if the list is another. Texts whose labels change are learned again.
    pub fn set_list(&mut self, kb: Arc<KnowledgeBase>) {
        if kb.version() != self.driver.setup.kb.version() {
            self.data.set_list(&kb);
            self.follow_the_labels();
        }
    }

    /// Gives the gate and the learners the list that the data has its labels from.
    fn follow_the_labels(&mut self) {
        let driver = &mut self.driver;
        let kb = driver.data.kb();
        driver.gate.set_list(&kb);
        driver.learner.set_list(&kb);
        if let Some(distiller) = driver.students_distiller_mut() {
            distiller.student.set_list(&kb);
        }
        driver.setup.kb = kb;
        driver.share_learner_facts();
    }

    /// Whether the learner or its student has a round to train.
    pub fn round_due(&self) -> bool {
        self.learner_is_due() || self.student_is_due() || self.driver.needs_a_fallback()
    }

    /// A round's worth of texts waits, or any do and `window_seconds` have passed.
    fn learner_is_due(&self) -> bool {
        let options = &self.driver.setup.options;
        let is_late = self.last_round.elapsed().as_secs_f64() >= options.window_seconds;
        self.data.due_texts() >= if is_late { 1 } else { options.window_texts }
    }

    pub fn student_is_due(&self) -> bool {
        self.driver.student_is_due()
    }

    /// Does what [`Self::round_due`] has found.
    pub fn work(&mut self, keep_going: KeepGoing) -> Result<RoundReport> {
        if self.driver.needs_a_fallback() {
            run_on(&self.threads, || self.driver.start_fallback())?;
        }
        if self.learner_is_due() && !self.driver.fallback_goes_first() {
            return self.train_round(keep_going);
        }
        self.train_student(keep_going)?;
        Ok(RoundReport::default())
    }

    pub fn train_round(&mut self, keep_going: KeepGoing) -> Result<RoundReport> {
        if self.data.refine_casing() {
            self.follow_the_labels();
        }
        let driver = &mut self.driver;
        driver.adopt_import()?;
        let replay = driver.data.replay();
        driver.suit_the_language(replay.texts())?;
        driver.add_new_types(&driver.setup.options.types.clone())?;
        driver.refresh_name_prior();
        let examples = Vec::from_iter(replay.examples());
        run_on(&self.threads, || driver.refresh_labeller(&examples, keep_going))?;
        // While it is held, each new text would copy the buffer.
        drop(replay);
        let items = driver.data.take_round();
        driver.refresh_name_prior();
        let report = run_on(&self.threads, || driver.train_round(&items, keep_going));
        driver.share_learner_facts();
        self.last_round = Instant::now();
        if !items.is_empty() && !self.driver.learner.has_candidate() {
            self.explain_missing_model();
        }
        report
    }

    /// One round of the student's alone, on a sample of the texts.
    pub fn train_student(&mut self, keep_going: KeepGoing) -> Result<()> {
        self.driver.adopt_import()?;
        run_on(&self.threads, || self.driver.train_student(&[], keep_going))
    }

    /// The first model, or fallback student, is offered to the gate after every round, and later ones only with a checkpoint.
    pub fn first_model_due(&self) -> bool {
        let driver = &self.driver;
        let student_is_new = driver.distiller.as_ref().is_some_and(|distiller| distiller.is_unevaluated);
        let fallback_is_new =
            driver.fallback.as_ref().is_some_and(|one| one.is_urgent(&driver.setup) && one.distiller.is_unevaluated);
        fallback_is_new || ((driver.has_unevaluated_weights || student_is_new) && !driver.versions.has_published)
    }

    /// Publishes what has been learned since the last call, if it passes the gate. The new version may also be an
    /// earlier one, if the newest has proved worse, or the newest without its retired types.
    pub fn publish(&mut self) -> Result<Option<String>> {
        let version = run_on(&self.threads, || self.driver.publish())?;
        if self.driver.learner.has_candidate() {
            self.explain_missing_model();
        }
        Ok(version)
    }

    /// Says why the list is still in service, if only the user can change that.
    fn explain_missing_model(&mut self) {
        let driver = &self.driver;
        if driver.versions.has_published || driver.distiller.is_some() {
            return;
        }
        let explanation = if driver.learner.has_met_labels() {
            if self.data.due_texts() > 0 {
                return;
            }
            "all texts have been learned, and no model has passed the gate. Send more text, or add names"
        } else if driver.setup.pretrained.is_some() {
            "no name has been found in the texts"
        } else if driver.setup.kb.version().is_none() {
            "there is no list and no trusted answer. Give it a list with --kb"
        } else {
            "the list matches nothing in the texts. Try it with `spanstream kb check LIST --text SAMPLE`"
        };
        if self.explanation.replace(explanation) != Some(explanation) {
            tracing::warn!("there is no model yet, so the list alone stays in service: {explanation}");
        }
    }

    pub fn checkpoint_due(&self) -> bool {
        let driver = &self.driver;
        let is_time = self.last_checkpoint.elapsed().as_secs_f64() >= driver.setup.options.publish_seconds;
        let student_is_unsaved = driver.distiller.as_ref().is_some_and(|distiller| distiller.is_unsaved);
        let fallback_is_new = driver.fallback.as_ref().is_some_and(|fallback| fallback.distiller.is_unevaluated);
        is_time && (self.data.is_unsaved() || driver.has_unsaved_weights || student_is_unsaved || fallback_is_new)
    }

    /// All three steps of a checkpoint, for a caller who adds no data meanwhile. Returns any new version.
    pub fn checkpoint(&mut self, position: Value) -> Result<Option<String>> {
        let version = self.prepare_checkpoint()?;
        self.commit_checkpoint(self.capture_checkpoint(position))?;
        Ok(version)
    }

    /// The first step: does what [`Self::publish`] does, and writes the weights. Data may be added meanwhile.
    pub fn prepare_checkpoint(&mut self) -> Result<Option<String>> {
        let version = self.publish()?;
        run_on(&self.threads, || self.driver.save_models(&self.folder, &mut self.state))?;
        Ok(version)
    }

    /// The second step, which takes no time. `position` must cover just the data that has been added.
    pub fn capture_checkpoint(&self, position: Value) -> PendingCheckpoint {
        PendingCheckpoint { position, data: self.data.snapshot_for_saving() }
    }

    /// The last step: writes the texts and answers. Data may be added meanwhile, and goes into the next checkpoint.
    pub fn commit_checkpoint(&mut self, checkpoint: PendingCheckpoint) -> Result<()> {
        self.state.position = checkpoint.position;
        self.state.adopted.clone_from(&self.driver.versions.adopted);
        let outcome = self.folder.commit(&mut self.state, checkpoint.data);
        self.last_checkpoint = Instant::now();
        outcome.inspect_err(|_| self.data.mark_unsaved())
    }
}

impl Driver<StoredVersions> {
    /// Tells the data what it needs to know of the learner.
    pub fn share_learner_facts(&self) {
        self.data.set_model(self.learner.definition());
        self.data.set_wants_repeats(!self.versions.has_published && self.learner.is_young());
    }

    /// Before the first model, starts again from another encoder if the texts' language calls for it.
    fn suit_the_language<'a>(&mut self, texts: impl Iterator<Item = &'a str>) -> Result<()> {
        let has_no_model = !self.versions.has_published && self.distiller.is_none();
        if has_no_model && self.learner.encoder() == DEFAULT_ENCODER && self.setup.options.choose_encoder(texts) {
            self.learner = Learner::new(&self.setup)?;
            self.has_unsaved_weights = true;
            self.has_unevaluated_weights = false;
            self.data.repeat_once();
        }
        Ok(())
    }

    fn publish(&mut self) -> Result<Option<String>> {
        self.adopt_import()?;
        self.gate.set_audits(&self.data.audits());
        let mut version = self.undo_revoked_answers()?;
        if version.is_none() {
            version = self.publish_new_weights()?;
        }
        if version.is_none() {
            version = self.publish_fallback()?;
        }
        let with_types_retired = self.versions.retire_types(self.learner.retired_types(), &self.setup)?;
        self.share_learner_facts();
        Ok(with_types_retired.or(version))
    }

    fn publish_new_weights(&mut self) -> Result<Option<String>> {
        let held_answers = gate::held_out_answers(&self.data.answers());
        // The student goes first, so that it is published with the teacher that it has learned from.
        let students = self.submit_student()?;
        self.evaluate_fallback()?;
        let has_learned = take(&mut self.has_unevaluated_weights);
        let learners =
            if has_learned && self.learner.has_candidate() { self.submit_learner()? } else { Submission::default() };
        match students.or(learners.version) {
            Some(version) => {
                // After a refusal they must also test the next candidate, which would otherwise have learned them.
                if gate::are_enough(&held_answers) {
                    self.data.release(&held_answers);
                }
                Ok(Some(version))
            }
            None if has_learned => self.roll_back_if_behind(learners.incumbents),
            None => Ok(None),
        }
    }

    /// Those that have changed since the last time. They count once `state` is committed.
    fn save_models(&mut self, folder: &StateFolder, state: &mut SavedState) -> Result<()> {
        let learner = self.has_unsaved_weights.then_some(&self.learner);
        folder.write_models(state, learner, self.distiller.as_ref())?;
        self.has_unsaved_weights = false;
        if let Some(distiller) = &mut self.distiller {
            distiller.is_unsaved = false;
        }
        Ok(())
    }
}
