//! Writes predictions as the record that consumers see.

use super::prediction::Prediction;
use super::{Input, Options, ask};
use crate::records::{self, Candidate, Entity, SCHEMA, TagResult};
use crate::text::Offsets;

pub struct ResultBuilder<'a> {
    pub id: String,
    input: &'a Input,
    options: &'a Options,
    model_version: Option<&'a str>,
    offsets: Offsets,
}

impl<'a> ResultBuilder<'a> {
    pub fn new(input: &'a Input, options: &'a Options, model_version: Option<&'a str>) -> Self {
        let id = records::result_id(&input.source, input.time, &input.text);
        Self { id, input, options, model_version, offsets: Offsets::new(&input.text) }
    }

    pub fn finish(
        self,
        kb_version: Option<&str>,
        entities: Vec<Prediction>,
        suggestions: Option<Vec<Prediction>>,
    ) -> TagResult {
        let convert =
            |predictions: Vec<Prediction>| predictions.into_iter().map(|prediction| self.entity(prediction)).collect();
        TagResult {
            schema: SCHEMA,
            time: self.input.time,
            source: self.input.source.clone(),
            text: self.options.include_text.then(|| self.input.text.clone()),
            fields: None,
            model_version: self.model_version.map(Into::into),
            kb_version: kb_version.map(Into::into),
            entities: convert(entities),
            suggestions: suggestions.map(convert),
            id: self.id,
        }
    }

    fn entity(&self, Prediction { span, ranking, origin, listed }: Prediction) -> Entity {
        let (code_points, utf16) = (self.offsets.code_points(span), self.offsets.utf16(span));
        let ask = match self.model_version {
            Some(version) => ask::draw(&ranking, self.options, ask::seed(&self.id, span, version)),
            None => ask::all(&ranking),
        };
        let top = ranking[..ask.types.len()].iter();
        let ids = listed.map(|found| found.ids_as(ranking[0].name)).unwrap_or_default();
        Entity {
            id: records::entity_id(&self.id, code_points, &ask),
            start: code_points.start,
            end: code_points.end,
            utf8: [span.start, span.end],
            utf16: [utf16.start, utf16.end],
            text: span.of(&self.input.text).into(),
            r#type: ranking[0].name.into(),
            score: ranking[0].score,
            origin,
            kb_id: ids.first().map(|&id| id.into()),
            kb_ids: ids.into_iter().map(Into::into).collect(),
            candidates: top.map(|ranked| Candidate { r#type: ranked.name.into(), score: ranked.score }).collect(),
            ask,
        }
    }
}
