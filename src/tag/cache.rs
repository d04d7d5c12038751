//! A model together with its scores for recent texts, so that the two are replaced as one.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::{Mutex, MutexGuard};

use crate::model::{Authority, Query, Scored, ScoredSpan, Scorer};
use crate::text::ByteSpan;

/// An entry's share of the table, and what the allocator rounds its parts up by.
const ENTRY_OVERHEAD: usize = 256;

pub struct CachedModel {
    scorer: Arc<dyn Scorer>,
    cache: Option<Mutex<Cache>>,
}

impl CachedModel {
    /// With `bytes` at 0, every text is scored, even twice in a batch.
    pub(super) fn new(scorer: Arc<dyn Scorer>, bytes: usize) -> Self {
        Self { scorer, cache: (bytes > 0).then(|| Cache { capacity: bytes, ..Cache::default() }.into()) }
    }

    pub fn version(&self) -> &str {
        self.scorer.version()
    }

    pub(super) fn types(&self) -> &[String] {
        self.scorer.types()
    }

    pub(super) fn authority(&self) -> &Authority {
        self.scorer.authority()
    }

    /// The answers that need no work.
    pub(super) fn recall(&self, queries: &[Query]) -> Vec<Option<Arc<Scored>>> {
        let mut cache = self.cache.as_ref().map(lock);
        queries.iter().map(|query| cache.as_mut()?.get(&Key::of(query))).collect()
    }

    /// One answer for each query, and how many of them the model did not have to work for.
    pub(super) fn score(&self, queries: &[Query]) -> Result<(Vec<Arc<Scored>>, usize)> {
        let Some(cache) = &self.cache else { return Ok((self.score_afresh(queries)?, 0)) };
        let keys: Vec<_> = queries.iter().map(Key::of).collect();
        let known: Vec<_> = {
            let mut cache = lock(cache);
            keys.iter().map(|key| cache.get(key)).collect()
        };
        let (mut unknown, mut places) = (Vec::new(), HashMap::new());
        for (key, _) in keys.iter().zip(&known).filter(|(_, known)| known.is_none()) {
            places.entry(key).or_insert_with(|| {
                unknown.push(key);
                unknown.len() - 1
            });
        }
        let fresh = self.score_afresh(&unknown.iter().map(|key| key.query()).collect::<Vec<_>>())?;
        let mut cache = lock(cache);
        unknown.into_iter().zip(&fresh).for_each(|(key, scored)| cache.insert(key.clone(), scored.clone()));
        let answers = keys.iter().zip(known).map(|(key, known)| known.unwrap_or_else(|| fresh[places[key]].clone()));
        Ok((answers.collect(), queries.len() - fresh.len()))
    }

    fn score_afresh(&self, queries: &[Query]) -> Result<Vec<Arc<Scored>>> {
        if queries.is_empty() {
            return Ok(Vec::new());
        }
        let (scored, version) = (self.scorer.score(queries)?, self.version());
        ensure!(scored.len() == queries.len(), "model {version} scored {} of {} texts", scored.len(), queries.len());
        let mut probabilities = scored.iter().flat_map(|text| &text.spans).flat_map(|span| &span.probabilities);
        ensure!(probabilities.all(|p| p.is_finite()), "model {version} gave a score that is not a number");
        Ok(scored.into_iter().map(Arc::new).collect())
    }
}

fn lock(cache: &Mutex<Cache>) -> MutexGuard<'_, Cache> {
    cache.lock()
}

/// The whole query and not a hash of it, so that no two can be taken for one another.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    text: Box<str>,
    wanted: Box<[ByteSpan]>,
}

impl Key {
    fn of(query: &Query) -> Self {
        Self { text: query.text.into(), wanted: query.wanted.into() }
    }

    fn query(&self) -> Query<'_> {
        Query { text: &self.text, wanted: &self.wanted }
    }
}

/// Two generations of half the capacity each. When the young one is full, the old one goes with all that nobody
/// has asked for since.
#[derive(Default)]
struct Cache {
    capacity: usize,
    young: HashMap<Key, Arc<Scored>>,
    young_bytes: usize,
    old: HashMap<Key, Arc<Scored>>,
}

impl Cache {
    fn get(&mut self, key: &Key) -> Option<Arc<Scored>> {
        if let Some(scored) = self.young.get(key) {
            return Some(scored.clone());
        }
        let (key, scored) = self.old.remove_entry(key)?;
        self.insert(key, scored.clone());
        Some(scored)
    }

