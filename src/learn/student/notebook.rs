//! Texts with a teacher's scores. One reading by the teacher costs as much as many passes of the student.

use std::collections::{BTreeMap, BTreeSet};

use rand::prelude::*;
use xxhash_rust::xxh3::xxh3_128;

use crate::learn::Lesson;
use crate::learn::pool::cost;

/// Answered texts are added to each draw, up to one for this many others.
const TEXTS_PER_ANSWERED: usize = 8;
/// The latest of them are looked for in the other notes.
const MOST_ANSWERED_NAMES: usize = 64;

#[derive(Default)]
pub struct Notebook {
    /// By the hash of their text.
    notes: BTreeMap<u128, Note>,
    /// Those that the present pass has yet to draw.
    to_draw: Vec<u128>,
    turns: u64,
}

struct Note {
    lesson: Lesson,
    /// When it was last brought.
    turn: u64,
    /// The present teacher wrote it.
    is_current: bool,
}

fn key(lesson: &Lesson) -> u128 {
    xxh3_128(lesson.text().as_bytes())
}

impl Notebook {
    /// For a new teacher. The notes stand until it has read their texts, but for those with a name that was answered
    /// elsewhere: the old teacher may have taught the opposite.
    pub fn age(&mut self) {
        let mut answered: Vec<_> = self.notes.values().filter(|note| !note.lesson.answers.is_empty()).collect();
        answered.sort_by_key(|note| std::cmp::Reverse(note.turn));
        let names_in = |note: &&Note| {
            note.lesson.answers.iter().map(|answer| answer.span.of(note.lesson.text()).to_owned()).collect::<Vec<_>>()
        };
        let names: BTreeSet<String> = answered.iter().flat_map(names_in).take(MOST_ANSWERED_NAMES).collect();
        self.notes.retain(|_, note| {
            note.is_current = false;
            !note.lesson.answers.is_empty() || !names.iter().any(|name| note.lesson.text().contains(name))
        });
    }

    /// Brings the answers up to date in the current notes on `lessons`, and returns the other lessons, each once.
    pub fn renew<'a>(&mut self, lessons: &'a [Lesson]) -> Vec<&'a Lesson> {
        self.turns += 1;
        let mut unread = BTreeMap::new();
        for lesson in lessons {
            match self.notes.get_mut(&key(lesson)).filter(|note| note.is_current) {
                Some(note) => (note.lesson.answers, note.turn) = (lesson.answers.clone(), self.turns),
                None => _ = unread.entry(key(lesson)).or_insert(lesson),
            }
        }
        unread.into_values().collect()
    }

    /// Drops the oldest notes beyond `most` texts, where a long one counts as several.
    pub fn add(&mut self, lessons: Vec<Lesson>, most: usize) {
        let turn = self.turns;
        for mut lesson in lessons {
            lesson.is_new |= !self.notes.contains_key(&key(&lesson));
            self.notes.insert(key(&lesson), Note { lesson, turn, is_current: true });
        }
        let mut held: usize = self.notes.values().map(|note| cost(&note.lesson.example)).sum();
        if held > most {
            let older = self.notes.iter().filter(|(_, note)| note.turn < turn);
            for (_, key) in older.map(|(&key, note)| (note.turn, key)).collect::<BTreeSet<_>>() {
                if held > most {
                    held -= self.notes.remove(&key).map_or(0, |note| cost(&note.lesson.example));
                }
            }
        }
    }

    pub fn drop_answered(&mut self) {
        self.notes.retain(|_, note| note.lesson.answers.is_empty());
    }

    pub fn has_names(&self) -> bool {
        self.notes.values().any(|note| note.lesson.entities().next().is_some())
    }

    /// About `texts` lessons, where a long one counts as several. Each note has its turn before any has another.
    pub fn draw(&mut self, texts: usize, rng: &mut impl Rng) -> Vec<Lesson> {
        let (mut drawn, mut filled) = (Vec::new(), 0);
        while filled < texts && !self.notes.is_empty() {
            if self.to_draw.is_empty() {
                self.to_draw.extend(self.notes.keys());
                self.to_draw.shuffle(rng);
            }
            if let Some(note) = self.to_draw.pop().and_then(|key| self.notes.get_mut(&key)) {
                filled += cost(&note.lesson.example);
                drawn.push(note.lesson.clone());
                note.lesson.is_new = false;
            }
        }
        let answered = self.notes.values().map(|note| &note.lesson).filter(|lesson| !lesson.answers.is_empty());
        let again = answered.choose_multiple(rng, drawn.len() / TEXTS_PER_ANSWERED);
        drawn.extend(again.into_iter().map(|lesson| Lesson { is_new: false, ..lesson.clone() }));
        drawn
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::learn::{Answer, Example, Verdict};
    use crate::text::ByteSpan;

    fn lessons(texts: &[&str]) -> Vec<Lesson> {
        let example = |text: &&str| Example { text: (*text).into(), ..Example::default() };
        texts.iter().map(example).map(Lesson::from).collect()
    }

    /// How many of `lessons` the teacher had to read.
    fn bring(notebook: &mut Notebook, lessons: &[Lesson]) -> usize {
        let unread: Vec<_> = notebook.renew(lessons).into_iter().cloned().collect();
        let count = unread.len();
        notebook.add(unread, 3);
        count
    }

    fn drawn(notebook: &mut Notebook, texts: usize) -> Vec<String> {
        let mut texts: Vec<_> =
            notebook.draw(texts, &mut rand::rng()).into_iter().map(|one| one.example.text).collect();
        texts.sort();
        texts
    }

    #[test]
    fn a_teacher_reads_a_text_once_and_the_oldest_notes_leave() {
        let mut notebook = Notebook::default();
        let read = [&["a", "b", "a"][..], &["a", "c"], &["d"]].map(|texts| bring(&mut notebook, &lessons(texts)));
        assert_eq!((read, drawn(&mut notebook, 6).concat()), ([2, 1, 1], "aaccdd".into()));
        notebook.age();
        assert_eq!(bring(&mut notebook, &lessons(&["a"])), 1);
    }

    #[test]
    fn a_new_teacher_voids_the_notes_with_a_name_that_was_answered() {
        let (mut notebook, mut all) = (Notebook::default(), lessons(&["Rome fell", "to Rome", "to Oslo"]));
        bring(&mut notebook, &all);
        let (span, verdict) = (ByteSpan { start: 0, end: 4 }, Verdict::NotEntity);
        all[0].answers.push(Answer::of(span, "", verdict, &[]));
        assert_eq!(bring(&mut notebook, &all), 0);
        notebook.age();
        assert_eq!(drawn(&mut notebook, 2), ["Rome fell", "to Oslo"]);
    }
}
