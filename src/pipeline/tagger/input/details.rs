//! What an event says beside its text, on its way past the tagger to the result.

use anyhow::Result;
use chrono::{DateTime, Utc};

use crate::records::{Entity, FieldSpan, Fields, Op, TagResult, TextField};
use crate::tag::Input;
use crate::text::corpus::BETWEEN_FIELDS;

/// As in a [`TagResult`].
#[derive(Default)]
pub struct Details {
    pub fields: Option<Fields>,
    pub arrival_time: Option<DateTime<Utc>>,
    pub op: Option<Op>,
    pub unchanged: Vec<String>,
    pub list_only: bool,
    places: Vec<Place>,
}

/// Of a field in the joined text.
struct Place {
    field: TextField,
    utf8_start: usize,
    utf16_start: usize,
}

impl Details {
    /// Adds one of several fields to `text`.
    pub fn join(&mut self, text: &mut String, pointer: &str, field: &str) {
        if field.is_empty() {
            return;
        }
        if !text.is_empty() {
            text.push_str(BETWEEN_FIELDS);
        }
        let start = text.chars().count();
        let place = TextField { pointer: pointer.into(), start, end: start + field.chars().count() };
        self.places.push(Place { field: place, utf8_start: text.len(), utf16_start: text.encode_utf16().count() });
        text.push_str(field);
    }

    pub fn add_to(self, mut result: TagResult) -> TagResult {
        let Self { fields, arrival_time, op, unchanged, list_only, places } = self;
        if !places.is_empty() {
            for entities in [&mut result.entities].into_iter().chain(&mut result.suggestions) {
                // What runs from one field into the next is no name.
                entities.retain_mut(|entity| {
                    entity.field = places.iter().find_map(|place| place.span_of(entity)).map(Box::new);
                    entity.field.is_some()
                });
            }
        }
        let text_fields = places.into_iter().map(|place| place.field).collect();
        TagResult { fields, arrival_time, op, unchanged, list_only, text_fields, ..result }
    }
}

impl Place {
    fn span_of(&self, entity: &Entity) -> Option<FieldSpan> {
        let TextField { pointer, start, end } = &self.field;
        (*start <= entity.start && entity.end <= *end).then(|| FieldSpan {
            pointer: pointer.clone(),
            start: entity.start - start,
            end: entity.end - start,
            utf8: entity.utf8.map(|offset| offset - self.utf8_start),
            utf16: entity.utf16.map(|offset| offset - self.utf16_start),
        })
    }
}

/// Gives `tag` the inputs that the model may read, after `true`, and then the others. The results come in the inputs'
/// order, with the count that `tag` gave for the first group.
pub fn tag_in_groups<T>(
    inputs: Vec<Input>,
    details: &[Details],
    tag: impl Fn(bool, &[Input]) -> Result<(Vec<T>, usize)>,
) -> Result<(Vec<T>, usize)> {
    if !details.iter().any(|one| one.list_only) {
        return tag(true, &inputs);
    }
    let mut groups = [Vec::new(), Vec::new()];
    for (input, details) in inputs.into_iter().zip(details) {
        groups[usize::from(details.list_only)].push(input);
    }
    let ((by_model, count), (by_list, _)) = (tag(true, &groups[0])?, tag(false, &groups[1])?);
    let mut results = [by_model.into_iter(), by_list.into_iter()];
    Ok((details.iter().filter_map(|one| results[usize::from(one.list_only)].next()).collect(), count))
}
