//! Writes predictions as the record that consumers see.

use super::prediction::Prediction;
use super::signals::Signals;
use super::{Input, Options, ask};
use crate::kb::KnowledgeBase;
use crate::link::{Link, Mention, Votes};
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
        kb: &KnowledgeBase,
        votes: &Votes,
        signals: &Signals,
        entities: Vec<Prediction>,
        suggestions: Option<Vec<Prediction>>,
    ) -> TagResult {
        let convert = |predictions: Vec<Prediction>| {
            let mentions = Vec::from_iter(predictions.iter().map(|prediction| mention(signals, prediction)));
            let links = kb.linker().link(signals.boundaries, &mentions, votes);
            let entity = |((prediction, mention), link): ((_, Mention), _)| self.entity(prediction, &mention, link);
            predictions.into_iter().zip(mentions).zip(links).map(entity).collect()
        };
        TagResult {
            schema: SCHEMA,
            time: self.input.time,
            source: self.input.source.clone(),
            text: self.options.include_text.then(|| self.input.text.clone()),
            fields: None,
            model_version: self.model_version.map(Into::into),
            kb_version: kb.version().map(Into::into),
            entities: convert(entities),
            suggestions: suggestions.map(convert),
            id: self.id,
            ..TagResult::default()
        }
    }

    fn entity(
        &self,
        Prediction { span, ranking, origin, .. }: Prediction,
        mention: &Mention,
        link: Option<Link>,
    ) -> Entity {
        let (code_points, utf16) = (self.offsets.code_points(span), self.offsets.utf16(span));
        let ask = match self.model_version {
            Some(version) => ask::draw(&ranking, self.options, ask::seed(&self.id, span, version)),
            None => ask::all(&ranking),
        };
        let top = ranking[..ask.types.len()].iter();
        let (link_score, link_method) =
            link.as_ref().map_or((None, "none"), |link| (Some(link.score), link.method.as_str()));
        let (kb_id, kb_name) = link.map_or((None, None), |link| (Some(link.id), link.name));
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
            kb_ids: mention.listed.iter().flatten().map(|&id| id.into()).collect(),
            kb_id,
            kb_name,
            link_score,
            link_method: Some(link_method.into()),
            candidates: top.map(|ranked| Candidate { r#type: ranked.name.into(), score: ranked.score }).collect(),
            ask,
            field: None,
        }
    }
}

fn mention<'a>(signals: &Signals<'a>, prediction: &Prediction<'a>) -> Mention<'a> {
    let (&Prediction { span, ref ranking, listed, .. }, picked) = (prediction, signals.picked_id(prediction));
    // The model may have dropped the match that a person has then confirmed.
    let (r#type, found) = (ranking[0].name, listed.or_else(|| signals.match_at(span)));
    Mention { span, r#type, listed: found.and_then(|found| found.listed_as(r#type)), picked }
}
