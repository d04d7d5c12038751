//! The ways back that need a model store: to a version that a person chose, and from one that has proved worse.

use anyhow::Result;

use super::stored::StoredVersions;
use super::versions::{Part, Versions};
use super::{Driver, Models};
use crate::feedback::Revoked;
use crate::learn::gate::{Incumbent, RollbackTrigger, ValidationSet, VersionComparison};
use crate::model::{CardFile, Rollback};

/// Fewer revoked answers are unlearned by replay, which spares the steps since the last version.
const LEAST_TO_RESTART: usize = 20;

impl Driver<StoredVersions> {
    /// An imported model replaces the trainer's own, or the next version would undo the import.
    pub fn adopt_import(&mut self) -> Result<()> {
        let Some(version) = self.versions.unadopted_import()? else { return Ok(()) };
        if let Some(models) = self.versions.models_of(&version, &self.setup)? {
            self.data.apply_rollback(&self.versions.store.card_file(&version)?);
            self.versions.has_published = true;
            self.restart_from(models);
        }
        self.versions.adopted = Some(version);
        Ok(())
    }

    fn restart_from(&mut self, models: Models) {
        self.learner = models.learner;
        self.distiller = models.distiller;
        self.fallback = models.fallback;
        self.labeller.forget_answers();
        self.has_unsaved_weights = true;
        self.has_unevaluated_weights = false;
        self.share_learner_facts();
    }

    /// Goes back to the best version, if data that neither has learned now puts the newest well behind it.
    /// `measured` spares the work if it is of those two.
    pub fn roll_back_if_behind(&mut self, measured: Option<VersionComparison>) -> Result<Option<String>> {
        let store = &self.versions.store;
        let Some(newest) = store.newest()? else { return Ok(None) };
        let Ok(card) = store.card(&newest) else { return Ok(None) };
        let Some(best) = card.best() else { return Ok(None) };
        let comparison = match measured {
            Some(measured) if measured.newer == newest && measured.earlier == best => Some(measured),
            _ => self.compare_newest_with_best()?,
        };
        let Some(comparison) = comparison else { return Ok(None) };
        let trigger = RollbackTrigger::NewEvidence { was_behind: comparison.was_behind };
        let Some(reason) = self.gate.reason_to_roll_back(&comparison, trigger) else { return Ok(None) };
        self.roll_back(&comparison.newer, &comparison.earlier, Rollback { reason, undoes_revoked_answers: false })
    }

    fn compare_newest_with_best(&self) -> Result<Option<VersionComparison>> {
        let validation = self.validation_set()?;
        if !self.gate.has_unseen_data(&validation) {
            return Ok(None);
        }
        let incumbents = self.versions.incumbents(Part::Served, &self.setup)?;
        let [newest, best] = incumbents.as_slice() else { return Ok(None) };
        self.gate.compare(newest, best, &self.learner, &validation).map(Some)
    }

    /// Takes answers that have lost their trust out of the learner, and out of service if they have done harm there.
    pub fn undo_revoked_answers(&mut self) -> Result<Option<String>> {
        let Some(revoked) = self.data.assessed_answers().revoked else { return Ok(None) };
        let validation = self.validation_set()?;
        // Their texts are due again, and the next round brings something to evaluate on.
        if validation.texts().is_empty() {
            return Ok(None);
        }
        let files = self.versions.cards_since_last_import()?;
        let version = self.roll_back_if_harmed(revoked, &files, &validation)?;
        // Only once for each version, or a user whose trust comes and goes would keep any from being made.
        if version.is_none() && revoked.answers >= LEAST_TO_RESTART && !self.versions.has_restarted {
            tracing::info!("{} answers no longer count, so training starts again without them", revoked.answers);
            self.restart_from(self.versions.newest_models(&self.setup)?);
            self.data.relearn_since(files.first().map(CardFile::learned_until).unwrap_or_default());
            self.versions.has_restarted = true;
            self.replace_fallback()?;
        }
        if let Some(distiller) = self.students_distiller_mut() {
            distiller.student.forget_answers();
        }
        self.data.clear_revoked();
        Ok(version)
    }

    /// Compares the newest of `files` with the last that has learned none of the `revoked` answers.
    fn roll_back_if_harmed(
        &mut self,
        revoked: Revoked,
        files: &[CardFile],
        validation: &ValidationSet,
    ) -> Result<Option<String>> {
        let (Some(newest), Some(oldest)) = (files.first(), files.last()) else { return Ok(None) };
        // The oldest is the best that can be had if all have learned some.
        let clean = files.iter().find(|file| file.learned_until() < revoked.since).unwrap_or(oldest);
        if newest.learned_until() <= clean.learned_until() {
            return Ok(None);
        }
        let (Some(tainted_model), Some(clean_model)) = (self.load_learner_of(newest)?, self.load_learner_of(clean)?)
        else {
            return Ok(None);
        };
        let refused = self.data.answers().learned_after(clean.learned_until()).filter(|state| state.is_refused).count();
        let trigger = RollbackTrigger::RevokedAnswers(refused.max(revoked.answers));
        let comparison = self.gate.compare(&tainted_model, &clean_model, &self.learner, validation)?;
        let Some(reason) = self.gate.reason_to_roll_back(&comparison, trigger) else { return Ok(None) };
        self.roll_back(&newest.version, &clean.version, Rollback { reason, undoes_revoked_answers: true })
    }

    fn load_learner_of(&self, file: &CardFile) -> Result<Option<Incumbent>> {
        let loaded = self.versions.incumbent(&file.version, Part::Learner, &self.setup);
        Ok(self.versions.unless_damaged(&file.version, loaded)?.flatten())
    }

    /// A pin stays as it is.
    fn roll_back(&mut self, worse: &str, better: &str, rollback: Rollback) -> Result<Option<String>> {
        let reason = rollback.reason.clone();
        let mut copy = self.versions.store.copy_of(better, worse.into())?;
        copy.card.rollback = Some(rollback);
        let version = self.versions.publish(copy, self.learner.retired_types(), &self.setup)?;
        if version.is_some() {
            tracing::warn!("model {worse} has proved worse than {better}, which takes its place: {reason}");
        }
        self.adopt_import()?;
        Ok(version)
    }
}
