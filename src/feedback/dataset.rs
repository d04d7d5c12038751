//! An archive as training data: its texts, with what people have said about them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, ensure};
use rand::prelude::*;
use tracing::warn;

use super::rules::Rules;
use super::{Action, AdmissionRules, AnswerSet, Example, JoinedAnswer, Overrides};
use crate::archive::{AnswerRow, Archive, ArchivedMessage, ArchivedSpan, Days, PickedIds};
use crate::kb::KnowledgeBase;
use crate::records::{Correction, CorrectionKind, Shown, TextKey};
use crate::text::corpus::Labelled;
use crate::text::{Boundaries, ByteSpan, CodePointSpan, Offsets, words};

const ANSWERS_PER_SEARCH: usize = 50_000;

pub struct Dataset {
    archive: Archive,
    days: Days,
    /// From any day.
    pub answers: AnswerSet,
}

/// An archived message, corrected.
pub struct CorrectedMessage {
    pub message: ArchivedMessage,
    pub labelled: Labelled,
    /// The entities that people have decided.
    pub confirmed: BTreeSet<ByteSpan>,
    /// Of the entities that are linked.
    pub kb_ids: BTreeMap<ByteSpan, String>,
    pub is_answered: bool,
}

impl Dataset {
    /// `kb` is asked for only if some answer names an id.
    pub fn read(
        archive: Archive,
        days: Days,
        overrides: Overrides,
        kb: impl FnOnce() -> KnowledgeBase,
    ) -> Result<Self> {
        archive.expect_tables()?;
        let mut answers = AnswerSet::unbounded();
        let unknown_ids = archive.unknown_picks(kb)?;
        let mut unusable = BTreeMap::<_, usize>::new();
        answers.set_rules(AdmissionRules { overrides, ..AdmissionRules::default() });
        for rows in archive.read_answers(Days::default().into())?.chunks(ANSWERS_PER_SEARCH) {
            let shown = archive.find(&rows.iter().map(|row| row.target.result_id.as_str()).collect())?;
            for row in rows {
                if let Err(code) = add_row(&mut answers, row, shown.get(&row.target.result_id), &unknown_ids) {
                    *unusable.entry(code).or_default() += 1;
                }
            }
        }
        unusable.iter().for_each(|(code, count)| warn!("{count} answers are left out: {code}"));
        Ok(Self { archive, days, answers })
    }

    /// Visits each message that has a text.
    pub fn texts(&self, mut visit: impl FnMut(ArchivedMessage, String) -> Result<()>) -> Result<()> {
        let (mut with, mut without) = (0, 0);
        self.archive.read_messages(self.days, |mut message| {
            let Some(text) = message.text.take() else {
                without += 1;
                return Ok(());
            };
            with += 1;
            visit(message, text)
        })?;
        let lack = format!("{without} messages were archived without their text (archive.include_text)");
        ensure!(with > 0 || without == 0, "all {lack}");
        if without > 0 {
            warn!("{lack}, and are left out");
        }
        Ok(())
    }

