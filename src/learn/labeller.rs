//! Adds labels to those of the list: a pretrained model's, and for a short list those that bootstrapping finds.
//!
//! They are made as texts go into a round and are never stored, so they follow the list and need no erasing.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use rand::prelude::*;
use tracing::{info, warn};

use super::bootstrap::{Bootstrap, Fitted, parts};
use super::{Learner, Setup, TrainingItem};
use crate::feedback::{AnswerSet, Example, Label, LabelSource};
use crate::kb::KnowledgeBase;
use crate::model::{self, FrozenEncoder, Query, Scorer, entities};
use crate::records::TextKey;
use crate::text::ByteSpan;

/// A list is short up to this many names a type, with those that people have confirmed.
const SHORT_LIST: usize = 500;
/// Bootstrapping has nothing to add if the list has this share of the names that it finds.
const WELL_COVERED: f32 = 0.7;
/// Of the texts that bootstrapping learns from. It holds 1.5 KB for each word.
const SAMPLE_BYTES: usize = 300 << 10;
const SAMPLED_OF_A_TEXT: usize = 16 << 10;
/// It starts afresh after this much new text, for a stream's topics change.
const REFIT_BYTES: usize = 4 << 20;
/// A text counts as one more.
const CACHED_NAMES: u64 = 200_000;
/// A listed type may take names from a pretrained model's type to which that gives this share of its matches.
const SHARED_MATCHES: f32 = 0.2;

type SharedMatches = (f32, HashMap<String, f32>);
type Names = Arc<[(ByteSpan, String)]>;

type NameCache = Cache<TextKey, Names, NameCount>;

#[derive(Clone)]
struct NameCount;

impl Weighter<TextKey, Names> for NameCount {
    fn weight(&self, _: &TextKey, names: &Names) -> u64 {
        1 + names.len() as u64
    }
}

pub struct Labeller {
    pretrained: Option<Arc<dyn Scorer>>,
    pretrained_names: NameCache,
    /// For each listed type: its matches, and how many of those lie in a name of each of the pretrained model's types.
    shared_matches: RefCell<HashMap<String, SharedMatches>>,
    /// With the encoder's name.
    encoder: Option<(String, FrozenEncoder)>,
    bootstrap: Option<Bootstrap>,
    bootstrapped_names: NameCache,
    fitted_on: Option<Evidence>,
    bytes_since_the_fit: Cell<usize>,
}

/// What there is to bootstrap from.
struct Evidence {
    encoder: String,
    list: Option<String>,
    sample_bytes: usize,
    answers: usize,
}

impl Evidence {
    /// Growth must be by half, so that all fits together cost little more than the last.
    fn outdates(&self, before: &Self) -> bool {
        const FEW_ANSWERS: usize = 20;
        (&self.encoder, &self.list) != (&before.encoder, &before.list)
            || self.sample_bytes > before.sample_bytes * 3 / 2
            || self.answers.abs_diff(before.answers) > FEW_ANSWERS + before.answers / 2
    }
}

pub fn is_short(kb: &KnowledgeBase, confirmed_names: usize) -> bool {
    kb.version().is_some() && kb.names() + confirmed_names <= SHORT_LIST * kb.types().len()
}

impl Labeller {
    pub fn new(setup: &Setup) -> Self {
        Self {
            pretrained: setup.pretrained.clone(),
            pretrained_names: Cache::with_weighter(0, CACHED_NAMES, NameCount),
            shared_matches: RefCell::default(),
            encoder: None,
            bootstrap: None,
            bootstrapped_names: Cache::with_weighter(0, CACHED_NAMES, NameCount),
            fitted_on: None,
            bytes_since_the_fit: Cell::new(0),
        }
    }

