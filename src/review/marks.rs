//! What people's answers and rules make of a recent result's entities.

use serde::Serialize;

use super::answers::standing;
use super::{RecentText, Review};
use crate::eval::{Diff, Found};
use crate::feedback::rules::{Rule, Rules};
use crate::feedback::{AnswerSet, JoinedAnswer};
use crate::kb::KnowledgeBase;
use crate::records::{Correction, CorrectionKind, Shown};
use crate::text::{Boundaries, ByteSpan, Offsets, words};

/// A span that people have decided. One with a type takes the place of the entities that it overlaps.
#[derive(Debug, Serialize)]
pub struct Mark {
    #[serde(skip)]
    span: ByteSpan,
    start: usize,
    end: usize,
    utf16: [usize; 2],
    pub text: String,
    /// None if it is no entity, or has no type that is left.
    pub r#type: Option<String>,
    /// Empty where the list lacks it.
    kb_id: Option<String>,
    is_rule: bool,
    is_entity: bool,
}

impl Review<'_> {
    /// The ids of the answers that [`Self::marks`] has taken in.
    pub fn answer_ids(&self, text: &RecentText) -> Vec<&str> {
        self.answers_on(self.copies_of(text.key)).into_iter().filter_map(|one| one.feedback.id.as_deref()).collect()
    }

    pub fn marks(&self, text: &RecentText) -> Vec<Mark> {
        marks_with(text, &self.own_corrections(text), &self.rules)
    }

    /// Adds to `diff` what a further rule would change in each of `texts`.
    pub fn preview<'t>(&self, name: &str, rule: Rule, texts: impl Iterator<Item = &'t RecentText>, diff: &mut Diff) {
        let (mut only, mut all) = (Rules::default(), Rules::clone(&self.rules));
        only.set(name, rule.clone());
        all.set(name, rule);
        for text in texts {
            let is_touched = !marks_with(text, &[], &only).is_empty();
            let own = if is_touched { self.own_corrections(text) } else { Vec::new() };
            let [before, after] = [&*self.rules, &all].map(|rules| match is_touched {
                true => apply(Found::all_in(&text.result), marks_with(text, &own, rules)),
                false => Vec::new(),
            });
            diff.add(text.text(), &before, &after);
        }
    }

    /// As the trainer makes them of the recent answers, without waiting for it or for further users.
    fn own_corrections(&self, text: &RecentText) -> Vec<Correction> {
        let copies = self.copies_of(text.key);
        let (answers, mut set) = (self.answers_on(copies), AnswerSet::unbounded());
        let answered = copies.iter().filter(|copy| answers.iter().any(|one| one.target.result_id == copy.result.id));
        let shown = Vec::from_iter(answered.map(|copy| (&copy.result.id, Shown::from(copy.result.clone()))));
        for answer in &answers {
            let shown = shown.iter().find(|(id, _)| **id == answer.target.result_id);
            let joined = shown.and_then(|(_, shown)| JoinedAnswer::join(&answer.feedback, &answer.target, shown).ok());
            joined.into_iter().for_each(|joined| _ = set.receive(joined, &KnowledgeBase::default()));
        }
        let (mut own, recent, offsets) = (set.corrections(text.key, 1), standing(answers), Offsets::new(text.text()));
        // Those of earlier answers.
        for earlier in self.corrected.on(text.key).iter() {
            let span = earlier.span();
            let fits = text.text().get(span.start..span.end).is_some_and(|name| !name.is_empty());
            if fits && !recent.contains_key(&offsets.code_points(span)) && !Correction::decide(&own, span) {
                own.push(earlier.clone());
            }
        }
        own
    }
}

fn marks_with(recent: &RecentText, own: &[Correction], rules: &Rules) -> Vec<Mark> {
    let (text, result) = (recent.text(), &recent.result);
    let mut ruled = Vec::new();
    if !rules.is_empty() {
        let found = Vec::from_iter(result.entities.iter().map(|entity| entity.span()));
        ruled = rules.corrections(Boundaries { text, words: &words(text) }, &found);
        ruled.retain(|one| !Correction::decide(own, one.span()));
    }
    if own.is_empty() && ruled.is_empty() {
        return Vec::new();
    }
    let offsets = Offsets::new(text);
    let mark = |correction: &Correction, is_rule| {
        let span = correction.span();
        let r#type = match &correction.kind {
            CorrectionKind::Pick { r#type } => Some(r#type.clone()),
            CorrectionKind::NotEntity => None,
            CorrectionKind::None { shown } => {
                let asked = result.entities.iter().chain(result.suggestions.iter().flatten());
                let candidates = asked.filter(|entity| entity.span() == span).flat_map(|entity| &entity.candidates);
                candidates.map(|candidate| &candidate.r#type).find(|name| !shown.contains(name)).cloned()
            }
        };
        let (code_points, utf16) = (offsets.code_points(span), offsets.utf16(span));
        Mark {
            span,
            start: code_points.start,
            end: code_points.end,
            utf16: [utf16.start, utf16.end],
            text: span.of(text).into(),
            r#type,
            kb_id: correction.link.as_ref().map(|link| link.kb_id.clone()),
            is_rule,
            is_entity: correction.is_entity(),
        }
    };
    own.iter().map(|one| mark(one, false)).chain(ruled.iter().map(|one| mark(one, true))).collect()
}

fn apply(mut found: Vec<Found>, marks: Vec<Mark>) -> Vec<Found> {
    for Mark { span, r#type, kb_id, is_entity, .. } in marks {
        let same = found.iter().find(|one| one.span == span && Some(&one.r#type) == r#type.as_ref());
        let kb_id = kb_id.or_else(|| same?.kb_id.clone()).filter(|id| !id.is_empty());
        found.retain(|one| one.span != span && !(is_entity && one.span.overlaps(span)));
        found.extend(r#type.map(|r#type| Found { span, r#type, kb_id }));
    }
    found.sort_by_key(|one| one.span);
    found
}
