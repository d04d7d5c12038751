//! A regular expression's longest match from every start, in one pass from the text's end.
//!
//! The `regex` crate prefers the first alternative to the longest, knows nothing of our words, and takes quadratic time
//! over some texts' matches. So only its parser is used, and this runs a Thompson NFA over characters.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use regex_syntax::hir::{Class, Hir, HirKind, Look, Repetition};

use crate::text;

const MOST_WRITTEN_BYTES: usize = 64 << 10;
/// Each may cost a step for each character of a text.
const MOST_STATES: usize = 10_000;
const MATCH: usize = 0;

/// Sorted, with both ends included.
type Ranges = Arc<[(char, char)]>;

enum State {
    Match,
    Char(Ranges, usize),
    Look(Look, usize),
    Split(Vec<usize>),
}

/// What a position in the text is, for an expression.
#[derive(Clone, Copy, Default)]
pub struct Position {
    /// A match may start here, and `^` holds.
    pub is_start: bool,
    pub is_end: bool,
}

pub struct Expression {
    /// They read from right to left.
    states: Vec<State>,
    start: usize,
    /// Every match has it.
    needed: String,
    /// A class such as `\w` takes kilobytes, so its repetitions share it.
    classes: HashSet<Ranges>,
}

impl Expression {
    pub fn new(source: &str, ignore_case: bool) -> Result<Self> {
        let most = MOST_WRITTEN_BYTES >> 10;
        ensure!(source.len() <= MOST_WRITTEN_BYTES, "the regular expression is over {most} KiB; list names as names");
        let parsed = regex_syntax::ParserBuilder::new().case_insensitive(ignore_case).build().parse(source);
        let parsed = parsed.map_err(|error| {
            // The message draws the expression over several lines, and ends with the cause.
            let message = error.to_string();
            anyhow!("the regular expression is not valid: {}", message.rsplit("error: ").next().unwrap_or_default())
        })?;
        let mut expression =
            Self { states: vec![State::Match], start: MATCH, needed: needed_literal(&parsed), classes: HashSet::new() };
        expression.start = expression.compile(&parsed, MATCH)?;
        Ok(expression)
    }

    pub fn states(&self) -> usize {
        self.states.len()
    }

    fn add(&mut self, state: State) -> Result<usize> {
        ensure!(
            self.states.len() < MOST_STATES,
            "the regular expression has over {MOST_STATES} steps with its repetitions written out; use * or +"
        );
        self.states.push(state);
        Ok(self.states.len() - 1)
    }

    /// The state that reads `hir` and then goes on to `next`, which is what stands on its left.
    fn compile(&mut self, hir: &Hir, next: usize) -> Result<usize> {
        match hir.kind() {
            HirKind::Empty => Ok(next),
            HirKind::Literal(literal) => {
                readable(&literal.0).chars().try_fold(next, |next, c| self.add(State::Char([(c, c)].into(), next)))
            }
            HirKind::Class(Class::Unicode(class)) => {
                let ranges = Ranges::from_iter(class.iter().map(|range| (range.start(), range.end())));
                self.classes.insert(ranges.clone());
                self.add(State::Char(self.classes.get(&ranges).cloned().unwrap_or(ranges), next))
            }
            HirKind::Class(Class::Bytes(class)) => {
                let ranges = class.iter().map(|range| (range.start().into(), range.end().into()));
                self.add(State::Char(ranges.collect(), next))
            }
            HirKind::Look(look) => self.add(State::Look(*look, next)),
            HirKind::Capture(group) => self.compile(&group.sub, next),
            HirKind::Concat(parts) => parts.iter().try_fold(next, |next, part| self.compile(part, next)),
            HirKind::Alternation(choices) => {
                let choices = choices.iter().map(|choice| self.compile(choice, next)).collect::<Result<_>>()?;
                self.add(State::Split(choices))
            }
            HirKind::Repetition(repetition) => self.compile_repetition(repetition, next),
        }
    }

    fn compile_repetition(&mut self, Repetition { min, max, sub, .. }: &Repetition, next: usize) -> Result<usize> {
        let mut first = next;
        if max.is_none() {
            first = self.add(State::Split(Vec::new()))?;
            self.states[first] = State::Split(vec![self.compile(sub, first)?, next]);
        }
        for round in (0..max.unwrap_or(*min)).rev() {
            let once = self.compile(sub, first)?;
            first = self.add(State::Split(if round < *min { vec![once] } else { vec![once, next] }))?;
        }
        Ok(first)
    }

