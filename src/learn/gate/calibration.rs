//! Sets a model's threshold and the temperature of its scores, from gold labels or from the list's alone.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::fit::FitEstimator;
use crate::eval::{Evaluator, Report};
use crate::model::{Authority, Decoding, Model, Query, Scored, Scorer, SpanLogits, TextLogits};

const BIASES: [f32; 11] = [0.0, -0.5, 0.5, -1.0, 1.0, -1.5, 1.5, -2.0, 2.0, -3.0, 3.0];
const TEMPERATURES: [f32; 8] = [1.0, 1.15, 1.3, 1.5, 1.75, 2.0, 2.5, 3.0];
/// A bias must raise the score by this share for each unit of its square, since a few hundred texts are a noisy guide.
const CAUTION: f32 = 0.004;

/// The first of `values` that has the highest `worth`.
fn best(values: &[f32], mut worth: impl FnMut(f32) -> Result<f32>) -> Result<f32> {
    let mut best = (values[0], f32::NEG_INFINITY);
    for &value in values {
        let worth = worth(value)?;
        if worth > best.1 {
            best = (value, worth);
        }
    }
    Ok(best.0)
}

/// `logits` are those of `model` on the estimator's texts, which it must not have learned.
pub fn from_labels(model: &Model, estimator: &FitEstimator, logits: &[TextLogits], coverage: f32) -> Result<Decoding> {
    let (start, metrics) = (model.decoding, |decoding| estimator.metrics(model, logits, decoding));
    // A higher threshold costs the learned names of a thin list nothing, and loses all the others.
    let is_thin = metrics(start).thin_coverage().is_some();
    let biases: Vec<f32> = BIASES.into_iter().filter(|&bias| bias >= 0.0 || !is_thin).collect();
    let entity_bias = best(&biases, |entity_bias| {
        Ok(metrics(Decoding { entity_bias, ..start }).threshold_score(coverage) * (1.0 - CAUTION * entity_bias.powi(2)))
    })?;
    let with = |temperature| Decoding { entity_bias, temperature, ..start };
    // Only scores at their first temperature say which discoveries are sure.
    let precision = metrics(with(1.0)).precision();
    best(&TEMPERATURES, |temperature| Ok(-(metrics(with(temperature)).mean_score() - precision).abs())).map(with)
}

pub fn from_gold(cached: &CachedScores, start: Decoding, authority: &Authority) -> Result<Decoding> {
    let report = |entity_bias, temperature| cached.report(Decoding { entity_bias, temperature, ..start }, authority);
    let entity_bias = best(&BIASES, |bias| Ok(report(bias, 1.0)?.overall.f1 as f32))?;
    let temperature =
        best(&TEMPERATURES, |temperature| Ok(-report(entity_bias, temperature)?.calibration_error as f32))?;
    Ok(Decoding { entity_bias, temperature, ..start })
}

/// A model's scores on a gold file, to be served in many ways for the price of one pass.
pub struct CachedScores<'a> {
    gold: &'a Evaluator,
    types: Vec<String>,
    logits: Arc<HashMap<String, Vec<SpanLogits>>>,
}

impl<'a> CachedScores<'a> {
    pub fn of(model: &Model, gold: &'a Evaluator) -> Result<Self> {
        let texts = gold.sentences.iter().map(|sentence| sentence.text.as_str());
        let matches = |text| Vec::from_iter(gold.kb.find(text).iter().map(|found| found.span));
        let wanted: Vec<_> = texts.clone().map(matches).collect();
        let queries: Vec<_> = texts.clone().zip(&wanted).map(|(text, wanted)| Query { text, wanted }).collect();
        let spans = model.logits(&queries)?.into_iter().map(|logits| logits.spans);
        let logits = Arc::new(texts.map(String::from).zip(spans).collect());
        Ok(Self { gold, types: model.types().to_vec(), logits })
    }

    pub fn report(&self, decoding: Decoding, authority: &Authority) -> Result<Report> {
        let (types, logits, authority) = (self.types.clone(), self.logits.clone(), authority.clone());
        Ok(self.gold.evaluate(Some(Arc::new(CachedScorer { types, logits, decoding, authority })))?.0)
    }
}

struct CachedScorer {
    types: Vec<String>,
    logits: Arc<HashMap<String, Vec<SpanLogits>>>,
    decoding: Decoding,
    authority: Authority,
}

impl Scorer for CachedScorer {
    fn version(&self) -> &str {
        "candidate"
    }

    fn types(&self) -> &[String] {
        &self.types
    }

    fn authority(&self) -> &Authority {
        &self.authority
    }

    fn score(&self, queries: &[Query]) -> Result<Vec<Scored>> {
        let decode = |query: &Query| {
            let logits = self.logits.get(query.text).context("the text is not in the gold file")?;
            Ok(Scored { spans: self.decoding.decode(logits, query.wanted), ..Scored::default() })
        };
        queries.iter().map(decode).collect()
    }
}
