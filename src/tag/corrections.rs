//! People's corrections, which outrank the list and the model: on the very text that they were made on, or as rules.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::{Mutex, RwLock};

use super::prediction::{Prediction, TypeScore};
use crate::feedback::rules::Rules;
use crate::link::Votes;
use crate::records::{Correction, CorrectionKind, Corrections, NameAnswer, Origin, TextKey};

#[derive(Default)]
pub struct CorrectedTexts {
    texts: RwLock<HashMap<TextKey, Arc<[Correction]>>>,
    /// What they say of names in any text.
    pub(super) votes: RwLock<Votes>,
    names: Mutex<NameAnswers>,
}

#[derive(Default)]
struct NameAnswers {
    by_text: HashMap<TextKey, Vec<NameAnswer>>,
    /// None after a change.
    rules: Option<Arc<Rules>>,
}

impl CorrectedTexts {
    /// Takes a record of the corrections topic.
    pub fn apply(&self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        let text = str::from_utf8(key.unwrap_or_default())?.parse().context("its key is no text's")?;
        let record = value.map(Corrections::parse).transpose()?;
        let (corrections, answers) = record.map(|one| (one.corrections, one.name_answers)).unwrap_or_default();
        self.set(text, corrections);
        let mut names = self.names.lock();
        if names.by_text.remove(&text).unwrap_or_default() != answers {
            names.rules = None;
        }
        names.by_text.extend((!answers.is_empty()).then_some((text, answers)));
        Ok(())
    }

    /// Until the next record.
    pub fn set_rules(&self, rules: Rules) {
        self.names.lock().rules = Some(rules.into());
    }

    pub fn rules(&self) -> Arc<Rules> {
        let NameAnswers { by_text, rules } = &mut *self.names.lock();
        rules.get_or_insert_with(|| Rules::of(by_text.values().flatten()).into()).clone()
    }

    /// Also those that too few users agree on.
    pub fn name_answers(&self) -> Vec<NameAnswer> {
        self.names.lock().by_text.values().flatten().cloned().collect()
    }

    /// They may not fit the text.
    pub fn on(&self, text: TextKey) -> Arc<[Correction]> {
        self.texts.read().get(&text).cloned().unwrap_or_default()
    }

    /// Replaces all those of one text.
    pub fn set(&self, text: TextKey, mut corrections: Vec<Correction>) {
        corrections.sort_by_key(Correction::span);
        self.learn_links(&corrections);
        let earlier = match corrections.is_empty() {
            true => self.texts.write().remove(&text),
            false => self.texts.write().insert(text, corrections.into()),
        };
        votes_of(earlier.as_deref().unwrap_or_default()).for_each(|(name, id)| self.votes.write().remove(name, id));
    }

    /// Without correcting their own texts.
    pub fn learn_links(&self, corrections: &[Correction]) {
        votes_of(corrections).for_each(|(name, id)| self.votes.write().add(name, id));
    }

    pub fn replace(&self, all: Self) {
        *self.texts.write() = all.texts.into_inner();
        *self.votes.write() = all.votes.into_inner();
        *self.names.lock() = all.names.into_inner();
    }

    /// For each text, sorted by span.
    pub(super) fn of<'a>(&self, texts: impl Iterator<Item = &'a str>) -> Vec<Vec<Correction>> {
        let known = self.texts.read();
        let of = |text: &str| {
            let found = (!known.is_empty()).then(|| known.get(&TextKey::of(text))).flatten();
            // Anybody with the right to may have written the record.
            let fits = |one: &&Correction| text.get(one.utf8[0]..one.utf8[1]).is_some_and(|name| !name.is_empty());
            found.into_iter().flat_map(|all| all.iter()).filter(fits).cloned().collect()
        };
        texts.map(of).collect()
    }
}

/// Names and ids. A text counts once for each, however often it has the name.
fn votes_of(corrections: &[Correction]) -> impl Iterator<Item = (&str, &str)> {
    let links = corrections.iter().filter_map(|correction| correction.link.as_ref());
    BTreeSet::from_iter(links.filter_map(|link| Some((link.name.as_deref()?, link.kb_id.as_str())))).into_iter()
}

/// `uncorrected` is what the list and the model make of the span. None if it is no entity, or has no type to give.
pub fn apply<'a>(kind: &'a CorrectionKind, uncorrected: Prediction<'a>) -> Option<Prediction<'a>> {
    let mut ranking = uncorrected.ranking;
    match kind {
        CorrectionKind::NotEntity => return None,
        CorrectionKind::Pick { r#type } => {
            ranking.retain(|ranked| ranked.name != r#type);
            ranking.iter_mut().for_each(|ranked| ranked.score = 0.0);
            ranking.insert(0, TypeScore { name: r#type, score: 1.0 });
        }
        CorrectionKind::None { shown } => ranking = rule_out(ranking, shown)?,
    }
    Some(Prediction { ranking, origin: Origin::Feedback, ..uncorrected })
}

/// Moves the `refused` types to the end, and shares the whole score among the others. None if there are no others.
fn rule_out<'a>(ranking: Vec<TypeScore<'a>>, refused: &[String]) -> Option<Vec<TypeScore<'a>>> {
    let (mut open, refused): (Vec<_>, Vec<_>) =
        ranking.into_iter().partition(|ranked| refused.iter().all(|name| name != ranked.name));
    if open.is_empty() {
        return None;
    }
    let total: f32 = open.iter().map(|ranked| ranked.score).sum();
    let even = 1.0 / open.len() as f32;
    for ranked in &mut open {
        ranked.score = if total > 0.0 { (ranked.score / total).min(1.0) } else { even };
    }
    open.extend(refused.into_iter().map(|ranked| TypeScore { score: 0.0, ..ranked }));
    Some(open)
}
