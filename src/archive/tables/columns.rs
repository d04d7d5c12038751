//! Every table's columns. A new one is a line here, and a word in `docs/storage.md`.
//!
//! Older files lack it, so a query that reads it must allow for that. Compaction keeps the two kinds of file apart.

use arrow_array::ArrayRef;

use super::arrays::{
    booleans, floats, int32s, int64s, positions, string_lists, strings, structs, text_fields, times, weighted_types,
};
use super::{AnswerRow, Retag, TrainingRow};
use crate::records::{Entity, Op, TagResult};

pub type NamedArrays = Vec<(&'static str, ArrayRef)>;

pub fn messages(rows: &[&TagResult]) -> NamedArrays {
    vec![
        ("id", strings(rows, |row| Some(&row.id))),
        ("event_time", times(rows, |row| row.time)),
        ("source_topic", strings(rows, |row| Some(&row.source.topic))),
        ("source_partition", int32s(rows, |row| row.source.partition)),
        ("source_offset", int64s(rows, |row| row.source.offset)),
        ("source_id", strings(rows, |row| row.source.id.as_deref())),
        ("text", strings(rows, |row| row.text.as_deref())),
        ("model_version", strings(rows, |row| row.model_version.as_deref())),
        ("kb_version", strings(rows, |row| row.kb_version.as_deref())),
        ("fields", strings(rows, |row| row.fields.as_ref().map(|fields| fields.0.get()))),
        ("arrival_time", times(rows, |row| row.arrival_time())),
        ("tagged_at", times(rows, |row| row.tagged_at)),
        ("source_key", strings(rows, |row| row.key.as_deref())),
        ("op", strings(rows, |row| row.op.as_ref().map(Op::as_str))),
        ("unchanged", string_lists(rows, |row| Some(&row.unchanged).filter(|all| !all.is_empty()))),
        ("text_fields", text_fields(rows.iter().map(|row| &row.text_fields[..]))),
        ("list_only", booleans(rows, |row| row.list_only)),
        ("original_offset", int64s(rows, |row| row.original_offset)),
    ]
}

/// Those of `suggestions` too.
pub fn entities(rows: &[&(&TagResult, &Entity)]) -> NamedArrays {
    let candidates = rows.iter().map(|(_, entity)| entity.candidates.iter().map(|c| (c.r#type.as_str(), c.score)));
    let asked = rows.iter().map(|(_, entity)| entity.ask.types.iter().map(|a| (a.r#type.as_str(), a.propensity)));
    let ask = [
        ("policy", strings(rows, |(_, entity)| Some(entity.ask.policy.as_str()))),
        ("types", weighted_types("propensity", asked)),
    ];
    vec![
        ("id", strings(rows, |(_, entity)| Some(&entity.id))),
        ("message_id", strings(rows, |(result, _)| Some(&result.id))),
        ("event_time", times(rows, |(result, _)| result.time)),
        ("span_start", positions(rows, |(_, entity)| entity.start)),
        ("span_end", positions(rows, |(_, entity)| entity.end)),
        ("text", strings(rows, |(_, entity)| Some(&entity.text))),
        ("type", strings(rows, |(_, entity)| Some(&entity.r#type))),
        ("score", floats(rows, |(_, entity)| entity.score)),
        ("origin", strings(rows, |(_, entity)| Some(entity.origin.as_str()))),
        ("kb_ids", string_lists(rows, |(_, entity)| Some(&entity.kb_ids))),
        ("candidates", weighted_types("score", candidates)),
        ("ask", structs(ask)),
        ("model_version", strings(rows, |(result, _)| result.model_version.as_deref())),
        ("kb_id", strings(rows, |(_, entity)| entity.kb_id.as_deref())),
        ("kb_name", strings(rows, |(_, entity)| entity.kb_name.as_deref())),
        ("link_score", floats(rows, |(_, entity)| entity.link_score)),
        ("link_method", strings(rows, |(_, entity)| entity.link_method.as_deref())),
    ]
}

pub fn retags(rows: &[&Retag]) -> NamedArrays {
    vec![
        ("message_id", strings(rows, |row| Some(&row.result.id))),
        ("event_time", times(rows, |row| row.result.time)),
        ("model_version", strings(rows, |row| row.result.model_version.as_deref())),
        ("kb_version", strings(rows, |row| row.result.kb_version.as_deref())),
        ("retagged_at", times(rows, |row| row.time)),
    ]
}

pub fn retagged_entities(rows: &[&(&Retag, &Entity)]) -> NamedArrays {
    let found = Vec::from_iter(rows.iter().map(|&&(retag, entity)| (&retag.result, entity)));
    let mut columns = entities(&Vec::from_iter(&found));
    columns.push(("retagged_at", times(rows, |(retag, _)| retag.time)));
    columns
}

pub fn feedback(rows: &[&AnswerRow]) -> NamedArrays {
    vec![
        ("id", strings(rows, |row| row.feedback.id.as_deref())),
        ("message_id", strings(rows, |row| Some(&row.target.result_id))),
        ("entity_id", strings(rows, |row| row.feedback.entity.as_deref())),
        ("event_time", times(rows, |row| row.time)),
        ("user_id", strings(rows, |row| row.feedback.user.as_deref())),
        ("answer", strings(rows, |row| Some(row.feedback.answer.as_str()))),
        ("type", strings(rows, |row| row.feedback.r#type.as_deref())),
        ("span_start", positions(rows, |row| row.target.span.start)),
        ("span_end", positions(rows, |row| row.target.span.end)),
        ("shown", string_lists(rows, |row| row.feedback.shown.as_ref())),
        ("source_partition", int32s(rows, |row| row.partition)),
        ("source_offset", int64s(rows, |row| row.offset)),
        ("kb_id", strings(rows, |row| row.feedback.kb_id.as_deref())),
        ("scope", strings(rows, |row| row.feedback.is_for_the_name().then_some("name"))),
    ]
}

pub fn training(rows: &[&TrainingRow]) -> NamedArrays {
    vec![
        ("window_id", strings(rows, |row| Some(row.window_id))),
        ("message_id", strings(rows, |row| Some(row.message_id))),
        ("event_time", times(rows, |row| row.time)),
        ("span_start", positions(rows, |row| row.start)),
        ("span_end", positions(rows, |row| row.end)),
        ("type", strings(rows, |row| row.r#type)),
        ("label_source", strings(rows, |row| Some(row.label_source))),
        ("weight", floats(rows, |row| row.weight)),
    ]
}
