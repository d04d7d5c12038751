//! The answers that hold for a name in every text. `feedback::rules` makes rules of them.

use super::{AnswerSet, AnsweredText};
use crate::feedback::rules::{Rules, name_key};
use crate::feedback::{Answer, Choice};
use crate::records::{CorrectionKind, NameAnswer, TextKey};
use crate::text::Offsets;

/// They share a record with the text's corrections.
const MOST_BYTES_OF_A_TEXT: usize = 384 << 10;

impl AnswerSet {
    /// Those given on `text`, the latest first. `users` must agree on a rule.
    pub fn name_answers(&self, text: TextKey, users: usize) -> Vec<NameAnswer> {
        let Some(answered) = self.by_text.get(&text).filter(|answered| answered.has_a_rule()) else {
            return Vec::new();
        };
        let offsets = Offsets::new(&answered.example.text);
        let (mut found, mut bytes) = (Vec::new(), 0);
        for (result, answer) in answered.answers.iter().rev().filter(|(_, one)| one.is_for_the_name && self.stands(one))
        {
            let span = offsets.code_points(answer.span);
            let one = NameAnswer {
                name: answer.span.of(&answered.example.text).into(),
                kind: kind_of(answer),
                kb_id: answer.kb_id.clone(),
                user: answer.user.clone(),
                time: answer.state.sent,
                least_users: users,
                result: result.clone(),
                start: span.start,
                end: span.end,
            };
            bytes += serde_json::to_vec(&one).map_or(0, |json| json.len());
            if bytes > MOST_BYTES_OF_A_TEXT {
                tracing::warn!("too many rules were made on result {result}, and only the latest hold");
                break;
            }
            found.push(one);
        }
        found
    }

    pub fn rules_on_names(&self, users: usize) -> Rules {
        Rules::of(&Vec::from_iter(self.by_text.keys().flat_map(|&text| self.name_answers(text, users))))
    }

    /// Wherever `user` has made it.
    pub fn retract_rule(&mut self, name: &str, user: &str) {
        let (key, mut places) = (name_key(name), Vec::new());
        for answered in self.by_text.values() {
            let (text, own) = (&answered.example.text, answered.answers().filter(|answer| answer.user == user));
            let rules = own.filter(|answer| answer.is_for_the_name && name_key(answer.span.of(text)) == key);
            places.extend(rules.map(|answer| (text.clone(), answer.span)));
        }
        places.iter().for_each(|(text, span)| self.retract(text, *span, user));
    }

    /// That of a result on which a rule was made.
    pub fn text_of_a_rule(&self, result_id: &str) -> Option<&str> {
        let has_it = |one: &&AnsweredText| one.answers.iter().any(|(id, one)| one.is_for_the_name && id == result_id);
        Some(&self.by_text.values().find(has_it)?.example.text)
    }
}

fn kind_of(answer: &Answer) -> CorrectionKind {
    match &answer.choice {
        Choice::Pick(name) => CorrectionKind::Pick { r#type: name.clone() },
        Choice::NotEntity => CorrectionKind::NotEntity,
        Choice::NoneShown => {
            let mut shown = Vec::from_iter(answer.refused().cloned());
            shown.sort();
            CorrectionKind::None { shown }
        }
    }
}
