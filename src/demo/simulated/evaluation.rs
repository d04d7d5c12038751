//! Scores the serving path on held-out sentences, which are never streamed or answered.

use std::sync::Arc;

use anyhow::Result;

use crate::eval::Evaluator;
use crate::model::Scorer;
use crate::text::corpus::Labelled;

pub struct Evaluation {
    /// Agreement with the sample's exact spans and types, from 0 to 100. A model wrote those, so it is no accuracy.
    pub fit: f64,
    pub names: usize,
    pub wrong: usize,
    /// How many of the names the lists do not match.
    pub unlisted: usize,
    /// The sentences in which any of those were found, each with just these as its entities.
    pub discoveries: Vec<Labelled>,
}

impl Evaluation {
    /// Of the lists with `model`, or alone.
    pub fn of(evaluator: &Evaluator, model: Option<Arc<dyn Scorer>>) -> Result<Self> {
        let (report, results) = evaluator.evaluate(model)?;
        let (fit, counts) = (report.overall.f1, report.overall.counts);
        let wrong = counts.predicted - counts.correct;
        let mut evaluation = Self { fit, names: counts.gold, wrong, unlisted: 0, discoveries: Vec::new() };
        for (Labelled { text, entities: names }, result) in evaluator.sentences.iter().zip(results) {
            let matches = evaluator.kb.find(text);
            let unlisted: Vec<_> =
                names.iter().filter(|name| matches.iter().all(|found| found.span != name.0)).collect();
            let found: Vec<_> = (result.entities.into_iter())
                .map(|entity| (entity.span(), entity.r#type))
                .filter(|entity| unlisted.contains(&entity))
                .collect();
            evaluation.unlisted += unlisted.len();
            if !found.is_empty() {
                evaluation.discoveries.push(Labelled { text: text.clone(), entities: found });
            }
        }
        Ok(evaluation)
    }

    pub fn discovered(&self) -> usize {
        self.discoveries.iter().map(|sentence| sentence.entities.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::demo::sample;
    use crate::kb::KnowledgeBase;
    use crate::model::{Query, Scored, ScoredSpan};
    use crate::text::words;

    /// Takes every capitalised word for a person.
    struct CapitalisedScorer(Vec<String>);

    impl Scorer for CapitalisedScorer {
        fn version(&self) -> &str {
            "capitals"
        }

        fn types(&self) -> &[String] {
            &self.0
        }

        fn score(&self, queries: &[Query]) -> Result<Vec<Scored>> {
            let score = |query: &Query| {
                let names = words(query.text).into_iter().filter(|w| w.of(query.text).starts_with(char::is_uppercase));
                Scored {
                    spans: names.map(|span| ScoredSpan { span, probabilities: vec![0.9] }).collect(),
                    ..Scored::default()
                }
            };
            Ok(queries.iter().map(score).collect())
        }
    }

    #[test]
    fn a_discovery_is_an_unlisted_name_with_the_right_span_and_type() {
        let sentences = sample::parse("[Ada|PER] met [Bo|PER] in [Lima|LOC]\nask [Cy Dunn|PER]").unwrap();
        let evaluator =
            Evaluator { kb: Arc::new(KnowledgeBase::of(&[("Ada", "PER")])), options: Default::default(), sentences };

        let alone = Evaluation::of(&evaluator, None).unwrap();
        assert_eq!((alone.fit, alone.unlisted, alone.discovered()), (40.0, 3, 0));

        let evaluation = Evaluation::of(&evaluator, Some(Arc::new(CapitalisedScorer(vec!["PER".into()])))).unwrap();
        assert_eq!((evaluation.wrong, evaluation.fit), (3, 400.0 / 9.0));
        assert_eq!(evaluation.discoveries, sample::parse("Ada met [Bo|PER] in Lima").unwrap());
    }
}
