//! An answer joined to what was shown.

use std::collections::BTreeSet;

use super::{Answer, Choice};
use crate::link::Linker;
use crate::records::{AnswerKind, Feedback, Policy, Question, Shown, Target};
use crate::text::{ByteSpan, Offsets};

pub struct JoinedAnswer {
    pub result_id: String,
    pub time_ms: i64,
    /// When the answer was written, if that is known.
    pub sent_ms: Option<i64>,
    pub text: String,
    pub action: Action,
}

#[expect(clippy::large_enum_variant, reason = "nearly every reply is an answer")]
pub enum Action {
    Answer(Answer),
    Retract {
        span: ByteSpan,
        user: String,
        /// It also takes back the user's rules on that name that were made in other texts.
        is_for_the_name: bool,
    },
}

/// Why an answer cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct UnusableAnswer {
    /// One of those that `docs/records.md` lists for dead letters.
    pub code: &'static str,
    pub message: String,
}

impl UnusableAnswer {
    pub const UNKNOWN_TYPE: &'static str = "unknown_type";
}

impl JoinedAnswer {
    pub fn join(feedback: &Feedback, target: &Target, shown: &Shown) -> Result<Self, UnusableAnswer> {
        let Some(text) = &shown.text else {
            let message = "the result has no text to learn from (tagger.include_text)".into();
            return Err(UnusableAnswer { code: "no_text", message });
        };
        let question = feedback.entity.as_ref().map(|id| {
            let found = shown.questions.iter().find(|question| question.entity_id == *id);
            found.ok_or_else(|| UnusableAnswer {
                code: "unknown_entity",
                message: format!("the result has no entity {id}"),
            })
        });
        let question = question.transpose()?;
        let span = Offsets::new(text).bytes(target.span).ok_or_else(|| UnusableAnswer {
            code: "invalid_feedback",
            message: format!("`end` is {}, but the text has {} code points", target.span.end, text.chars().count()),
        })?;
        let (result_id, time_ms) = (target.result_id.clone(), target.event_time.timestamp_millis());
        Ok(Self { result_id, time_ms, sent_ms: None, text: text.clone(), action: Action::of(feedback, span, question) })
    }
}

impl Action {
    /// A wrong id is worse than none, so it must be one of the list's.
    pub fn check_id(&self, linker: &Linker) -> Result<(), UnusableAnswer> {
        let Self::Answer(Answer { kb_id: Some(id), choice: Choice::Pick(r#type), .. }) = self else { return Ok(()) };
        if id.is_empty() || linker.name_of(r#type, id).is_some() {
            return Ok(());
        }
        Err(UnusableAnswer { code: "unknown_id", message: format!("the lists have no {type} with the id {id:?}") })
    }

    fn of(feedback: &Feedback, span: ByteSpan, question: Option<&Question>) -> Self {
        let (ask, guess) = (question.map(|one| &one.ask), question.and_then(|one| one.guess.clone()));
        let user = feedback.user.clone().unwrap_or_default();
        let is_for_the_name = feedback.is_for_the_name();
        let choice = match (&feedback.answer, &feedback.r#type) {
            (AnswerKind::Retract, _) => return Self::Retract { span, user, is_for_the_name },
            (AnswerKind::NotEntity, _) => Choice::NotEntity,
            (_, Some(name)) => Choice::Pick(name.clone()),
            (_, None) => Choice::NoneShown,
        };
        let mut answer =
            Answer { guess, kb_id: feedback.kb_id.clone(), is_for_the_name, ..Answer::of(span, &user, choice, &[]) };
        let Some(ask) = ask else { return Self::Answer(answer) };
        let asked: Vec<_> = ask.types.iter().map(|asked| asked.r#type.clone()).collect();
        match &feedback.shown {
            // The client drew a list of its own, so the propensities are not known.
            Some(shown) if BTreeSet::from_iter(shown) != BTreeSet::from_iter(&asked) => answer.shown = shown.clone(),
            _ => {
                answer.shown = asked;
                answer.uniform = ask.policy == Policy::Uniform;
                answer.propensities = ask.types.iter().map(|asked| asked.propensity).collect();
            }
        }
        Self::Answer(answer)
    }
}
