//! A student answers the texts that it is sure of, and its teacher the rest.

mod threshold;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;

use super::cache::CachedModel;
use super::{Options, Quality};
use crate::kb::Casing;
use crate::model::{Query, Scored, Scorer};
use threshold::{TextDoubt, Threshold};

/// Under a deadline, the teacher looks at the clock about this often.
const SLICE: Duration = Duration::from_millis(250);

/// One model version, as a tagger serves it at one quality.
pub struct ServedModel {
    pub quality: Quality,
    first: Arc<CachedModel>,
    teacher: Option<Teacher>,
}

struct Teacher {
    model: Arc<CachedModel>,
    threshold: Mutex<Threshold>,
    /// In words a second, or 0 until it has been timed. Unlike a recent speed, a stall cannot lower it for good.
    best_speed: AtomicUsize,
    has_failed: AtomicBool,
}

pub(super) struct CascadeScores {
    pub texts: Vec<TextScores>,
    /// How many the first model knew from its cache.
    pub repeats: usize,
}

pub(super) struct TextScores {
    pub scored: Arc<Scored>,
    /// Which of [`ServedModel::models`] gave them.
    pub model_index: usize,
}

impl ServedModel {
    /// Every way to serve these, the best first. Where the settings ask for a cascade, it is the best.
    pub(super) fn ladder(
        transformer: Option<Arc<dyn Scorer>>,
        light: Option<Arc<dyn Scorer>>,
        options: &Options,
    ) -> Vec<Arc<Self>> {
        let bytes = options.cache_bytes / (1 + usize::from(transformer.is_some() && light.is_some()));
        let [transformer, light] = [transformer, light].map(|model| Some(Arc::new(CachedModel::new(model?, bytes))));
        let mut ladder = Vec::new();
        if let Some(first) = transformer.clone().filter(|_| !options.cascade || light.is_none()) {
            ladder.push(Self { quality: Quality::Transformer, first, teacher: None });
        }
        if let (Some(model), Some(first)) = (transformer, light.clone()) {
            let threshold = Threshold::new(options.cascade_doubt, options.cascade_share).into();
            let teacher = Teacher { model, threshold, best_speed: 0.into(), has_failed: false.into() };
            ladder.push(Self { quality: Quality::Cascade, first, teacher: Some(teacher) });
        }
        ladder.extend(light.map(|first| Self { quality: Quality::Student, first, teacher: None }));
        ladder.into_iter().map(Arc::new).collect()
    }

    pub fn version(&self) -> &str {
        self.first.version()
    }

    /// Those that it may give.
    pub fn types(&self) -> impl Iterator<Item = &String> {
        self.first.types().iter().filter(|name| !self.first.authority().retired_types.contains(*name))
    }

    pub(super) fn casing(&self) -> &Casing {
        &self.first.authority().casing
    }

    pub(super) fn models(&self) -> impl Iterator<Item = &CachedModel> {
        [&*self.first].into_iter().chain(self.teacher.as_ref().map(|teacher| &*teacher.model))
    }

    /// The teacher gets no more than it can finish by `deadline`.
    pub(super) fn score(&self, queries: &[Query], deadline: Option<Instant>) -> Result<CascadeScores> {
        let (first, repeats) = self.first.score(queries)?;
        let better = match &self.teacher {
            Some(teacher) => teacher.rescore(queries, &first, deadline),
            None => vec![None; first.len()],
        };
        let texts = first.into_iter().zip(better).map(|(first, better)| match better {
            Some(scored) => TextScores { scored, model_index: 1 },
            None => TextScores { scored: first, model_index: 0 },
        });
        Ok(CascadeScores { texts: texts.collect(), repeats })
    }
}

impl Teacher {
    /// Its own scores for some of the texts to which the student gave `first`.
    fn rescore(&self, queries: &[Query], first: &[Arc<Scored>], deadline: Option<Instant>) -> Vec<Option<Arc<Scored>>> {
        let mut better = self.model.cached(queries);
        // What it has read before costs nothing, and takes none of its share.
        let unsure = |(one, known): (&Arc<Scored>, &Option<_>)| TextDoubt {
            doubt: known.is_none().then_some(one.doubt),
            words: one.tokens,
        };
        let texts: Vec<_> = first.iter().zip(&better).map(unsure).collect();
        let passed = self.threshold.lock().select(&texts);
        let mut left = &passed[..];
        loop {
            let slice = self.next_slice(&mut left, &texts, deadline);
            if slice.is_empty() {
                return better;
            }
            let words = slice.iter().map(|&index| texts[index].words).sum();
            let scored = self.score(&slice.iter().map(|&index| queries[index]).collect::<Vec<_>>(), words);
            for (index, scored) in slice.into_iter().zip(scored) {
                better[index] = Some(scored);
            }
        }
    }

    /// Takes texts from the front of `left`, and passes over those that would end after the deadline.
    fn next_slice(&self, left: &mut &[usize], texts: &[TextDoubt], deadline: Option<Instant>) -> Vec<usize> {
        let Some(deadline) = deadline else { return std::mem::take(left).to_vec() };
        let Some(time_left) = deadline.checked_duration_since(Instant::now()) else { return Vec::new() };
        // Another batch may have half of the cores.
        let words_in = match self.best_speed.load(Relaxed) {
            0 => return left.split_off_first().copied().into_iter().collect(),
            speed => move |time: Duration| (speed as f64 / 2.0 * time.as_secs_f64()) as usize,
        };
        let (mut slice, mut words) = (Vec::new(), 0);
        while words <= words_in(SLICE)
            && let Some(&index) = left.split_off_first()
        {
            if words + texts[index].words <= words_in(time_left) {
                words += texts[index].words;
                slice.push(index);
            }
        }
        slice
    }

    /// None after a failure, since the student's answers are better than dead letters.
    fn score(&self, queries: &[Query], words: usize) -> Vec<Arc<Scored>> {
        let began = Instant::now();
        let outcome = catch_unwind(AssertUnwindSafe(|| self.model.score(queries)));
        match outcome.unwrap_or_else(|_| Err(anyhow!("it panicked"))) {
            Ok((scored, 0)) => {
                self.best_speed.fetch_max((words as f64 / began.elapsed().as_secs_f64()) as usize, Relaxed);
                scored
            }
            Ok((scored, _)) => scored,
            Err(error) => {
                if !self.has_failed.swap(true, Relaxed) {
                    tracing::warn!("where {} fails, its student answers: {error:#}", self.model.version());
                }
                Vec::new()
            }
        }
    }
}
