//! Tags sentences and has them answered, as the topics and their people would.

use std::cmp::Reverse;

use anyhow::Result;
use chrono::DateTime;
use clap::ValueEnum;

use super::{AskedSpans, Order, SimulatedUser, UserBehaviour, UserKind};
use crate::feedback::JoinedAnswer;
use crate::records::{AnswerKind, Entity, Feedback, Shown, Source, TagResult};
use crate::review::Ranking;
use crate::tag::{Input, Tagger};
use crate::text::corpus::Labelled;

/// Unless users are named, messages go round this many honest ones, so that none reaches the cap on their weight.
const USERS: usize = 101;

pub struct Crowd {
    asked: AskedSpans,
    user: SimulatedUser,
    /// They take the messages in turn.
    members: Vec<(String, UserKind)>,
    /// It gives each message an id of its own, and so its own draw of the lists.
    next_offset: i64,
    ranking: Ranking,
}

impl Crowd {
    pub fn new(asked: AskedSpans, behaviour: UserBehaviour, kinds: &[UserKind], seed: u64) -> Self {
        let kinds = if kinds.is_empty() { &[UserKind::Honest; USERS] } else { kinds };
        let member = |(number, &kind): (usize, &UserKind)| {
            let value = kind.to_possible_value().unwrap_or_default();
            (format!("{}-{}", value.get_name(), number + 1), kind)
        };
        Self {
            asked,
            members: kinds.iter().enumerate().map(member).collect(),
            user: SimulatedUser::new(behaviour, seed),
            next_offset: i64::from(seed as u32),
            ranking: Ranking::default(),
        }
    }

    /// The answers on each sentence, and the number of questions. A `budget` is spent in its order.
    pub fn ask(
        &mut self,
        tagger: &Tagger,
        sentences: &[&Labelled],
        budget: Option<(usize, Order)>,
    ) -> Result<(Vec<Vec<JoinedAnswer>>, usize)> {
        let input = |(sentence, offset): (&&Labelled, _)| Input {
            source: Source { offset, ..Source::default() },
            time: DateTime::UNIX_EPOCH,
            text: sentence.text.clone(),
        };
        let inputs: Vec<_> = sentences.iter().zip(self.next_offset..).map(input).collect();
        self.next_offset += inputs.len() as i64;
        let mentions = |sentence: &&Labelled| sentence.entities.iter().map(|(span, _)| *span).collect();
        let results = match self.asked {
            AskedSpans::Given => {
                tagger.ask_about(&inputs, &sentences.iter().map(mentions).collect::<Vec<_>>())?.results
            }
            AskedSpans::Emitted | AskedSpans::Entities => tagger.tag(&inputs)?.results,
        };

        let mut questions: Vec<(usize, &Entity)> = Vec::new();
        for (index, result) in results.iter().enumerate() {
            let is_asked =
                |one: &&Entity| self.asked != AskedSpans::Given || sentences[index].type_at(one.span()).is_some();
            let spans = result.entities.iter().chain(result.suggestions.iter().flatten());
            questions.extend(spans.filter(is_asked).map(|entity| (index, entity)));
        }
        match budget {
            Some((budget, Order::Queue)) => questions = self.best_of(questions, &results, budget),
            Some((budget, Order::Newest)) => {
                questions.sort_by_key(|(index, _)| Reverse(*index));
                questions.truncate(budget);
            }
            None => {}
        }

        let shown: Vec<_> = results.iter().cloned().map(Shown::from).collect();
        let mut answers_by_text: Vec<_> = sentences.iter().map(|_| Vec::new()).collect();
        for &(index, entity) in &questions {
            let (name, kind) = &self.members[inputs[index].source.offset as usize % self.members.len()];
            if let Some(feedback) = self.user.answer(entity, sentences[index], *kind) {
                let may_mend = *kind == UserKind::Honest && feedback.answer == AnswerKind::NotEntity;
                let mend = self.user.mend(&results[index], entity, sentences[index]).filter(|_| may_mend);
                let feedback = Feedback { user: Some(name.clone()), ..mend.unwrap_or(feedback) };
                answers_by_text[index].push(JoinedAnswer::join(&feedback, &feedback.validate()?, &shown[index])?);
            }
        }
        Ok((answers_by_text, questions.len()))
    }

    fn best_of<'a>(
        &mut self,
        questions: Vec<(usize, &'a Entity)>,
        results: &[TagResult],
        budget: usize,
    ) -> Vec<(usize, &'a Entity)> {
        results.iter().for_each(|result| self.ranking.add(result));
        let rank = |(index, entity): (usize, &'a Entity)| {
            ((self.ranking.value(&results[index], entity), Ranking::key(&entity.text)), (index, entity))
        };
        let (mut open, mut best) = (Vec::from_iter(questions.into_iter().map(rank)), Vec::new());
        while best.len() < budget
            && let Some(place) = self.ranking.take_best(open.iter().map(|(worth, _)| *worth))
        {
            best.push(open.swap_remove(place).1);
        }
        best
    }
}
