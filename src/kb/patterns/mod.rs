//! Rows that describe their names: regular expressions, and spaCy's token patterns. Both take linear time.

mod expression;
mod token_pattern;
mod token_search;
mod token_test;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use regex::{RegexSet, RegexSetBuilder};

use super::{Form, Row};
use crate::text::Boundaries;
use expression::Expression;
use token_pattern::TokenPattern;
use token_search::TokenText;

/// Each adds to the cost of every text.
const MOST_PATTERNS: usize = 5000;
const MOST_COMPILED_BYTES: usize = 64 << 20;

pub struct Source<'a> {
    pub form: Form,
    pub surface: &'a str,
    pub ignore_case: bool,
}

/// Refuses a pattern that cannot be used. For a token pattern that only spells a name, it gives that and its case rule.
pub fn check(row: &Row) -> Result<Option<(String, Option<bool>)>> {
    match row.form {
        Form::Name | Form::Tokens => Ok(None),
        Form::Regex => Expression::new(&expression::whole(row.surface, row.ignore_case == Some(true))).and(Ok(None)),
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
    /// Says which of them a text has at all, far sooner than they find where.
    set: RegexSet,
    token_patterns: Vec<(TokenPattern, Range<usize>)>,
    /// The token patterns that need a word, by that word in lower case. Under "" are those that need none.
    by_word: HashMap<String, Vec<usize>>,
}

impl Patterns {
    pub fn new(sources: Vec<(Source, Range<usize>)>) -> Result<Self> {
        let count = sources.len();
        ensure!(
            count <= MOST_PATTERNS,
            "the lists have {count} patterns, and may have {MOST_PATTERNS}; list names as names"
        );
        let too_large =
            || format!("the lists' patterns together compile to more than {} MiB", MOST_COMPILED_BYTES >> 20);
        let (mut patterns, mut expressions, mut bytes) = (Self::default(), Vec::new(), 0);
        for (Source { form, surface, ignore_case }, entries) in sources {
            if form == Form::Regex {
                let source = expression::whole(surface, ignore_case);
                let expression = Expression::new(&source)?;
                bytes += expression.memory_usage();
                ensure!(bytes <= MOST_COMPILED_BYTES, too_large());
                patterns.expressions.push((expression, entries));
                expressions.push(source);
                continue;
            }
            let pattern = TokenPattern::parse(surface)?;
            for word in pattern.needed_words() {
                patterns.by_word.entry(word).or_default().push(patterns.token_patterns.len());
            }
            patterns.token_patterns.push((pattern, entries));
        }
        patterns.set =
            RegexSetBuilder::new(expressions).size_limit(MOST_COMPILED_BYTES).build().with_context(too_large)?;
        Ok(patterns)
    }

    /// Gives `found` the entries of each pattern, with its longest match from each word.
    pub fn search(&self, boundaries: Boundaries, mut found: impl FnMut(Range<usize>, Range<usize>)) {
        let mut report = |entries: &Range<usize>, runs: Vec<Range<usize>>| {
            runs.into_iter().filter(|run| boundaries.allow(run.clone())).for_each(|run| found(entries.clone(), run));
        };
        if !self.expressions.is_empty() {
            for (expression, entries) in self.set.matches(boundaries.text).iter().map(|index| &self.expressions[index])
            {
                report(entries, expression.search(boundaries));
            }
        }
        if !self.token_patterns.is_empty() {
            let text = TokenText::new(boundaries);
            let words = BTreeSet::from_iter(text.lower_case_words().chain([""]));
            let possible = BTreeSet::from_iter(words.into_iter().filter_map(|word| self.by_word.get(word)).flatten());
            for (pattern, entries) in possible.into_iter().map(|&index| &self.token_patterns[index]) {
                report(entries, text.search(pattern));
            }
        }
    }
}