    /// Each start of a match, from the last, with its farthest end. Unless `is_anchored`, a match may
    /// start and end anywhere.
    pub fn search(&self, text: &str, is_anchored: bool, at: impl Fn(usize) -> Position) -> Vec<(usize, usize)> {
        let mut found = Vec::new();
        if !text.contains(&self.needed) {
            return found;
        }
        let mut threads =
            Threads { states: &self.states, entered: vec![usize::MAX; self.states.len()], ..Threads::default() };
        let (mut offset, mut after) = (text.len(), None);
        loop {
            let before = text[..offset].chars().next_back();
            let position = at(offset);
            if position.is_end || !is_anchored {
                threads.waiting.push((self.start, offset));
            }
            let end = threads.step(offset, before, |look| holds(look, position, before, after));
            found.extend(end.filter(|_| position.is_start || !is_anchored).map(|end| (offset, end)));
            let Some(c) = before else { return found };
            offset -= c.len_utf8();
            after = before;
        }
    }
}

/// As the text will have it.
fn readable(literal: &[u8]) -> String {
    text::readable(&String::from_utf8_lossy(literal)).into()
}

fn needed_literal(hir: &Hir) -> String {
    match hir.kind() {
        HirKind::Literal(literal) => readable(&literal.0),
        HirKind::Capture(group) => needed_literal(&group.sub),
        HirKind::Concat(parts) => parts.iter().map(needed_literal).max_by_key(String::len).unwrap_or_default(),
        _ => String::new(),
    }
}

fn holds(look: Look, position: Position, before: Option<char>, after: Option<char>) -> bool {
    let [is_after_a_word, is_before_a_word] = [before, after].map(|c| c.is_some_and(regex_syntax::is_word_character));
    // Where scripts change, our words end although the letters go on.
    let is_between_words = is_after_a_word && is_before_a_word && position.is_start && position.is_end;
    let is_boundary = is_after_a_word != is_before_a_word || is_between_words;
    match look {
        Look::Start | Look::StartLF | Look::StartCRLF => position.is_start,
        Look::End | Look::EndLF | Look::EndCRLF => position.is_end,
        Look::WordAsciiNegate | Look::WordUnicodeNegate => !is_boundary,
        Look::WordStartAscii | Look::WordStartUnicode => is_boundary && is_before_a_word,
        Look::WordEndAscii | Look::WordEndUnicode => is_boundary && is_after_a_word,
        Look::WordStartHalfAscii | Look::WordStartHalfUnicode => is_boundary || !is_after_a_word,
        Look::WordEndHalfAscii | Look::WordEndHalfUnicode => is_boundary || !is_before_a_word,
        Look::WordAscii | Look::WordUnicode => is_boundary,
    }
}

#[derive(Default)]
struct Threads<'a> {
    states: &'a [State],
    /// Each with the offset at which it began. The oldest come first, so a state keeps its longest.
    waiting: Vec<(usize, usize)>,
    advanced: Vec<(usize, usize)>,
    /// For each state, the offset at which it was last entered.
    entered: Vec<usize>,
    stack: Vec<usize>,
}

impl Threads<'_> {
    /// Moves each thread over the character `before` the offset. Gives the end of the longest match that starts there.
    fn step(&mut self, offset: usize, before: Option<char>, holds: impl Fn(Look) -> bool) -> Option<usize> {
        let mut matched = None;
        for (state, end) in self.waiting.drain(..) {
            self.stack.push(state);
            while let Some(state) = self.stack.pop() {
                if std::mem::replace(&mut self.entered[state], offset) == offset {
                    continue;
                }
                match &self.states[state] {
                    State::Match => matched = Some(end),
                    State::Char(ranges, next) if before.is_some_and(|c| has(ranges, c)) => {
                        self.advanced.push((*next, end))
                    }
                    State::Look(look, next) if holds(*look) => self.stack.push(*next),
                    State::Split(choices) => self.stack.extend(choices),
                    State::Char(..) | State::Look(..) => {}
                }
            }
        }
        std::mem::swap(&mut self.waiting, &mut self.advanced);
        matched
    }
}

fn has(ranges: &[(char, char)], c: char) -> bool {
    ranges.get(ranges.partition_point(|&(_, last)| last < c)).is_some_and(|&(first, _)| first <= c)
}
