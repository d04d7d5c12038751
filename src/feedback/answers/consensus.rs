//! What enough people agree on: corrections for the taggers, and new types for the model.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{AnswerSet, AnsweredText};
use crate::feedback::{Answer, Choice};
use crate::link::name_key;
use crate::records::{Correction, CorrectionKind, Corrections, PickedLink, TextKey};

/// A text's corrections are one record, which a broker must accept.
const MOST_RECORD_BYTES: usize = 512 << 10;
/// Unless the settings ask for more, a new type needs this many users, or one who names it on this many texts.
const USERS_OF_A_TYPE: usize = 2;
const TEXTS_OF_A_TYPE: usize = 3;

impl AnswerSet {
    /// The topic may have been replaced, or the number of users changed.
    pub fn send_all_again(&mut self) {
        self.unsent.extend(self.by_text.iter().map(|(&key, answered)| (key, answered.sequence)));
    }

    /// For corrections that someone else has sent.
    pub fn withdraw_unless_answered(&mut self, texts: impl IntoIterator<Item = TextKey>) {
        let unknown = texts.into_iter().filter(|key| !self.by_text.contains_key(key));
        self.unsent.extend(unknown.map(|key| (key, self.received)));
    }

    /// For up to `most` texts, latest first, the corrections on which `users` agree. Texts with none are included.
    pub fn unsent(&self, users: usize, most: usize) -> Vec<(TextKey, Corrections)> {
        let mut keys: Vec<_> = self.unsent.iter().map(|(&key, &sequence)| (Reverse(sequence), key)).collect();
        keys.sort_unstable();
        let record = |key| Corrections::new(self.corrections(key, users), self.name_answers(key, users));
        keys.into_iter().take(most).map(|(_, key)| (key, record(key))).collect()
    }

    /// Those on which `users` agree, sorted by span.
    pub fn corrections(&self, text: TextKey, users: usize) -> Vec<Correction> {
        self.by_text
            .get(&text)
            .map_or_else(Vec::new, |answered| answered.corrections(users, |answer| self.stands(answer)))
    }

    /// Those of each text.
    pub fn all_corrections(&self, users: usize) -> impl Iterator<Item = Vec<Correction>> {
        self.by_text.keys().map(move |&text| self.corrections(text, users))
    }

    pub fn has_links(&self) -> bool {
        self.by_text.values().flat_map(AnsweredText::answers).any(|answer| answer.kb_id.is_some())
    }

    pub fn are_about(&self, text: TextKey) -> bool {
        self.by_text.get(&text).is_some_and(|answered| answered.answers().any(|answer| self.stands(answer)))
    }

    pub fn mark_sent(&mut self, key: TextKey) {
        self.unsent.remove(&key);
    }

    /// The picked types that `is_new` to the model, and that are listed or have support enough to be no typo.
    pub fn new_types(&self, is_new: impl Fn(&str) -> bool, listed: &[String], users: Option<usize>) -> Vec<String> {
        let mut support: BTreeMap<&str, (BTreeSet<&str>, BTreeSet<TextKey>)> = BTreeMap::new();
        for (key, answered) in &self.by_text {
            for answer in answered.admitted() {
                if let Some(name) = answer.picked().filter(|name| is_new(name) && !self.picks_a_retired_type(answer)) {
                    let (users, texts) = support.entry(name).or_default();
                    users.insert(&answer.user);
                    texts.insert(*key);
                }
            }
        }
        support.retain(|name, (by, on)| {
            let by_default = by.len() >= USERS_OF_A_TYPE || on.len() >= TEXTS_OF_A_TYPE;
            listed.iter().any(|known| known == name) || users.map_or(by_default, |users| by.len() >= users)
        });
        support.into_keys().map(Into::into).collect()
    }
}

impl AnsweredText {
    /// Of entities that overlap, the one that was answered last stays.
    fn corrections(&self, users: usize, stands: impl Fn(&Answer) -> bool) -> Vec<Correction> {
        let mut by_span: BTreeMap<_, (usize, Vec<&Answer>)> = BTreeMap::new();
        for (sequence, answer) in self.answers().filter(|answer| stands(answer)).enumerate() {
            let (last, answers) = by_span.entry(answer.span).or_default();
            *last = sequence;
            answers.push(answer);
        }
        let mut latest_first = Vec::from_iter(by_span);
        latest_first.sort_by_key(|(_, (last, _))| Reverse(*last));
        let (mut kept, mut bytes) = (Vec::<Correction>::new(), 0);
        for (span, (_, answers)) in latest_first {
            let Some(kind) = agreed_kind(&answers, users) else { continue };
            let link = match &kind {
                CorrectionKind::Pick { r#type } => agreed_link(&answers, span.of(&self.example.text), r#type, users),
                CorrectionKind::None { .. } | CorrectionKind::NotEntity => None,
            };
            let correction = Correction { utf8: [span.start, span.end], kind, link };
            if correction.is_entity() && kept.iter().any(|other| other.is_entity() && other.span().overlaps(span)) {
                continue;
            }
            bytes += serde_json::to_vec(&correction).map_or(0, |json| json.len());
            if bytes > MOST_RECORD_BYTES {
                tracing::warn!("result {} has too many corrections, and shows only the latest", self.example.id);
                break;
            }
            kept.push(correction);
        }
        kept.sort_by_key(Correction::span);
        kept
    }
}

/// `answers` are on one span, oldest first and one for each user. The commonest wins, and of equals the latest.
fn agreed_kind(answers: &[&Answer], users: usize) -> Option<CorrectionKind> {
    let count = |holds: &dyn Fn(&Answer) -> bool| answers.iter().filter(|answer| holds(answer)).count();
    let mut winner: Option<(usize, &Answer)> = None;
    for &answer in answers {
        let mut support = count(&|other| other.choice == answer.choice);
        if support < users {
            continue;
        }
        if let Choice::Pick(name) = &answer.choice {
            // Whoever was not shown a type has no quarrel with a pick of it.
            support += count(&|other| other.choice == Choice::NoneShown && other.is_met_by(Some(name)));
        }
        if winner.is_none_or(|(most, _)| support >= most) {
            winner = Some((support, answer));
        }
    }
    Some(match &winner?.1.choice {
        Choice::Pick(name) => CorrectionKind::Pick { r#type: name.clone() },
        Choice::NotEntity => CorrectionKind::NotEntity,
        Choice::NoneShown => {
            let mut shown: BTreeSet<_> = answers.iter().flat_map(|one| one.refused()).collect();
            shown.retain(|&name| count(&|one| one.refused().any(|refused| refused == name)) >= users);
            CorrectionKind::None { shown: shown.into_iter().cloned().collect() }
        }
    })
}

/// Of the ids that `answers` give with `type`, the commonest, and of equals the latest.
fn agreed_link(answers: &[&Answer], name: &str, r#type: &str, users: usize) -> Option<PickedLink> {
    let linking = answers.iter().filter(|answer| answer.picked() == Some(r#type) && answer.kb_id.is_some());
    let supporters = |answer: &Answer| Vec::from_iter(linking.clone().filter(|other| other.kb_id == answer.kb_id));
    let most =
        linking.clone().map(|answer| supporters(answer)).max_by_key(Vec::len).filter(|most| most.len() >= users)?;
    let is_trusted = most.iter().filter(|answer| answer.state.teaches_a_link).count() >= users;
    Some(PickedLink { kb_id: most.first()?.kb_id.clone()?, name: is_trusted.then(|| name_key(name, r#type)) })
}
