//! Distillation: a light model learns a transformer's span scores.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rand::prelude::*;

use super::cache::ScoreCache;
use crate::feedback::{Example, Label};
use crate::kb::KnowledgeBase;
use crate::learn::data::UNSCORED;
use crate::learn::gate::Incumbent;
use crate::learn::learner::{LearnerState, Suspended};
use crate::learn::{Learner, Method, Options, Parts, Setup, TrainingItem};
use crate::model::{self, Card, Model, Query, Scorer, Snapshot, SpanLogits, Weights, entities};
use crate::text::corpus::Labelled;

pub struct Student {
    learner: Learner,
    teacher: Teacher,
    cache: ScoreCache,
    window_texts: usize,
    rng: StdRng,
}

/// A transformer that no longer changes.
#[derive(Clone)]
pub struct Teacher {
    pub snapshot: Arc<Snapshot>,
    model: Arc<Model>,
}

impl Teacher {
    pub fn new(snapshot: Arc<Snapshot>, setup: &Setup) -> Result<Self> {
        let Snapshot { definition, weights, card, .. } = &*snapshot;
        ensure!(!definition.shape.is_light(), "a teacher must be a transformer, and this model is light");
        let name = format!("the teacher of step {}", card.steps);
        Ok(Self { model: Arc::new(Model::new(name, definition, weights, &setup.model)?), snapshot })
    }

    pub fn as_incumbent(&self) -> Incumbent {
        Incumbent::new(self.model.clone(), &self.snapshot.card)
    }

    /// Each text with the names that the teacher finds in it.
    pub fn label<'a>(&self, texts: impl Iterator<Item = &'a str>) -> Result<Vec<Labelled>> {
        let queries: Vec<_> = texts.map(|text| Query { text, wanted: &[] }).collect();
        let (scored, retired) = (self.model.score(&queries)?, &self.model.authority().retired_types);
        let labelled = |(query, scored): (&Query, model::Scored)| Labelled {
            text: query.text.into(),
            entities: self.names(&scored.spans).into_iter().filter(|(_, name)| !retired.contains(name)).collect(),
        };
        Ok(queries.iter().zip(scored).map(labelled).collect())
    }

    fn names(&self, scored: &[model::ScoredSpan]) -> Vec<(crate::text::ByteSpan, String)> {
        entities(scored).into_iter().map(|(span, index, _)| (span, self.model.types()[index].clone())).collect()
    }

    /// `items` with the teacher's finds in place of their labels, and its scores for `types`.
    fn annotate(&self, items: &[&TrainingItem], types: &[String]) -> Result<Vec<TrainingItem>> {
        let queries: Vec<_> = items.iter().map(|item| Query { text: item.text(), wanted: &[] }).collect();
        let (decoding, known) = (self.model.decoding, self.model.types());
        let places: Vec<_> = types.iter().map(|name| known.iter().position(|known| known == name)).collect();
        let score = |logits: &SpanLogits| {
            let margin = |place: &Option<usize>| place.map_or(UNSCORED, |at| logits.margins[at] + decoding.entity_bias);
            SpanLogits { span: logits.span, margins: places.iter().map(margin).collect() }
        };
        let annotate = |(item, read): (&&TrainingItem, model::TextLogits)| {
            let names = self.names(&decoding.decode(&read.spans, &[]));
            let labels = names.into_iter().map(|(span, name)| Label { span, types: vec![name] }).collect();
            let teacher_scores = Some(read.spans.iter().map(score).collect());
            TrainingItem {
                example: Example { labels, is_unlabelled: false, ..item.example.clone() },
                teacher_scores,
                ..(*item).clone()
            }
        };
        Ok(items.iter().zip(self.model.logits(&queries)?).map(annotate).collect())
    }
}

/// The teacher has already allowed for the list's faults, so a student needs none of the remedies.
fn for_a_student(setup: &Setup) -> Setup {
    let Parts { swaps, disguises, .. } = setup.options.parts;
    let parts = Parts { readings: true, swaps, disguises, ..Parts::all(false) };
    Setup { options: Options { method: Method::Santa, parts, ..setup.options.clone() }, ..setup.clone() }
}

