//! Puts candidates before the gate, and those that pass into the store.

use std::mem::take;
use std::sync::Arc;

use anyhow::Result;

use super::{Trainer, start};
use crate::learn::Learner;
use crate::learn::distil::{Distiller, Teacher};
use crate::learn::gate::{self, Evaluation, Incumbent, Incumbents, ValidationSet};
use crate::model::{Card, CardFile, Snapshot};

/// Which model of a version is meant.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Served,
    /// A student's teacher, or else the version itself.
    Learner,
    Student,
}

impl Part {
    fn of(self, file: &CardFile) -> Option<&String> {
        match self {
            Self::Served => Some(&file.version),
            Self::Learner => file.teacher.as_ref().or(Some(&file.version)),
            Self::Student => file.teacher.as_ref().map(|_| &file.version),
        }
    }
}

impl Trainer {
    /// Publishes what has been learned since the last call, if it passes the gate. The new version may also be an
    /// earlier one, if the newest has proved worse, or the newest without its retired types.
    pub fn publish(&mut self) -> Result<Option<String>> {
        self.adopt_import()?;
        let version = match self.undo_revoked_answers()? {
            None => self.publish_a_candidate()?,
            rollback => rollback,
        };
        let version = self.retire_types_of_the_newest()?.or(version);
        self.brief_intake();
        if self.learner.has_candidate() {
            self.explain_the_wait();
        }
        Ok(version)
    }

    fn publish_a_candidate(&mut self) -> Result<Option<String>> {
        let (held, has_news) = (gate::held_answers(&self.data.shared().pool.answers), self.unjudged_weights);
        let candidate = match self.distils() {
            // The student goes first, so that it is published with the teacher that it has learned from.
            true => self.judge_student()?,
            false => self.judge_learner()?,
        };
        let version = candidate.map(|candidate| self.store_candidate(*candidate)).transpose()?.flatten();
        if self.distils()
            && let Some(passed) = self.judge_learner()?
        {
            self.change_teacher(&passed)?;
        }
        // After a refusal they must also judge the next candidate, which would otherwise have learned them.
        if version.is_some() && gate::are_enough(&held) {
            held.iter().for_each(|item| self.data.shared().pool.answers.release(item.text()));
        }
        if version.is_none() && has_news { self.review_the_newest() } else { Ok(version) }
    }

    fn distils(&self) -> bool {
        self.class.is_some() || (self.setup.options.distil == Some(true) && !self.learner.is_light())
    }

    fn change_teacher(&mut self, passed: &Snapshot) -> Result<()> {
        let (teacher, held) = (Arc::new(passed.detached()?), self.held_texts());
        let teacher = self.threads.install(|| Teacher::new(teacher, &self.setup))?;
        match &mut self.class {
            Some(class) => class.change_teacher(teacher, held),
            None => self.class = Some(self.threads.install(|| Distiller::under(teacher, &self.setup))?),
        }
        self.has_collapsed = false;
        Ok(())
    }

    pub(super) fn evidence(&self, learner: &Learner) -> ValidationSet {
        let pool = &self.data.assessed().pool;
        ValidationSet::gather(pool.held_out.texts(), &pool.answers, learner)
    }

    /// The learner's candidate, if it has a new one that passes.
    fn judge_learner(&mut self) -> Result<Option<Box<Snapshot>>> {
        if !take(&mut self.unjudged_weights) || !self.learner.has_candidate() {
            return Ok(None);
        }
        let (outcome, tuning) = self.threads.install(|| {
            let evidence = self.evidence(&self.learner);
            match &self.class {
                Some(class) => self.gate.judge(&self.learner, &evidence, &class.teachers),
                None => self.gate.judge(&self.learner, &evidence, &self.incumbents(Part::Learner)?),
            }
        })?;
        match outcome {
            Evaluation::Judged(candidate) => {
                self.learner.tune(tuning);
                Ok(candidate.card.has_passed().then_some(candidate))
            }
            Evaluation::Collapsed(reason) => self.recover_from_a_collapse(&reason).map(|()| None),
        }
    }