    fn insert(&mut self, key: Key, scored: Arc<Scored>) {
        let bytes = entry_bytes(&key, &scored);
        if bytes > self.capacity / 2 {
            return;
        }
        if self.young_bytes + bytes > self.capacity / 2 {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += bytes;
        self.young.insert(key, scored);
    }
}

fn entry_bytes(key: &Key, scored: &Scored) -> usize {
    let probabilities: usize = scored.spans.iter().map(|span| span.probabilities.capacity()).sum();
    let spans = scored.spans.capacity() * size_of::<ScoredSpan>() + probabilities * size_of::<f32>();
    ENTRY_OVERHEAD + key.text.len() + size_of_val(&*key.wanted) + spans
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Notes the texts that it is given, and answers with the wanted spans and the text's length.
    #[derive(Default)]
    struct Diary(Mutex<Vec<String>>);

    impl Scorer for Diary {
        fn version(&self) -> &str {
            "diary"
        }

        fn types(&self) -> &[String] {
            &[]
        }

        fn score(&self, queries: &[Query]) -> Result<Vec<Scored>> {
            self.0.lock().extend(queries.iter().map(|query| query.text.into()));
            let score = |query: &Query| {
                let probability = if query.text == "broken" { f32::NAN } else { 0.5 };
                let spans = query.wanted.iter().map(|&span| ScoredSpan { span, probabilities: vec![probability] });
                Scored { spans: spans.collect(), tokens: query.text.len(), doubt: 0.0 }
            };
            Ok(queries.iter().map(score).collect())
        }
    }

    const FIRST_LETTER: &[ByteSpan] = &[ByteSpan { start: 0, end: 1 }];

    fn model(bytes: usize) -> (CachedModel, Arc<Diary>) {
        let diary = Arc::new(Diary::default());
        (CachedModel::new(diary.clone(), bytes), diary)
    }

    /// Checks the answers, and gives the number of repeats.
    fn score(model: &CachedModel, texts: &[&str]) -> usize {
        let queries: Vec<_> = texts.iter().map(|text| Query { text, wanted: &[] }).collect();
        let (scored, repeats) = model.score(&queries).unwrap();
        assert!(scored.iter().map(|scored| scored.tokens).eq(texts.iter().map(|text| text.len())));
        repeats
    }

    #[test]
    fn a_text_is_scored_once_within_and_across_batches() {
        let (model, diary) = model(1 << 20);
        assert_eq!(score(&model, &["a", "bb", "a"]), 1);
        assert_eq!(score(&model, &["ccc", "bb", "ccc", "a", "A"]), 3);
        assert_eq!(*diary.0.lock(), ["a", "bb", "ccc", "A"]);
    }

    #[test]
    fn without_bytes_nothing_is_spared() {
        let (model, diary) = model(0);
        assert_eq!(score(&model, &["a", "a"]) + score(&model, &["a"]), 0);
        assert_eq!(diary.0.lock().len(), 3);
    }

    #[test]
    fn other_wanted_spans_are_another_query() {
        let (model, _) = model(1 << 20);
        for _ in 0..2 {
            let queries = [Query { text: "a b", wanted: &[] }, Query { text: "a b", wanted: FIRST_LETTER }];
            let (scored, _) = model.score(&queries).unwrap();
            assert_eq!((scored[0].spans.len(), scored[1].spans.len()), (0, 1));
        }
    }

    #[test]
    fn the_bound_holds_and_a_text_in_demand_stays() {
        const BYTES: usize = 10_000;
        let (model, _) = model(BYTES);
        score(&model, &["in demand"]);
        for number in 0..200 {
            assert_eq!(score(&model, &[&"x".repeat(number * 37), "in demand"]), 1);
            let cache = lock(model.cache.as_ref().unwrap());
            let held = cache.young.iter().chain(&cache.old).map(|(key, scored)| entry_bytes(key, scored));
            assert!(held.sum::<usize>() <= BYTES);
        }
        assert_eq!(score(&model, &[""]), 0);
    }

    #[test]
    fn a_failure_is_not_kept() {
        let (model, diary) = model(1 << 20);
        for _ in 0..2 {
            assert!(model.score(&[Query { text: "broken", wanted: FIRST_LETTER }]).is_err());
        }
        assert_eq!(diary.0.lock().len(), 2);
    }
}
