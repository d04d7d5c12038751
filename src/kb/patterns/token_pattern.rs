//! Reads a token pattern as spaCy's rule-based matcher takes it.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::token_test::{Attribute, Test};
use crate::text::words;

/// With each repetition written out.
const MOST_STEPS: usize = 200;

pub struct TokenPattern(pub Vec<Part>);

/// From `least` to `most` tokens that pass all its tests, or if it `is_negated`, one that does not.
pub struct Part {
    pub tests: Vec<Test>,
    pub is_negated: bool,
    pub least: usize,
    pub most: Option<usize>,
}

impl TokenPattern {
    pub fn parse(json: &str) -> Result<Self> {
        let tokens: Vec<Map<String, Value>> =
            serde_json::from_str(json).ok().context("a token pattern must be a list of objects, one for each token")?;
        ensure!(!tokens.is_empty(), "the token pattern is empty");
        let parts = tokens.iter().map(Part::parse).collect::<Result<Vec<_>>>()?;
        let steps =
            parts.iter().fold(0_usize, |steps, part| steps.saturating_add(part.most.unwrap_or(part.least).max(1)));
        ensure!(
            steps <= MOST_STEPS,
            "the token pattern has more than {MOST_STEPS} tokens with its repetitions; use * or +"
        );
        Ok(Self(parts))
    }

    /// Those of its regular expressions.
    pub fn states(&self) -> usize {
        let tests = self.0.iter().flat_map(|part| &part.tests);
        tests.map(|test| if let Test::Regex(_, expression) = test { expression.states() } else { 0 }).sum()
    }

    /// If it matches one name only, that and whether in any case.
    pub fn as_name(&self) -> Option<(String, bool)> {
        let (mut tokens, mut ignores_case) = (Vec::new(), None);
        for part in &self.0 {
            let ([Test::In(attribute, values)], false, 1, Some(1)) =
                (&part.tests[..], part.is_negated, part.least, part.most)
            else {
                return None;
            };
            let value = values.iter().next().filter(|_| values.len() == 1 && *attribute != Attribute::Shape)?;
            let has_case = value.contains(|c: char| c.is_lowercase() || c.is_uppercase());
            if has_case && ignores_case.replace(*attribute == Attribute::Lower) == Some(*attribute == Attribute::Text) {
                return None;
            }
            tokens.push(value.as_str());
        }
        Some((tokens.join(" "), ignores_case.unwrap_or(false)))
    }

    /// A text must have one of these, in lower case. They are "" alone if it need not.
    pub fn needed_words(&self) -> Vec<String> {
        let first_word = |value: &String| words(value).first().map_or("", |word| word.of(value)).to_lowercase();
        let mut choices = Vec::new();
        for test in self.0.iter().filter(|part| part.least > 0 && !part.is_negated).flat_map(|part| &part.tests) {
            if let Test::In(Attribute::Text | Attribute::Lower, values) = test {
                choices.push(Vec::from_iter(values.iter().map(first_word)));
            }
        }
        // A longer word is rarer.
        choices.into_iter().max_by_key(|words| words.iter().map(String::len).min()).unwrap_or(vec![String::new()])
    }
}

impl Part {
    fn parse(token: &Map<String, Value>) -> Result<Self> {
        let mut part = Self { tests: Vec::new(), is_negated: false, least: 1, most: Some(1) };
        for (key, value) in token {
            match (key.to_uppercase().as_str(), value.as_str()) {
                ("OP", Some("!")) => part.is_negated = true,
                ("OP", operator) => {
                    let Some(counts) = operator.and_then(repetitions) else {
                        bail!("OP is {value}, and must be !, ?, +, *, {{n}} or {{n,m}}");
                    };
                    (part.least, part.most) = counts;
                }
                (key, _) => part.tests.extend(Test::parse(key, value)?),
            }
        }
        Ok(part)
    }
}

fn repetitions(operator: &str) -> Option<(usize, Option<usize>)> {
    let counts = match operator {
        "?" => "0,1",
        "*" => "0,",
        "+" => "1,",
        "1" => "1",
        _ => operator.strip_prefix('{')?.strip_suffix('}')?,
    };
    let (least, most) = counts.split_once(',').unwrap_or((counts, counts));
    let least = if least.is_empty() { 0 } else { least.parse().ok()? };
    let most = if most.is_empty() { None } else { Some(most.parse().ok()?) };
    most.is_none_or(|most| least <= most).then_some((least, most))
}