    fn judge_student(&mut self) -> Result<Option<Box<Snapshot>>> {
        let held = self.held_texts();
        let is_unjudged = self.class.as_mut().is_some_and(|class| take(&mut class.is_unjudged));
        let Some(class) = self.class.as_ref().filter(|class| is_unjudged && class.student.learner().has_candidate())
        else {
            return Ok(None);
        };
        let incumbents = self.threads.install(|| self.incumbents(Part::Student))?;
        let (is_first, is_studying) = (incumbents.0.is_empty(), class.is_due(held));
        // The list is a low bar for one that would take the place of a transformer.
        if is_first && self.has_published && class.is_young(held) && is_studying {
            return Ok(None);
        }
        let evidence = self.evidence(class.student.learner());
        match self
            .threads
            .install(|| self.gate.judge_student(&class.student, &evidence, &self.setup.kb, &incumbents))?
        {
            Evaluation::Judged(candidate) if candidate.card.has_passed() => return Ok(Some(candidate)),
            Evaluation::Judged(_) if is_first && !is_studying => {
                tracing::warn!("no student has passed the gate, and the next try needs more text or answers");
            }
            Evaluation::Judged(_) => {}
            Evaluation::Collapsed(reason) => {
                self.class.iter_mut().try_for_each(|class| class.start_again(&self.setup, &reason))?;
            }
        }
        Ok(None)
    }

    /// The newest version that can be loaded, and the best one that its card names. A pin does not count: it says
    /// what is served, and not what is learned.
    pub(super) fn incumbents(&self, part: Part) -> Result<Incumbents> {
        let versions = self.store.newest_first()?;
        for version in &versions {
            let Some(newest) = start::unless_damaged(&self.store, version, self.incumbent(version, part))? else {
                continue;
            };
            let best = newest.as_ref().and_then(|newest| versions.iter().find(|one| newest.card.best() == Some(one)));
            let best =
                best.map(|best| start::unless_damaged(&self.store, best, self.incumbent(best, part))).transpose()?;
            return Ok(Incumbents(newest.into_iter().chain(best.flatten().flatten()).collect()));
        }
        Ok(Incumbents::default())
    }

    pub(super) fn incumbent(&self, version: &str, part: Part) -> Result<Option<Incumbent>> {
        let file = self.store.card_file(version)?;
        let Some(name) = part.of(&file) else { return Ok(None) };
        let incumbent = Incumbent::new(self.store.load(name, &self.setup.model.on_cpu())?, &self.store.card(name)?);
        let (new_answers, _) = self.data.shared().pool.answers.learned_after(file.learned_until());
        Ok(Some(Incumbent { new_answers, ..incumbent }))
    }

    fn store_candidate(&mut self, mut candidate: Snapshot) -> Result<Option<String>> {
        // The learner meets a text's earlier answers again with each new one, and so cannot count them.
        candidate.card.answers = self.data.shared().pool.answers.learned();
        let version = self.store_version(candidate)?;
        self.has_collapsed &= version.is_none();
        Ok(version)
    }

    /// None if an import has come first.
    pub(super) fn store_version(&mut self, mut snapshot: Snapshot) -> Result<Option<String>> {
        snapshot.retire(self.learner.retired_types());
        let _turn = self.store.take_turn()?;
        if self.unadopted_import()?.is_some() {
            return Ok(None);
        }
        let version = self.threads.install(|| self.store.publish_during(Some(self.folder.lease.term()), &snapshot))?;
        (self.has_published, self.has_restarted) = (true, false);
        self.store.prune(self.setup.options.keep_versions).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        Ok(Some(version))
    }

    /// So that a type goes even while the trainer rests, or no candidate passes.
    fn retire_types_of_the_newest(&mut self) -> Result<Option<String>> {
        let Some(newest) = self.store.newest()? else { return Ok(None) };
        let Some(file) = start::unless_damaged(&self.store, &newest, self.store.card_file(&newest))? else {
            return Ok(None);
        };
        let retired = self.learner.retired_types();
        if file.types.iter().all(|name| retired.contains(name) == file.authority.retired_types.contains(name)) {
            return Ok(None);
        }
        let Some(mut snapshot) = start::unless_damaged(&self.store, &newest, self.store.read(&newest))? else {
            return Ok(None);
        };
        let best = snapshot.card.best().map(String::from);
        snapshot.card.gate.iter_mut().for_each(|gate| gate.best.clone_from(&best));
        snapshot.card = Card { original_created: Some(file.learned_until()), ..snapshot.card.without_its_past() };
        self.store_version(snapshot)
    }
}
