//! Rules: what enough users have said of a name in every text.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::records::{Correction, CorrectionKind, NameAnswer, PickedLink};
use crate::text::{Boundaries, ByteSpan, fold, words};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    #[serde(flatten)]
    pub kind: CorrectionKind,
    /// Empty where the list lacks the name.
    pub kb_id: Option<String>,
}

#[derive(Clone, Default)]
pub struct Rules {
    by_name: HashMap<u64, Rule>,
    /// For the key of a first word, how many words the names with it have.
    lengths: HashMap<u64, BTreeSet<usize>>,
}

/// Letter case counts, so that a rule on "us" or "apple" leaves "US" and "Apple" alone.
pub fn name_key(name: &str) -> u64 {
    key_of(name, &words(name))
}

fn key_of(text: &str, words: &[ByteSpan]) -> u64 {
    match words {
        [word] if word.of(text).bytes().all(|byte| byte.is_ascii_alphanumeric()) => xxh3_64(word.of(text).as_bytes()),
        _ => xxh3_64(&fold(text, words, false)),
    }
}

/// For each name its answers, oldest first.
pub fn by_name<'a>(answers: impl IntoIterator<Item = &'a NameAnswer>) -> BTreeMap<u64, Vec<&'a NameAnswer>> {
    let mut answers = Vec::from_iter(answers);
    answers.sort_by_key(|answer| (answer.time, &answer.user, &answer.result, answer.start));
    let mut names = BTreeMap::<_, Vec<_>>::new();
    answers.into_iter().for_each(|answer| names.entry(name_key(&answer.name)).or_default().push(answer));
    names
}

impl Rule {
    /// `answers` are on one name, oldest first. Of each user's last, the commonest wins, and of equals the latest.
    pub fn agreed(answers: &[&NameAnswer]) -> Option<Self> {
        let mut users = BTreeSet::new();
        let mut last = Vec::from_iter(answers.iter().rev().filter(|answer| users.insert(&answer.user)));
        last.reverse();
        let least = answers.last()?.least_users;
        let kind = commonest(&Vec::from_iter(last.iter().map(|answer| &answer.kind)), least)?;
        let ids = last.iter().filter(|answer| answer.kind == *kind).filter_map(|answer| answer.kb_id.as_ref());
        Some(Self { kind: kind.clone(), kb_id: commonest(&Vec::from_iter(ids), least).cloned() })
    }