impl Student {
    pub fn new(setup: &Setup, teacher: Teacher) -> Result<Self> {
        let Options { max_span_words, seed, .. } = setup.options;
        let (definition, weights) =
            model::light_encoder(Some(&teacher.snapshot), max_span_words, &mut StdRng::seed_from_u64(seed))?;
        let snapshot = Snapshot { definition, weights, card: Card::default(), teacher: None };
        Ok(Self::of(setup, Learner::starting_from(&for_a_student(setup), snapshot)?, teacher))
    }

    /// `snapshot` holds its teacher. The rest is from [`Self::suspend`], or empty.
    pub fn resume(setup: &Setup, mut snapshot: Snapshot, moments: &Weights, progress: LearnerState) -> Result<Self> {
        let teacher = Teacher::new(snapshot.teacher.take().context("the student's teacher is missing")?, setup)?;
        Ok(Self::of(setup, Learner::resume(&for_a_student(setup), snapshot, moments, progress)?, teacher))
    }

    fn of(setup: &Setup, learner: Learner, teacher: Teacher) -> Self {
        let rng = StdRng::seed_from_u64(setup.options.seed.wrapping_add(learner.steps()));
        Self { learner, teacher, cache: ScoreCache::default(), window_texts: setup.options.window_texts, rng }
    }

    pub fn suspend(&self) -> Result<Suspended> {
        let (snapshot, moments, progress) = self.learner.suspend()?;
        Ok((Snapshot { teacher: Some(self.teacher.snapshot.clone()), ..snapshot }, moments, progress))
    }

    pub fn teacher(&self) -> &Teacher {
        &self.teacher
    }

    pub fn learner(&self) -> &Learner {
        &self.learner
    }

    pub fn follow(&mut self, kb: &KnowledgeBase) {
        self.learner.follow(kb);
    }

    /// For answers that no longer count. Those that do come back with their texts.
    pub fn forget_answers(&mut self) {
        self.cache.drop_answered();
    }

    pub fn change_teacher(&mut self, teacher: Teacher) {
        self.teacher = teacher;
        self.cache.age();
    }

    /// Has the teacher read those of `items` that it has not, and keeps the latest notes, up to `most` texts.
    pub fn take_notes(&mut self, items: &[TrainingItem], most: usize) -> Result<()> {
        self.learner.add_types(self.teacher.model.types().iter().map(String::as_str))?;
        let unread = self.cache.renew(items);
        self.cache.add(self.teacher.annotate(&unread, self.learner.types())?, most);
        Ok(())
    }

    pub fn has_names_in_its_notes(&self) -> bool {
        self.cache.has_names()
    }

    /// Learns from about `texts` of its notes, and returns from how many. `keep_going` hears how many are done.
    pub fn study(&mut self, texts: usize, keep_going: &mut dyn FnMut(usize) -> bool) -> Result<usize> {
        let (mut done, mut goes_on) = (0, true);
        while done < texts && goes_on {
            let items = self.cache.draw(self.window_texts.min(texts - done), &mut self.rng);
            let report = self.learner.learn(&items, &mut |texts| {
                goes_on = keep_going(done + texts);
                goes_on
            })?;
            goes_on &= report.texts > 0 && !report.has_failed;
            done += report.texts;
        }
        Ok(done)
    }

    /// As [`Learner::candidate`], with the teacher inside, and scores as soft as the teacher's.
    pub fn candidate(&self) -> Result<(Snapshot, Arc<Model>)> {
        let (mut snapshot, model) = self.learner.candidate()?;
        snapshot.definition.decoding.temperature = self.teacher.model.decoding.temperature;
        snapshot.retire(&self.teacher.model.authority().retired_types);
        Ok((Snapshot { teacher: Some(self.teacher.snapshot.clone()), ..snapshot }, model))
    }
}
