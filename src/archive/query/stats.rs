//! What an archive says about the list and the models: names that are missing, and how often people agreed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use serde::Serialize;

use super::mentions::{MentionRow, Period};
use super::names::{self, NameCounts, NameSuggestion};
use crate::archive::Archive;
use crate::kb::KnowledgeBase;
use crate::records::{AnswerKind, Feedback, Origin};
use crate::text::{CodePointSpan, Offsets};

#[derive(Default)]
pub struct ArchiveStats {
    /// By name, and then by type.
    names: HashMap<String, NameCounts>,
    /// By model version, which is `None` for the list alone.
    acceptance: BTreeMap<Option<String>, AcceptanceCounts>,
}

#[derive(Clone, Default, Serialize)]
pub struct AcceptanceCounts {
    model_version: Option<String>,
    answers: usize,
    /// Those that picked the entity's own type.
    accepted: usize,
}

/// By result and span: each user's last answer.
type LastAnswers = HashMap<String, BTreeMap<CodePointSpan, BTreeMap<Option<String>, Feedback>>>;

impl ArchiveStats {
    pub fn read(archive: &Archive, period: Period) -> Result<Self> {
        let (mut stats, mut answers) = (Self::default(), LastAnswers::new());
        for row in archive.read_answers(period)? {
            let users = answers.entry(row.target.result_id).or_default().entry(row.target.span).or_default();
            match row.feedback.answer {
                AnswerKind::Retract => users.remove(&row.feedback.user),
                _ => users.insert(row.feedback.user.clone(), row.feedback),
            };
        }
        archive.read_mentions(period, |row| {
            let users = answers.get_mut(row.message_id).and_then(|spans| spans.remove(&row.span));
            stats.add_mention(&row, &Vec::from_iter(users.into_iter().flat_map(BTreeMap::into_values)));
        })?;
        // The rest are on spans that nothing had marked, so only the message has their words.
        answers.retain(|_, spans| !spans.is_empty());
        for (id, shown) in archive.find(&BTreeSet::from_iter(answers.keys().map(String::as_str)))? {
            let Some(text) = shown.text else { continue };
            let offsets = Offsets::new(&text);
            for (span, users) in answers[&id].iter().filter_map(|(&span, users)| Some((offsets.bytes(span)?, users))) {
                users.values().for_each(|answer| stats.name(span.of(&text)).add_answer(answer));
            }
        }
        Ok(stats)
    }

    fn name(&mut self, text: &str) -> &mut NameCounts {
        self.names.entry(Vec::from_iter(text.split_whitespace()).join(" ")).or_default()
    }

    fn add_mention(&mut self, row: &MentionRow, answers: &[Feedback]) {
        if !row.is_suggestion && row.origin == Origin::Model.as_str() {
            self.name(row.text).add_mention(row);
        }
        for answer in answers {
            self.name(row.text).add_answer(answer);
            // Only on a top list is the entity's own type sure to be on offer.
            if !row.is_suggestion && !row.is_explored && answer.answer != AnswerKind::Missed {
                let model_version = row.model_version.map(String::from);
                let counts = self.acceptance.entry(model_version.clone());
                let counts = counts.or_insert(AcceptanceCounts { model_version, ..AcceptanceCounts::default() });
                counts.answers += 1;
                counts.accepted += usize::from(answer.r#type.as_deref() == Some(row.r#type));
            }
        }
    }

    /// Oldest model first.
    pub fn acceptance(&self) -> Vec<AcceptanceCounts> {
        self.acceptance.values().cloned().collect()
    }

    /// The names that `kb` lacks, best first. Without an answer one needs `least_mentions`, in any of its spellings.
    pub fn suggestions(
        &self,
        kb: &KnowledgeBase,
        is_dismissed: impl Fn(&str) -> bool,
        least_mentions: usize,
        most: usize,
    ) -> Vec<NameSuggestion> {
        names::suggestions(&self.names, kb, &is_dismissed, least_mentions, most)
    }
}
