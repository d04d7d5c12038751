//! Self-training: the averaged model reads a window before it is learned.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::Lesson;
use crate::model::{Contender, Model, Query, Scorer, entities};

/// The teacher has mastered a type once it finds this share of the type's labels.
const MASTERY: f32 = 0.5;
/// A window brings nothing new if the teacher misses no more than this share of its labels.
const NEWS: f32 = 0.005;

/// Who says what a text's spans are, given its labels.
pub enum Guidance {
    /// The model that is learning.
    Own,
    /// The same, but its labels are of a type that is too new to doubt them.
    TrustLabels,
    Teacher(Vec<Contender>),
    /// Another model, whose scores are the target as they stand. Only answers outrank them.
    Distilled(Vec<Contender>),
}

pub struct Advice {
    /// One for each lesson.
    pub guidance: Vec<Guidance>,
    pub is_news: bool,
}

/// `bias` is added to the teacher's margins.
pub fn advise(teacher: &Model, bias: f32, lessons: &[Lesson]) -> Result<Advice> {
    let wanted: Vec<_> = lessons.iter().map(Lesson::marked_spans).collect();
    let query = |(lesson, wanted): (_, _)| Query { text: Lesson::text(lesson), wanted: Vec::as_slice(wanted) };
    let read = teacher.contenders(&lessons.iter().zip(&wanted).map(query).collect::<Vec<_>>())?;

    // For each type, the labels that the teacher finds, and all.
    let mut counts: BTreeMap<&str, (f32, f32)> = BTreeMap::new();
    // A teacher that has yet to learn an answer would teach the opposite wherever else the name occurs.
    let mut answered = BTreeSet::new();
    for (lesson, read) in lessons.iter().zip(&read) {
        let found = entities(&teacher.decoding.decode(&read.spans, &[]));
        let type_of =
            |span| found.binary_search_by_key(&span, |one| one.0).ok().map(|at| &teacher.types()[found[at].1]);
        let has_score = |span| read.spans.binary_search_by_key(&span, |one| one.span).is_ok();
        for label in lesson.standing_labels().filter(|label| has_score(label.span)) {
            let is_found = type_of(label.span).is_some_and(|name| label.types.contains(name));
            for name in &label.types {
                let (agreed, all) = counts.entry(name).or_default();
                (*agreed, *all) = (*agreed + f32::from(is_found), *all + 1.0);
            }
        }
        let open = lesson.answers.iter().filter(|answer| lesson.is_new || !answer.is_met_by(type_of(answer.span)));
        answered.extend(open.map(|answer| answer.span.of(lesson.text())));
    }
    let is_new = |name: &String| counts.get(name.as_str()).is_some_and(|(agreed, all)| *agreed < MASTERY * all);
    let guide = |(lesson, mut spans): (&Lesson, Vec<Contender>)| {
        if lesson.standing_labels().any(|label| label.types.iter().any(is_new)) {
            Guidance::TrustLabels
        } else if answered.iter().any(|name| lesson.text().contains(name)) {
            Guidance::Own
        } else {
            spans.iter_mut().flat_map(|one| &mut one.margins).for_each(|margin| *margin += bias);
            Guidance::Teacher(spans)
        }
    };
    let (agreed, all) = counts.values().fold((0.0, 0.0), |sum, count| (sum.0 + count.0, sum.1 + count.1));
    Ok(Advice {
        guidance: lessons.iter().zip(read.into_iter().map(|read| read.spans)).map(guide).collect(),
        is_news: !answered.is_empty() || all - agreed > NEWS * all,
    })
}
