//! Rows that describe their names: regular expressions, and spaCy's token patterns. Both take linear time.

mod expression;
mod plain_text;
mod token_pattern;
mod token_search;
mod token_test;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use anyhow::{Result, ensure};

use super::{Form, Row};
use crate::text::Boundaries;
use expression::Expression;
use plain_text::PlainText;
use token_pattern::TokenPattern;
use token_search::TokenText;

/// Of the patterns that every text is searched for.
const MOST_PATTERNS: usize = 5000;
const MOST_STATES: usize = 200_000;

pub struct Source<'a> {
    pub form: Form,
    pub surface: &'a str,
    pub ignore_case: bool,
}

/// Refuses a pattern that cannot be used. For a token pattern that only spells a name, it gives that and its case rule.
pub fn check(row: &Row) -> Result<Option<(String, Option<bool>)>> {
    match row.form {
        Form::Name | Form::Tokens => Ok(None),
        Form::Regex => Expression::new(row.surface, row.ignore_case == Some(true)).and(Ok(None)),
        Form::TokenPattern => {
            let name = TokenPattern::parse(row.surface)?.as_name();
            Ok(name.map(|(name, ignores_case)| (name, row.ignore_case.or(Some(ignores_case)))))
        }
    }
}

/// Each with the place of its entries.
#[derive(Default)]
pub struct Patterns {
    expressions: Vec<(Expression, Range<usize>)>,
    token_patterns: Vec<(TokenPattern, Range<usize>)>,
    /// The token patterns that need a word, by that word in lower case. Under "" are those that need none.
    by_word: HashMap<String, Vec<usize>>,
}

impl Patterns {
    pub fn new(sources: Vec<(Source, Range<usize>)>) -> Result<Self> {
        let (mut patterns, mut states) = (Self::default(), 0);
        for (Source { form, surface, ignore_case }, entries) in sources {
            if form == Form::Regex {
                let expression = Expression::new(surface, ignore_case)?;
                states += expression.states();
                patterns.expressions.push((expression, entries));
            } else {
                let pattern = TokenPattern::parse(surface)?;
                states += pattern.states();
                for word in pattern.needed_words() {
                    patterns.by_word.entry(word).or_default().push(patterns.token_patterns.len());
                }
                patterns.token_patterns.push((pattern, entries));
            }
            let count = patterns.expressions.len() + patterns.by_word.get("").map_or(0, Vec::len);
            ensure!(count <= MOST_PATTERNS, "the lists have over {MOST_PATTERNS} patterns; list names as names");
            ensure!(states <= MOST_STATES, "the lists' regular expressions have over {MOST_STATES} steps together");
        }
        Ok(patterns)
    }

    /// Gives `found` the entries of each pattern, with its longest match from each word.
    pub fn search(&self, boundaries: Boundaries, mut found: impl FnMut(Range<usize>, Range<usize>)) {
        if self.expressions.is_empty() && self.token_patterns.is_empty() {
            return;
        }
        let mut report = |entries: &Range<usize>, runs: Vec<Range<usize>>| {
            runs.into_iter().filter(|run| boundaries.allow(run.clone())).for_each(|run| found(entries.clone(), run));
        };
        let plain = PlainText::new(boundaries);
        for (expression, entries) in &self.expressions {
            report(entries, plain.search(expression));
        }
        if !self.token_patterns.is_empty() {
            let text = TokenText::new(&plain);
            let words = BTreeSet::from_iter(text.lower_case_words());
            let possible = BTreeSet::from_iter(words.into_iter().filter_map(|word| self.by_word.get(word)).flatten());
            for (pattern, entries) in possible.into_iter().map(|&index| &self.token_patterns[index]) {
                report(entries, text.search(pattern));
            }
        }
    }
}
