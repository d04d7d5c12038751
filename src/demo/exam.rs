//! Scores the serving path on held-out sentences, which are never streamed or answered.

use std::sync::Arc;

use anyhow::Result;
use chrono::DateTime;

use crate::corpus::Labelled;
use crate::kb::KnowledgeBase;
use crate::model::Scorer;
use crate::records::Source;
use crate::tag::{self, Input, Tagger};
use crate::text::ByteSpan;

pub struct Exam {
    kb: Arc<KnowledgeBase>,
    options: tag::Options,
    sentences: Vec<Labelled>,
}

#[derive(Default)]
pub struct Marks {
    pub names: usize,
    pub right: usize,
    pub wrong: usize,
    /// How many of the names the lists do not match.
    pub unlisted: usize,
    /// The sentences in which any of those were found, each with just these as its entities.
    pub discoveries: Vec<Labelled>,
}

impl Marks {
    /// Of exact spans and types, from 0 to 100.
    pub fn f1(&self) -> f64 {
        200.0 * self.right as f64 / (self.names + self.right + self.wrong).max(1) as f64
    }

    pub fn discovered(&self) -> usize {
        self.discoveries.iter().map(|sentence| sentence.entities.len()).sum()
    }
}

impl Exam {
    pub fn new(kb: KnowledgeBase, options: tag::Options, sentences: Vec<Labelled>) -> Self {
        Self { kb: Arc::new(kb), options, sentences }
    }

    /// The lists with `model`, or alone.
    pub fn mark(&self, model: Option<Arc<dyn Scorer>>) -> Result<Marks> {
        let tagger = Tagger::new(self.kb.clone(), self.options.clone());
        if let Some(model) = model {
            tagger.set_model(model);
        }
        let input = |sentence: &Labelled| Input {
            source: Source::default(),
            time: DateTime::UNIX_EPOCH,
            text: sentence.text.clone(),
        };
        let results = tagger.tag(&self.sentences.iter().map(input).collect::<Vec<_>>())?.results;

        let mut marks = Marks::default();
        for (Labelled { text, entities: names }, result) in self.sentences.iter().zip(results) {
            let matches = self.kb.find(text);
            let is_unlisted = |(span, _): &(ByteSpan, String)| matches.iter().all(|found| found.span != *span);
            let (mut right, wrong): (Vec<_>, Vec<_>) = (result.entities.into_iter())
                .map(|entity| (ByteSpan { start: entity.utf8[0], end: entity.utf8[1] }, entity.r#type))
                .partition(|entity| names.contains(entity));
            marks.names += names.len();
            marks.right += right.len();
            marks.wrong += wrong.len();
            marks.unlisted += names.iter().filter(|name| is_unlisted(name)).count();
            right.retain(is_unlisted);
            if !right.is_empty() {
                marks.discoveries.push(Labelled { text: text.clone(), entities: right });
            }
        }
        Ok(marks)
    }
}

#[cfg(test)]
mod tests {
    use super::super::sample;
    use super::*;
    use crate::model::{Query, Scored, ScoredSpan};
    use crate::text::words;

    /// Takes every capitalised word for a person.
    struct Capitals(Vec<String>);

    impl Scorer for Capitals {
        fn version(&self) -> &str {
            "capitals"
        }

        fn types(&self) -> &[String] {
            &self.0
        }

        fn score(&self, queries: &[Query]) -> Result<Vec<Scored>> {
            let score = |query: &Query| {
                let names = words(query.text).into_iter().filter(|w| w.of(query.text).starts_with(char::is_uppercase));
                Scored { spans: names.map(|span| ScoredSpan { span, probabilities: vec![0.9] }).collect(), tokens: 0 }
            };
            Ok(queries.iter().map(score).collect())
        }
    }

    #[test]
    fn a_discovery_is_an_unlisted_name_with_the_right_span_and_type() {
        let sentences = sample::parse("[Ada|PER] met [Bo|PER] in [Lima|LOC]\nask [Cy Dunn|PER]").unwrap();
        let exam = Exam::new(KnowledgeBase::of(&[("Ada", "PER")]), tag::Options::default(), sentences);

        let alone = exam.mark(None).unwrap();
        assert_eq!((alone.f1(), alone.unlisted, alone.discovered()), (40.0, 3, 0));

        let marks = exam.mark(Some(Arc::new(Capitals(vec!["PER".into()])))).unwrap();
        assert_eq!((marks.right, marks.wrong, marks.f1()), (2, 3, 400.0 / 9.0));
        assert_eq!(marks.discoveries, sample::parse("Ada met [Bo|PER] in Lima").unwrap());
    }
}
