//! A regular expression's longest match from each word, in one pass from the text's end.
//!
//! The library's own search prefers the first alternative to the longest, knows nothing of our words, and takes
//! quadratic time over some texts' matches. So this steps through its reversed NFA, with a thread from each word's end.

use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail};
use regex::Regex;
use regex_automata::nfa::thompson::{Config, NFA, State, WhichCaptures};
use regex_automata::util::primitives::StateID;
use regex_automata::util::syntax;

use crate::text::Boundaries;

const MOST_WRITTEN_BYTES: usize = 64 << 10;
pub const MOST_COMPILED_BYTES: usize = 2 << 20;

/// The row's expression without `^` and `$` around it, which mean the whole name and not the whole text.
pub fn whole(surface: &str, ignore_case: bool) -> String {
    static ANCHORED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(\(\?[a-zA-Z-]+\))?\^?((?s:\\.|[^\\])*?)\$?$").expect("the pattern is valid"));
    let inner = ANCHORED.replace(surface, "$1$2").replace("$|^", "|");
    if ignore_case { format!("(?i){inner}") } else { inner }
}

pub struct Expression(NFA);

impl Expression {
    pub fn new(source: &str) -> Result<Self> {
        if source.len() > MOST_WRITTEN_BYTES {
            bail!("the regular expression is longer than {} KiB; list names as names", MOST_WRITTEN_BYTES >> 10);
        }
        let parsed =
            syntax::parse(source).map_err(|error| anyhow!("the regular expression is not valid: {}", cause(&error)))?;
        let config = Config::new().reverse(true).shrink(true).which_captures(WhichCaptures::None);
        match NFA::compiler().configure(config.nfa_size_limit(Some(MOST_COMPILED_BYTES))).build_from_hir(&parsed) {
            Ok(nfa) => Ok(Self(nfa)),
            Err(_) => bail!(
                "the regular expression compiles to more than {} MiB; repeat less, or write [0-9] and [A-Za-z] for \\d and \\w",
                MOST_COMPILED_BYTES >> 20
            ),
        }
    }

    pub fn memory_usage(&self) -> usize {
        self.0.memory_usage()
    }

    pub fn search(&self, boundaries: Boundaries) -> Vec<Range<usize>> {
        let Boundaries { text, words } = boundaries;
        let mut threads = Threads::new(&self.0, text.as_bytes());
        let mut found = Vec::new();
        for (index, word) in words.iter().enumerate().rev() {
            threads.move_to(word.end);
            if boundaries.can_end(index) {
                threads.add(self.0.start_anchored(), index + 1);
            }
            threads.move_to(word.start);
            found.extend(threads.matched.map(|end| index..end));
        }
        found
    }
}

/// The parser's message draws the expression over several lines, and ends with the cause.
pub fn cause(error: &dyn std::error::Error) -> String {
    error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").into()
}

struct Threads<'a> {
    nfa: &'a NFA,
    text: &'a [u8],
    position: usize,
    /// Each with the word before which it began. The oldest come first, so a state keeps its longest.
    current: Vec<(StateID, usize)>,
    previous: Vec<(StateID, usize)>,
    /// For each state, the position at which it was last entered.
    entered: Vec<usize>,
    stack: Vec<StateID>,
    matched: Option<usize>,
}

impl<'a> Threads<'a> {
    fn new(nfa: &'a NFA, text: &'a [u8]) -> Self {
        let entered = vec![usize::MAX; nfa.states().len()];
        let (current, previous, stack) = Default::default();
        Self { nfa, text, position: text.len(), current, previous, entered, stack, matched: None }
    }

    /// With all that `state` leads to without reading a byte.
    fn add(&mut self, state: StateID, end: usize) {
        self.stack.push(state);
        while let Some(id) = self.stack.pop() {
            if std::mem::replace(&mut self.entered[id.as_usize()], self.position) == self.position {
                continue;
            }
            match self.nfa.state(id) {
                State::ByteRange { .. } | State::Sparse(_) | State::Dense(_) => self.current.push((id, end)),
                State::Look { look, next } => {
                    // The compiler has reversed it for a text that is read backwards.
                    if self.nfa.look_matcher().matches(look.reversed(), self.text, self.position) {
                        self.stack.push(*next);
                    }
                }
                State::Union { alternates } => self.stack.extend(alternates.iter()),
                State::BinaryUnion { alt1, alt2 } => self.stack.extend([alt1, alt2]),
                State::Capture { next, .. } => self.stack.push(*next),
                State::Match { .. } => self.matched = Some(end),
                State::Fail => {}
            }
        }
    }

    fn move_to(&mut self, position: usize) {
        while self.position > position {
            self.matched = None;
            if self.current.is_empty() {
                self.position = position;
                return;
            }
            self.position -= 1;
            let byte = self.text[self.position];
            std::mem::swap(&mut self.current, &mut self.previous);
            self.current.clear();
            for index in 0..self.previous.len() {
                let (id, end) = self.previous[index];
                let next = match self.nfa.state(id) {
                    State::ByteRange { trans } => trans.matches_byte(byte).then_some(trans.next),
                    State::Sparse(transitions) => transitions.matches_byte(byte),
                    State::Dense(transitions) => transitions.matches_byte(byte),
                    _ => None,
                };
                if let Some(next) = next {
                    self.add(next, end);
                }
            }
        }
    }
}
