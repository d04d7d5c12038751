//! The ways back: after a collapse, to a version that a person chose, and from one that has proved worse.

use anyhow::Result;

use super::publishing::Part;
use super::{Trainer, start};
use crate::learn::Learner;
use crate::learn::answers::Revoked;
use crate::learn::gate::{Doubt, Rival};
use crate::model::{CardFile, Scorer, Snapshot, version_number};

/// Fewer revoked answers are unlearned by replay, which spares the steps since the last version.
const LEAST_TO_RESTART: usize = 20;

impl Trainer {
    pub(super) fn recover_from_a_collapse(&mut self, reason: &str) -> Result<()> {
        tracing::warn!("training has collapsed, and goes back to the last good model: {reason}");
        self.restart_the_learner()?;
        // Only once, or texts that always end in a collapse would never let the trainer rest.
        if !std::mem::replace(&mut self.has_collapsed, true) {
            self.intake.stock().pool.repeat_once(&self.setup.options);
        }
        Ok(())
    }

    fn restart_the_learner(&mut self) -> Result<()> {
        let good = match &self.class {
            Some(class) => Learner::starting_from(&self.setup, Snapshot::clone(&class.student.teacher().snapshot))?,
            None => start::afresh(&self.store, &self.setup)?.0,
        };
        good.replace(&mut self.learner);
        (self.unsaved_weights, self.unjudged_weights) = (true, false);
        Ok(())
    }

    pub(super) fn unadopted_import(&self) -> Result<Option<String>> {
        // A pinned import can outlast later ones, and must not be adopted again.
        let adopted = self.state.adopted.as_deref().and_then(version_number);
        Ok(self.store.newest_import()?.filter(|version| version_number(version) > adopted))
    }

    /// An imported model replaces the trainer's own, or the next version would undo the import.
    pub(super) fn adopt_import(&mut self) -> Result<()> {
        let Some(version) = self.unadopted_import()? else { return Ok(()) };
        if self.start_from(&version)? {
            self.intake.suspend_for(&self.store.card_file(&version)?);
        }
        Ok(())
    }

    /// False if it cannot be loaded.
    fn start_from(&mut self, version: &str) -> Result<bool> {
        let start = start::from_version(&self.store, version, &self.setup)?;
        self.state.adopted = Some(version.into());
        let Some(start) = start else { return Ok(false) };
        (self.learner, self.class) = start;
        (self.unsaved_weights, self.unjudged_weights, self.has_published) = (true, false, true);
        self.brief_intake();
        Ok(true)
    }

    /// Goes back to the best version, if evidence that neither has learned now puts the newest well behind it.
    pub(super) fn review_the_newest(&mut self) -> Result<Option<String>> {
        let evidence = self.evidence(&self.learner);
        let names_a_best = self
            .store
            .newest()?
            .and_then(|newest| self.store.card(&newest).ok())
            .is_some_and(|card| card.best().is_some());
        if !names_a_best || !self.gate.has_fresh_evidence(&evidence) {
            return Ok(None);
        }
        let [newest, best] = &self.threads.install(|| self.rivals(Part::Served))?.0[..] else { return Ok(None) };
        let was_behind = newest.card.gate.as_ref().and_then(|gate| gate.behind_best).unwrap_or(0.0);
        let review = || self.gate.review(&self.learner, &evidence, [newest, best], Doubt::NewEvidence { was_behind });
        let Some(reason) = self.threads.install(review)? else { return Ok(None) };
        let version = self.publish_again([newest, best], reason)?;
        self.adopt_import().map(|()| version)
    }

    /// Takes answers that have lost their trust out of the learner, and out of service if they have done harm there.
    pub(super) fn undo_revoked_answers(&mut self) -> Result<Option<String>> {
        let evidence = self.evidence(&self.learner);
        let revoked = self.intake.stock().pool.answers.revoked;
        // Their texts are due again, and the next window brings something to judge by.
        let Some(Revoked { answers, since }) = revoked.filter(|_| !evidence.texts().is_empty()) else {
            return Ok(None);
        };
        self.intake.stock().pool.answers.revoked = None;
        self.class.iter_mut().for_each(|class| class.student.forget_answers());
        let files = self.versions_since_an_import()?;
        // The oldest is the best that can be had if all have learned some.
        let clean = files.iter().find(|file| file.learned_until() < since).or(files.last());
        let (Some(newest), Some(clean)) = (files.first(), clean) else { return Ok(None) };

        let doubt = Doubt::RevokedAnswers(self.intake.stock().pool.answers.learned_after(clean.learned_until()).1);
        if newest.learned_until() > clean.learned_until()
            && let Some(rivals) = self.load_both([newest, clean])?
            && let Some(reason) =
                self.threads.install(|| self.gate.review(&self.learner, &evidence, rivals.each_ref(), doubt))?
        {
            let version = self.publish_again(rivals.each_ref(), reason)?;
            // The answers at fault are known, so the others are learned again.
            if version.as_ref().map(|version| self.start_from(version)).transpose()? == Some(true) {
                self.intake.relearn_since(clean.learned_until());
            }
            return Ok(version);
        }
        if answers >= LEAST_TO_RESTART && self.class.is_none() {
            tracing::info!("{answers} answers are no longer trusted, so training starts again from {}", newest.version);
            self.restart_the_learner()?;
            self.intake.relearn_since(newest.learned_until());
        }
        Ok(None)
    }

    /// Newest first, up to the latest that a person chose.
    fn versions_since_an_import(&self) -> Result<Vec<CardFile>> {
        let mut files = Vec::new();
        for version in self.store.newest_first()? {
            files.extend(start::unless_damaged(&self.store, &version, self.store.card_file(&version))?);
            if files.last().is_some_and(|file| file.card.imported_from.is_some() && file.card.rollback_reason.is_none())
            {
                break;
            }
        }
        Ok(files)
    }

    fn load_both(&self, files: [&CardFile; 2]) -> Result<Option<[Rival; 2]>> {
        let load = |file: &CardFile| {
            let loaded = self.threads.install(|| self.rival(&file.version, Part::Served));
            start::unless_damaged(&self.store, &file.version, loaded).map(Option::flatten)
        };
        Ok(load(files[0])?.zip(load(files[1])?).map(Into::into))
    }

    /// A pin stays as it is.
    fn publish_again(&mut self, rivals: [&Rival; 2], reason: String) -> Result<Option<String>> {
        let [worse, better] = rivals.map(|rival| rival.model.version());
        let mut copy = self.store.copy_of(better, worse.into())?;
        copy.card.rollback_reason = Some(reason.clone());
        let version = self.store_version(copy)?;
        if version.is_some() {
            tracing::warn!("model {worse} has proved worse than {better}, which takes its place: {reason}");
        }
        Ok(version)
    }
}