    /// Bootstraps from a sample of `examples`, if the list is short and there is enough that is new.
    pub fn refresh(
        &mut self,
        setup: &Setup,
        learner: &Learner,
        examples: &[&Example],
        answers: &AnswerSet,
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<()> {
        let Setup { kb, options, .. } = setup;
        let is_short = is_short(kb, learner.name_prior.confirmed().count());
        if !options.parts().bootstrap
            || learner.is_light()
            || !kb.types().iter().any(|name| learner.learns_from_the_list(name))
            || !is_short
        {
            (self.encoder, self.bootstrap, self.fitted_on) = (None, None, None);
            return Ok(());
        }
        let evidence = Evidence {
            encoder: learner.encoder().into(),
            list: kb.version().map(Into::into),
            sample_bytes: examples.iter().map(|example| example.text.len()).sum::<usize>().min(SAMPLE_BYTES),
            answers: answers.learnable_answers().count(),
        };
        if self.bytes_since_the_fit.get() < REFIT_BYTES
            && !self.fitted_on.as_ref().is_none_or(|last| evidence.outdates(last))
        {
            return Ok(());
        }
        let sample = sample(examples, answers, options.seed);
        if !Bootstrap::is_enough(&sample) {
            self.bootstrap = None;
        } else if !self.fit(setup, learner, &sample, keep_going)? {
            return Ok(());
        }
        (self.fitted_on, self.bytes_since_the_fit) = (Some(evidence), Cell::new(0));
        Ok(())
    }

    /// False if `keep_going` has ended it.
    fn fit(
        &mut self,
        setup: &Setup,
        learner: &Learner,
        sample: &[TrainingItem],
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<bool> {
        let encoder = match &mut self.encoder {
            Some((name, encoder)) if name == learner.encoder() => encoder,
            other => &mut other.insert((learner.encoder().into(), frozen_encoder(setup, learner)?)).1,
        };
        // A type that answers name has a class once the learner has taken it up.
        let types = learner.types().iter().chain(setup.kb.types());
        let types = Vec::from_iter(types.filter(|name| !learner.retired_types().contains(*name)));
        let Some(Fitted { bootstrap, found, is_reliable }) = Bootstrap::fit(encoder, sample, &types, keep_going)?
        else {
            return Ok(false);
        };
        self.bootstrapped_names.clear();
        let listed: usize = sample.iter().map(|item| item.example.labels.len()).sum();
        let mut by_type = BTreeMap::<_, usize>::new();
        found.iter().flatten().for_each(|(_, r#type)| *by_type.entry(r#type.clone()).or_default() += 1);
        let is_needed = (listed as f32) < WELL_COVERED * by_type.values().sum::<usize>() as f32;
        self.bootstrap = (is_needed && is_reliable).then_some(bootstrap);
        if is_needed && !is_reliable {
            info!("the list is short, but bootstrapping cannot tell its names in these texts, and is left out");
        } else if is_needed {
            info!(
                "the list is short: from its {listed} matches in {} texts, bootstrapping finds {by_type:?}",
                sample.len()
            );
            for (item, names) in sample.iter().zip(found) {
                self.bootstrapped_names.insert(TextKey::of(item.text()), names.into());
            }
        }
        Ok(true)
    }

    /// For answers that no longer count, and that bootstrapping may have learned.
    pub fn forget_answers(&mut self) {
        self.fitted_on = None;
    }

    pub fn is_bootstrapping(&self) -> bool {
        self.bootstrap.is_some()
    }

    /// Adds its labels to those of `items` that have only the list's. False if `keep_going` has ended it.
    pub fn label(
        &self,
        items: &mut [TrainingItem],
        kb: &KnowledgeBase,
        learner: &Learner,
        keep_going: &mut dyn FnMut() -> bool,
    ) -> Result<bool> {
        let new_bytes: usize = items.iter().filter(|item| item.is_new).map(|item| item.text().len()).sum();
        self.bytes_since_the_fit.update(|bytes| bytes + new_bytes);
        if self.pretrained.is_none() && self.bootstrap.is_none() {
            return Ok(true);
        }
        let sizes = Vec::from_iter(parts(items).map(<[_]>::len));
        let mut rest = items;
        for part in sizes.into_iter().filter_map(|size| rest.split_off_mut(..size)) {
            if !keep_going() {
                return Ok(false);
            }
            let (pretrained, bootstrapped) = (self.pretrained_names(part)?, self.bootstrapped_names(part)?);
            for (item, names) in part.iter_mut().zip(pretrained.iter().zip(&bootstrapped)) {
                if item.example.labels.iter().all(|label| label.source == LabelSource::List) {
                    self.add_labels(&mut item.example, names, kb, learner);
                }
            }
        }
        Ok(true)
    }

    fn pretrained_names(&self, items: &[TrainingItem]) -> Result<Vec<Names>> {
        let Some(model) = &self.pretrained else { return Ok(vec![Names::default(); items.len()]) };
        cached(&self.pretrained_names, items, |unknown| {
            let queries = Vec::from_iter(unknown.iter().map(|item| Query { text: item.text(), wanted: &[] }));
            let named = |(span, index, _): (_, usize, _)| (span, model.types()[index].clone());
            Ok(model
                .score(&queries)?
                .iter()
                .map(|text| entities(&text.spans).into_iter().map(named).collect())
                .collect())
        })
    }

    fn bootstrapped_names(&self, items: &[TrainingItem]) -> Result<Vec<Names>> {
        let Some((bootstrap, (_, encoder))) = self.bootstrap.as_ref().zip(self.encoder.as_ref()) else {
            return Ok(vec![Names::default(); items.len()]);
        };
        cached(&self.bootstrapped_names, items, |unknown| bootstrap.find(encoder, unknown))
    }

    fn add_labels(&self, example: &mut Example, names: (&Names, &Names), kb: &KnowledgeBase, learner: &Learner) {
        let (pretrained, bootstrapped) = names;
        let mut labels = Labels(example.labels.drain(..).map(|label| (label.span.start, label)).collect());
        let is_open = |(span, _): &&(ByteSpan, String)| {
            let (name, definition) = (span.of(&example.text), learner.definition());
            // People's answers on a name shift its odds everywhere, and a label would outweigh them.
            learner.name_prior.on(name).is_none()
                && definition.words(name).len() <= definition.shape.max_span_words
                && !kb.knows(name)
        };
        self.count_shared_matches(&labels, pretrained);
        for (span, r#type) in pretrained.iter().filter(is_open) {
            let gives_way = |label: &Label| span.contains(label.span) && self.is_pretrained(&label.types[0]);
            labels.add(Label { source: LabelSource::Pretrained, ..Label::new(*span, r#type) }, gives_way);
        }
        let is_ours = |name: &String| learner.learns_from_the_list(name) && !self.is_pretrained(name);
        for (span, r#type) in bootstrapped.iter().filter(|(_, r#type)| is_ours(r#type)).filter(is_open) {
            let gives_way = |label: &Label| match label.source {
                LabelSource::Pretrained => self.may_take_from(r#type, &label.types[0]),
                _ => span.contains(label.span),
            };
            labels.add(Label { source: LabelSource::Bootstrap, ..Label::new(*span, r#type) }, gives_way);
        }
        example.labels = labels.0.into_values().collect();
        example.is_unlabelled &= self.pretrained.is_none();
    }

    fn is_pretrained(&self, r#type: &String) -> bool {
        self.pretrained.as_ref().is_some_and(|model| model.types().contains(r#type))
    }

    fn count_shared_matches(&self, matches: &Labels, pretrained: &Names) {
        let mut shared_matches = self.shared_matches.borrow_mut();
        for label in matches.0.values() {
            let (all, shared) = shared_matches.entry(label.types[0].clone()).or_default();
            *all += 1.0;
            let next = pretrained.get(pretrained.partition_point(|(span, _)| span.end <= label.span.start));
            if let Some((_, theirs)) = next.filter(|(span, _)| span.overlaps(label.span)) {
                *shared.entry(theirs.clone()).or_default() += 1.0;
            }
        }
    }

    /// As a list of companies may from `ORG`, and not from `PER`.
    fn may_take_from(&self, ours: &str, theirs: &str) -> bool {
        let shared_matches = self.shared_matches.borrow();
        let Some((all, shared)) = shared_matches.get(ours) else { return false };
        shared.get(theirs).is_some_and(|shared| *shared >= SHARED_MATCHES * all)
    }
}

/// By their starts. They do not overlap.
struct Labels(BTreeMap<usize, Label>);

impl Labels {
    /// If all labels that it overlaps give way to it.
    fn add(&mut self, label: Label, gives_way: impl Fn(&Label) -> bool) {
        let before_its_end = self.0.range(..label.span.end).rev().map(|(_, other)| other);
        let overlapped = Vec::from_iter(before_its_end.take_while(|other| other.span.overlaps(label.span)));
        if overlapped.iter().all(|other| gives_way(other)) {
            for start in Vec::from_iter(overlapped.iter().map(|other| other.span.start)) {
                self.0.remove(&start);
            }
            self.0.insert(label.span.start, label);
        }
    }
}

/// The names of each of `items`. `find` is given those that `cache` lacks.
fn cached(
    cache: &NameCache,
    items: &[TrainingItem],
    find: impl FnOnce(&[TrainingItem]) -> Result<Vec<Vec<(ByteSpan, String)>>>,
) -> Result<Vec<Names>> {
    let known = Vec::from_iter(items.iter().map(|item| cache.get(&TextKey::of(item.text()))));
    let unknown =
        Vec::from_iter(items.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(item, _)| item.clone()));
    let mut found = find(&unknown)?.into_iter();
    let names = |(item, known): (&TrainingItem, Option<Names>)| {
        known.unwrap_or_else(|| {
            let names = Names::from(found.next().unwrap_or_default());
            cache.insert(TextKey::of(item.text()), names.clone());
            names
        })
    };
    Ok(items.iter().zip(known).map(names).collect())
}

/// Up to a third is answered texts, and a tenth is sure to have matches, of which there may be few.
fn sample(examples: &[&Example], answers: &AnswerSet, seed: u64) -> Vec<TrainingItem> {
    let mut rng = StdRng::seed_from_u64(seed);
    let (mut answered, mut others) = (Vec::from_iter(answers.examples()), examples.to_vec());
    answered.shuffle(&mut rng);
    others.shuffle(&mut rng);
    let labelled = Vec::from_iter(others.iter().copied().filter(|example| !example.labels.is_empty()));
    let (mut sample, mut bytes) = (BTreeMap::new(), 0);
    for (pool, room) in [(answered, SAMPLE_BYTES / 3), (labelled, SAMPLE_BYTES / 10), (others, SAMPLE_BYTES)] {
        let limit = SAMPLE_BYTES.min(bytes + room);
        for example in pool {
            if bytes >= limit {
                break;
            }
            sample.entry(TextKey::of(&example.text)).or_insert_with(|| {
                let mut start = example.clone();
                start.split_off(SAMPLED_OF_A_TEXT);
                bytes += start.text.len();
                TrainingItem::with_answers(start, answers, false)
            });
        }
    }
    sample.into_values().collect()
}

/// An imported model's encoder need not be at hand, and the model is then the nearest thing to it.
fn frozen_encoder(setup: &Setup, learner: &Learner) -> Result<FrozenEncoder> {
    let (name, max_span_words) = (learner.encoder(), learner.definition().shape.max_span_words);
    let (definition, weights) = match model::load_encoder(name, max_span_words, &mut StdRng::seed_from_u64(0)) {
        Ok(pretrained) => pretrained,
        Err(error) => {
            warn!("bootstrapping uses the model in training: {error:#}");
            let snapshot = learner.checkpoint()?.snapshot;
            (snapshot.definition, snapshot.weights)
        }
    };
    FrozenEncoder::new(&definition, weights, &setup.model)
}
