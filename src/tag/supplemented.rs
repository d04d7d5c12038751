//! A trained model, with a pretrained one beside it for the types that it has not learned, or not yet as well.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use crate::model::{Authority, Query, Scored, ScoredSpan, Scorer};

pub struct Supplemented {
    trained: Arc<dyn Scorer>,
    pretrained: Arc<dyn Scorer>,
    version: String,
    /// The trained model's, and then the further ones.
    types: Vec<String>,
    /// For each type that the pretrained model has the say on: its place among these, and among that model's.
    supplied: Vec<(usize, usize)>,
    authority: Authority,
}

impl Supplemented {
    pub fn if_needed(trained: Arc<dyn Scorer>, pretrained: Option<&Arc<dyn Scorer>>) -> Arc<dyn Scorer> {
        let Some(pretrained) = pretrained.cloned() else { return trained };
        let (mut types, mut authority) = (trained.types().to_vec(), trained.authority().clone());
        let mut supplied = Vec::new();
        for (theirs, name) in pretrained.types().iter().enumerate() {
            let ours = types.iter().position(|known| known == name);
            if ours.is_none() || authority.defers_to_pretrained {
                supplied.push((ours.unwrap_or(types.len()), theirs));
                types.extend(ours.is_none().then(|| name.clone()));
                authority.levels.insert(name.clone(), pretrained.authority().level(name));
            }
        }
        if supplied.is_empty() {
            tracing::info!("model {} has all the types of the pretrained one, which is not used", trained.version());
            return trained;
        }
        let version = format!("{}+{}", pretrained.version(), trained.version());
        Arc::new(Self { trained, pretrained, version, types, supplied, authority })
    }

    /// The pretrained model shares out what the trained one does not give to types of its own.
    fn merge(&self, ours: Scored, theirs: Scored) -> Scored {
        let mut spans = BTreeMap::new();
        for ScoredSpan { span, mut probabilities } in ours.spans {
            probabilities.resize(self.types.len(), 0.0);
            self.supplied.iter().for_each(|&(ours, _)| probabilities[ours] = 0.0);
            spans.insert(span, probabilities);
        }
        for ScoredSpan { span, probabilities } in theirs.spans {
            let merged = spans.entry(span).or_insert_with(|| vec![0.0; self.types.len()]);
            let left = (1.0 - merged.iter().sum::<f32>()).max(0.0);
            self.supplied.iter().for_each(|&(ours, theirs)| merged[ours] = left * probabilities[theirs]);
        }
        let spans = spans.into_iter().map(|(span, probabilities)| ScoredSpan { span, probabilities }).collect();
        Scored { spans, ..ours }
    }
}

impl Scorer for Supplemented {
    fn version(&self) -> &str {
        &self.version
    }

    fn types(&self) -> &[String] {
        &self.types
    }

    fn authority(&self) -> &Authority {
        &self.authority
    }

    fn score(&self, queries: &[Query]) -> Result<Vec<Scored>> {
        let both = self.trained.score(queries)?.into_iter().zip(self.pretrained.score(queries)?);
        Ok(both.map(|(ours, theirs)| self.merge(ours, theirs)).collect())
    }
}