    /// Each message as a tagger would give it now, with the corrections on which `users` agree.
    pub fn corrected(&self, users: usize, mut visit: impl FnMut(CorrectedMessage) -> Result<()>) -> Result<()> {
        let (rules, mut withdrawn) = (self.answers.rules_on_names(users), 0);
        self.texts(|message, text| {
            let (key, offsets) = (TextKey::of(&text), Offsets::new(&text));
            let corrections = with_rules(self.answers.corrections(key, users), &rules, &message, &text);
            if has_lost_a_correction(&message, &offsets, &corrections) {
                withdrawn += 1;
                return Ok(());
            }
            let (mut entities, mut confirmed) = (emitted(&message, &offsets), BTreeSet::new());
            let mut picked_ids = BTreeMap::new();
            for correction in corrections {
                let span = correction.span();
                picked_ids.extend(correction.link.as_ref().map(|link| (span, link.kb_id.clone())));
                entities.retain(|(other, _)| *other != span && !(correction.is_entity() && other.overlaps(span)));
                match correction.kind {
                    CorrectionKind::NotEntity => {}
                    CorrectionKind::Pick { r#type } => {
                        entities.push((span, r#type));
                        confirmed.insert(span);
                    }
                    CorrectionKind::None { shown } => {
                        let next = next_best(&message, offsets.code_points(span), &shown);
                        entities.extend(next.map(|name| (span, name.clone())));
                    }
                }
            }
            entities.sort();
            let kb_id = |(span, r#type): &(ByteSpan, String)| {
                let found = message.entities.get(&offsets.code_points(*span)).filter(|found| found.r#type == *r#type);
                let id = picked_ids.get(span).or_else(|| found?.kb_id.as_ref());
                Some((*span, id.filter(|id| !id.is_empty())?.clone()))
            };
            let (kb_ids, is_answered) = (entities.iter().filter_map(kb_id).collect(), self.answers.are_about(key));
            visit(CorrectedMessage { message, labelled: Labelled { text, entities }, confirmed, kb_ids, is_answered })
        })?;
        if withdrawn > 0 {
            warn!("{withdrawn} messages were tagged under a correction that no longer stands, and are left out");
        }
        Ok(())
    }

    /// Every answered text and a sample of `most` others, each once. `kb` labels them, or else what was emitted does.
    /// Those that are kept for audits are left out, unless they are answered and not `audited`.
    pub fn examples(
        &self,
        kb: &KnowledgeBase,
        audited: &BTreeSet<TextKey>,
        most: usize,
        seed: u64,
    ) -> Result<Vec<Example>> {
        let (mut answered, mut sample, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        let (mut rng, rules) = (StdRng::seed_from_u64(seed), self.answers.rules_on_names(1));
        self.texts(|message, text| {
            let key = TextKey::of(&text);
            let is_spoilt = || {
                let standing = with_rules(self.answers.corrections(key, 1), &rules, &message, &text);
                has_lost_a_correction(&message, &Offsets::new(&text), &standing)
            };
            let is_kept_out = key.is_kept_for_audits() && (audited.contains(&key) || !self.answers.are_about(key));
            let is_filtered = message.list_only && !self.answers.are_about(key);
            if is_kept_out || is_filtered || (kb.version().is_none() && is_spoilt()) || !seen.insert(key) {
                return Ok(());
            }
            let example = || match kb.version() {
                Some(_) => Example::from_list(message.id.clone(), message.time.timestamp_millis(), text, kb),
                None => Labelled { entities: emitted(&message, &Offsets::new(&text)), text }.into(),
            };
            if self.answers.are_about(key) {
                answered.push(example());
            } else if sample.len() < most {
                sample.push(example());
            } else if let Some(displaced) = sample.get_mut(rng.random_range(0..seen.len() - answered.len())) {
                *displaced = example();
            }
            Ok(())
        })?;
        if seen.len() > answered.len() + sample.len() {
            warn!("of {} different texts, {most} are drawn beside those with answers (--limit)", seen.len());
        }
        answered.append(&mut sample);
        Ok(answered)
    }
}

/// The error is the code that the answer's dead letter would have.
fn add_row(
    answers: &mut AnswerSet,
    row: &AnswerRow,
    shown: Option<&Shown>,
    unknown_ids: &PickedIds,
) -> Result<(), &'static str> {
    if row.feedback.r#type.clone().zip(row.feedback.kb_id.clone()).is_some_and(|id| unknown_ids.contains(&id)) {
        return Err("unknown_id");
    }
    let joined = JoinedAnswer::join(&row.feedback, &row.target, shown.ok_or("unknown_result")?);
    let JoinedAnswer { result_id: id, time_ms, text, action, .. } = joined.map_err(|unusable| unusable.code)?;
    match action {
        Action::Retract { span, user, is_for_the_name } => {
            answers.retract(&text, span, &user);
            if is_for_the_name {
                answers.retract_rule(span.of(&text), &user);
            }
        }
        Action::Answer(mut answer) => {
            answer.state.sent = row.time;
            answers.add(Example { id, time_ms, text, ..Example::default() }, answer);
        }
    }
    Ok(())
}

/// A text's own corrections come last, since they outrank the rules.
fn with_rules(own: Vec<Correction>, rules: &Rules, message: &ArchivedMessage, text: &str) -> Vec<Correction> {
    if rules.is_empty() {
        return own;
    }
    let offsets = Offsets::new(text);
    let found = Vec::from_iter(message.entities.keys().filter_map(|&span| offsets.bytes(span)));
    let mut all = rules.corrections(Boundaries { text, words: &words(text) }, &found);
    all.retain(|ruled| !Correction::decide(&own, ruled.span()));
    all.extend(own);
    all
}

/// Without what corrections put there: those that still stand are among the answers.
fn emitted(message: &ArchivedMessage, offsets: &Offsets) -> Vec<(ByteSpan, String)> {
    let unaided = message.entities.iter().filter(|(_, found)| !found.is_corrected);
    unaided.filter_map(|(&span, found)| Some((offsets.bytes(span)?, found.r#type.clone()))).collect()
}

/// What the tagger would have made of that span by itself is not known.
fn has_lost_a_correction(message: &ArchivedMessage, offsets: &Offsets, standing: &[Correction]) -> bool {
    let stands = |span| standing.iter().any(|correction| offsets.bytes(span) == Some(correction.span()));
    message.entities.iter().any(|(&span, found)| found.is_corrected && !stands(span))
}

fn next_best<'a>(message: &'a ArchivedMessage, span: CodePointSpan, refused: &[String]) -> Option<&'a String> {
    let ArchivedSpan { candidates, .. } = message.entities.get(&span).or(message.suggestions.get(&span))?;
    candidates.iter().find(|name| !refused.contains(name))
}