    pub fn id_as(&self, name: &str) -> Option<&str> {
        self.kb_id.as_deref().filter(|_| matches!(&self.kind, CorrectionKind::Pick { r#type } if r#type == name))
    }

    fn at(&self, span: ByteSpan) -> Correction {
        let link = self.kb_id.clone().map(|kb_id| PickedLink { kb_id, name: None });
        Correction { utf8: [span.start, span.end], kind: self.kind.clone(), link }
    }
}

fn commonest<T: Eq + Hash + Copy>(all: &[T], least: usize) -> Option<T> {
    let mut counts = HashMap::<_, usize>::new();
    all.iter().for_each(|one| *counts.entry(one).or_default() += 1);
    all.iter().copied().max_by_key(|one| counts[one]).filter(|one| counts[one] >= least)
}

impl Rules {
    pub fn of<'a>(answers: impl IntoIterator<Item = &'a NameAnswer>) -> Self {
        let mut rules = Self::default();
        for answers in by_name(answers).into_values() {
            Rule::agreed(&answers).into_iter().for_each(|rule| rules.set(&answers[0].name, rule));
        }
        rules
    }

    pub fn set(&mut self, name: &str, rule: Rule) {
        let words = words(name);
        if let Some(first) = words.get(..1) {
            self.lengths.entry(key_of(name, first)).or_default().insert(words.len());
            self.by_name.insert(key_of(name, &words), rule);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub fn on(&self, name: &str) -> Option<&Rule> {
        if self.is_empty() { None } else { self.by_name.get(&name_key(name)) }
    }

    /// [`Self::places`], as corrections.
    pub fn corrections(&self, boundaries: Boundaries, found: &[ByteSpan]) -> Vec<Correction> {
        self.places(boundaries, found).into_iter().map(|(span, rule)| rule.at(span)).collect()
    }

    /// Where they hold in a text whose entities are at `found`, which are sorted and do not overlap. So is the result.
    /// A name with a type is also one where nothing was found, unless it lies within a longer entity.
    pub fn places(&self, boundaries: Boundaries, found: &[ByteSpan]) -> Vec<(ByteSpan, &Rule)> {
        let Boundaries { text, words } = boundaries;
        let (mut places, mut start) = (Vec::new(), 0);
        while start < words.len() && !self.is_empty() {
            let applies = |&length: &usize| {
                let run = words.get(start..start + length)?;
                let span = ByteSpan { start: run[0].start, end: run[length - 1].end };
                let rule = self.by_name.get(&key_of(text, run))?;
                let around = found.get(found.partition_point(|other| other.end < span.end));
                let holds = match around.filter(|other| other.contains(span)) {
                    Some(other) => *other == span,
                    None => matches!(rule.kind, CorrectionKind::Pick { .. }) && boundaries.allow_span(span),
                };
                holds.then_some((length, (span, rule)))
            };
            let lengths = self.lengths.get(&key_of(text, &words[start..=start]));
            let longest = lengths.into_iter().flatten().rev().find_map(applies);
            start += longest.as_ref().map_or(1, |(length, _)| *length);
            places.extend(longest.map(|(_, place)| place));
        }
        places
    }
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;

    use super::*;

    fn pick(name: &str) -> CorrectionKind {
        CorrectionKind::Pick { r#type: name.into() }
    }

    /// Each is a user, a type and an id.
    fn agreed(least_users: usize, said: &[(&str, &str, Option<&str>)]) -> Option<(CorrectionKind, Option<String>)> {
        let answer = |(second, &(user, r#type, id)): (i64, &(&str, &str, Option<&str>))| NameAnswer {
            name: "Jordan".into(),
            kind: pick(r#type),
            kb_id: id.map(Into::into),
            user: user.into(),
            time: DateTime::from_timestamp(second, 0).unwrap(),
            least_users,
            result: String::new(),
            start: 0,
            end: 6,
        };
        let answers = Vec::from_iter((0..).zip(said).map(answer));
        Rules::of(answers.iter().rev()).on("Jordan").map(|rule| (rule.kind.clone(), rule.kb_id.clone()))
    }

    #[test]
    fn the_commonest_of_each_users_last_answer_wins_and_then_the_latest() {
        assert_eq!(agreed(1, &[("a", "LOC", None), ("b", "PER", None)]), Some((pick("PER"), None)));
        assert_eq!(agreed(1, &[("a", "LOC", None), ("b", "LOC", None), ("c", "PER", None)]), Some((pick("LOC"), None)));
        assert_eq!(agreed(2, &[("a", "LOC", None), ("a", "LOC", None)]), None);
        assert_eq!(agreed(2, &[("a", "LOC", Some("JO")), ("b", "LOC", None)]), Some((pick("LOC"), None)));
        assert_eq!(agreed(1, &[("a", "LOC", Some("JO")), ("b", "LOC", None)]), Some((pick("LOC"), Some("JO".into()))));
    }

    #[test]
    fn a_rule_holds_for_its_name_as_written_but_not_within_a_longer_entity() {
        let mut rules = Rules::default();
        for (name, kind) in [("York", pick("LOC")), ("York Bank", pick("ORG")), ("us", CorrectionKind::NotEntity)] {
            rules.set(name, Rule { kind, kb_id: None });
        }
        let text = "New York, York\nBank, ＹＯＲＫ, Ｙｏｒｋ, Yorkshire, US, us, us";
        let at = |name: &str| text.find(name).map(|start| ByteSpan { start, end: start + name.len() }).unwrap();
        let corrections =
            rules.corrections(Boundaries { text, words: &words(text) }, &["New York", "US", "us"].map(at));
        let changed = Vec::from_iter(corrections.iter().map(|one| (one.span(), one.kind.clone())));
        assert_eq!(
            changed,
            [(at("York\nBank"), pick("ORG")), (at("Ｙｏｒｋ"), pick("LOC")), (at("us"), CorrectionKind::NotEntity)]
        );
    }
}
