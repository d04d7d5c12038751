//! The ways back: after a collapse, to a version that a person chose, and from one that has proved worse.

use anyhow::Result;

use super::Trainer;
use super::publishing::Part;
use super::start::{self, Start};
use crate::feedback::Revoked;
use crate::learn::Learner;
use crate::learn::gate::{Incumbent, RollbackTrigger, ValidationSet};
use crate::model::{CardFile, Rollback, Scorer, Snapshot, version_number};

/// Fewer revoked answers are unlearned by replay, which spares the steps since the last version.
const LEAST_TO_RESTART: usize = 20;

impl Trainer {
    pub(super) fn recover_from_a_collapse(&mut self, reason: &str) -> Result<()> {
        tracing::warn!("training has collapsed, and goes back to the last good model: {reason}");
        let good = match &self.class {
            Some(class) => Learner::starting_from(&self.setup, Snapshot::clone(&class.student.teacher().snapshot))?,
            None => start::afresh(&self.store, &self.setup)?.0,
        };
        good.replace(&mut self.learner);
        (self.unsaved_weights, self.unjudged_weights) = (true, false);
        // Only once, or texts that always end in a collapse would never let the trainer rest.
        if !std::mem::replace(&mut self.has_collapsed, true) {
            self.data.shared().pool.repeat_once(&self.setup.options);
        }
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
        if let Some(start) = start::from_version(&self.store, &version, &self.setup)? {
            self.data.go_back_to(&self.store.card_file(&version)?);
            self.has_published = true;
            self.start_again(start);
        }
        self.state.adopted = Some(version);
        Ok(())
    }

    fn start_again(&mut self, start: Start) {
        (self.learner, self.class) = start;
        (self.unsaved_weights, self.unjudged_weights) = (true, false);
        self.brief_intake();
    }

    /// Goes back to the best version, if evidence that neither has learned now puts the newest well behind it.
    pub(super) fn review_the_newest(&mut self) -> Result<Option<String>> {
        let newest = self.store.newest()?.and_then(|newest| self.store.card(&newest).ok());
        let evidence = newest.filter(|card| card.best().is_some()).map(|_| self.evidence(&self.learner));
        let Some(evidence) = evidence.filter(|evidence| self.gate.has_fresh_evidence(evidence)) else {
            return Ok(None);
        };
        let [newest, best] = &self.threads.install(|| self.incumbents(Part::Served))?.0[..] else { return Ok(None) };
        let was_behind = newest.card.gate.as_ref().and_then(|gate| gate.behind_best).unwrap_or(0.0);
        let review =
            || self.gate.review(&self.learner, &evidence, [newest, best], RollbackTrigger::NewEvidence { was_behind });
        let Some(reason) = self.threads.install(review)? else { return Ok(None) };
        let rollback = Rollback { reason, undoes_revoked_answers: false };
        self.roll_back(newest.model.version(), best.model.version(), rollback)
    }

    /// Takes answers that have lost their trust out of the learner, and out of service if they have done harm there.
    pub(super) fn undo_revoked_answers(&mut self) -> Result<Option<String>> {
        let Some(revoked) = self.data.assessed().pool.answers.revoked else { return Ok(None) };
        let evidence = self.evidence(&self.learner);
        // Their texts are due again, and the next round brings something to judge by.
        if evidence.texts().is_empty() {
            return Ok(None);
        }
        let files = self.versions_since_an_import()?;
        let version = self.review_for(revoked, &files, &evidence)?;
        // Only once for each version, or a user whose trust comes and goes would keep any from being made.
        if version.is_none() && revoked.answers >= LEAST_TO_RESTART && !self.has_restarted {
            tracing::info!("{} answers no longer count, so training starts again without them", revoked.answers);
            self.start_again(start::afresh(&self.store, &self.setup)?);
            self.data.relearn_since(files.first().map(CardFile::learned_until).unwrap_or_default());
            self.has_restarted = true;
        }
        self.class.iter_mut().for_each(|class| class.student.forget_answers());
        self.data.shared().pool.answers.revoked = None;
        Ok(version)
    }

    /// Compares the newest of `files` with the last that has learned none of the `revoked` answers.
    fn review_for(&mut self, revoked: Revoked, files: &[CardFile], evidence: &ValidationSet) -> Result<Option<String>> {
        // The oldest is the best that can be had if all have learned some.
        let clean = files.iter().find(|file| file.learned_until() < revoked.since).or(files.last());
        let both = files.first().zip(clean).filter(|(newest, clean)| newest.learned_until() > clean.learned_until());
        let Some((newest, clean)) = both else { return Ok(None) };
        let Some(incumbents) = self.load_both([newest, clean])? else { return Ok(None) };
        let (_, refused) = self.data.shared().pool.answers.learned_after(clean.learned_until());
        let trigger = RollbackTrigger::RevokedAnswers(refused.max(revoked.answers));
        match self.threads.install(|| self.gate.review(&self.learner, evidence, incumbents.each_ref(), trigger))? {
            Some(reason) => {
                self.roll_back(&newest.version, &clean.version, Rollback { reason, undoes_revoked_answers: true })
            }
            None => Ok(None),
        }
    }

    /// Newest first, up to the latest import or rollback. Those before it have been given up.
    fn versions_since_an_import(&self) -> Result<Vec<CardFile>> {
        let mut files = Vec::new();
        for version in self.store.newest_first()? {
            files.extend(start::unless_damaged(&self.store, &version, self.store.card_file(&version))?);
            if files.last().is_some_and(|file| file.card.imported_from.is_some()) {
                break;
            }
        }
        Ok(files)
    }

    fn load_both(&self, files: [&CardFile; 2]) -> Result<Option<[Incumbent; 2]>> {
        let load = |file: &CardFile| {
            let loaded = self.threads.install(|| self.incumbent(&file.version, Part::Learner));
            start::unless_damaged(&self.store, &file.version, loaded).map(Option::flatten)
        };
        Ok(load(files[0])?.zip(load(files[1])?).map(Into::into))
    }

    /// A pin stays as it is.
    fn roll_back(&mut self, worse: &str, better: &str, rollback: Rollback) -> Result<Option<String>> {
        let mut copy = self.store.copy_of(better, worse.into())?;
        copy.card.rollback = Some(rollback.clone());
        let version = self.store_version(copy)?;
        if version.is_some() {
            tracing::warn!("model {worse} has proved worse than {better}, which takes its place: {}", rollback.reason);
        }
        self.adopt_import().map(|()| version)
    }
}
