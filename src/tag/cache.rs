//! A model together with its scores for recent texts, so that the two are replaced as one.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};

use crate::model::{Authority, Query, Scored, ScoredSpan, Scorer};
use crate::text::ByteSpan;

/// An entry's share of the table, and what the allocator rounds its parts up by.
const ENTRY_OVERHEAD: usize = 256;
/// The rest is for the newest texts, since repeats in a stream tend to come close together.
const HOT_SHARE: f64 = 0.5;

type ScoreCache = Cache<Key, Arc<Scored>, EntryBytes>;

pub struct CachedModel {
    scorer: Arc<dyn Scorer>,
    cache: Option<ScoreCache>,
}

impl CachedModel {
    /// With `bytes` at 0, every text is scored, even twice in a batch.
    pub(super) fn new(scorer: Arc<dyn Scorer>, bytes: usize) -> Self {
        Self { scorer, cache: (bytes > 0).then(|| new_cache(bytes)) }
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

    /// The scores that need no work.
    pub(super) fn cached(&self, queries: &[Query]) -> Vec<Option<Arc<Scored>>> {
        queries.iter().map(|query| self.cache.as_ref()?.get(&Key::of(query))).collect()
    }

    /// The scores for each query, and how many of them the model did not have to work for.
    pub(super) fn score(&self, queries: &[Query]) -> Result<(Vec<Arc<Scored>>, usize)> {
        let Some(cache) = &self.cache else { return Ok((self.score_uncached(queries)?, 0)) };
        let keys: Vec<_> = queries.iter().map(Key::of).collect();
        let cached: Vec<_> = keys.iter().map(|key| cache.get(key)).collect();

        // A text that comes twice in the batch is scored once.
        let mut misses = Vec::new();
        let mut miss_indexes = HashMap::new();
        for (index, key) in keys.iter().enumerate() {
            if cached[index].is_none() && !miss_indexes.contains_key(key) {
                miss_indexes.insert(key, misses.len());
                misses.push(queries[index]);
            }
        }
        let fresh = self.score_uncached(&misses)?;
        for (query, scored) in misses.iter().zip(&fresh) {
            cache.insert(Key::of(query), scored.clone());
        }
        let all = keys.iter().zip(cached).map(|(key, hit)| hit.unwrap_or_else(|| fresh[miss_indexes[key]].clone()));
        Ok((all.collect(), queries.len() - fresh.len()))
    }

    fn score_uncached(&self, queries: &[Query]) -> Result<Vec<Arc<Scored>>> {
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

fn new_cache(bytes: usize) -> ScoreCache {
    // An entry must fit into its shard, and a long text's is large.
    let options = OptionsBuilder::new().shards(1).weight_capacity(bytes as u64).hot_allocation(HOT_SHARE).build();
    Cache::with_options(options.expect("the capacity is set"), EntryBytes, Default::default(), Default::default())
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
}

#[derive(Clone)]
struct EntryBytes;

impl Weighter<Key, Arc<Scored>> for EntryBytes {
    fn weight(&self, key: &Key, scored: &Arc<Scored>) -> u64 {
        let probabilities: usize = scored.spans.iter().map(|span| span.probabilities.capacity()).sum();
        let spans = scored.spans.capacity() * size_of::<ScoredSpan>() + probabilities * size_of::<f32>();
        (ENTRY_OVERHEAD + key.text.len() + size_of_val(&*key.wanted) + spans) as u64
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    /// Notes the texts that it is given, and answers with the wanted spans and the text's length.
    #[derive(Default)]
    struct RecordingScorer(Mutex<Vec<String>>);

    impl Scorer for RecordingScorer {
        fn version(&self) -> &str {
            "recording"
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

    fn model(bytes: usize) -> (CachedModel, Arc<RecordingScorer>) {
        let scorer = Arc::new(RecordingScorer::default());
        (CachedModel::new(scorer.clone(), bytes), scorer)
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
        let (model, scorer) = model(1 << 20);
        assert_eq!(score(&model, &["a", "bb", "a"]), 1);
        assert_eq!(score(&model, &["ccc", "bb", "ccc", "a", "A"]), 3);
        assert_eq!(*scorer.0.lock(), ["a", "bb", "ccc", "A"]);
    }

    #[test]
    fn without_bytes_nothing_is_cached() {
        let (model, scorer) = model(0);
        assert_eq!(score(&model, &["a", "a"]) + score(&model, &["a"]), 0);
        assert_eq!(scorer.0.lock().len(), 3);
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
            let held = model.cache.as_ref().unwrap().iter().map(|(key, scored)| EntryBytes.weight(&key, &scored));
            assert!(held.sum::<u64>() <= BYTES as u64);
        }
        assert_eq!(score(&model, &[&"x".repeat(50 * 37)]), 0, "one that nobody asked for again has gone");
    }

    #[test]
    fn a_failure_is_not_kept() {
        let (model, scorer) = model(1 << 20);
        for _ in 0..2 {
            assert!(model.score(&[Query { text: "broken", wanted: FIRST_LETTER }]).is_err());
        }
        assert_eq!(scorer.0.lock().len(), 2);
    }
}
