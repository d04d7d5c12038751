//! What a token pattern asks of one token.

use std::borrow::Cow;
use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::expression::{Expression, Position};
use crate::text;

const NEED_A_TAGGER: &[&str] = &[
    "POS",
    "TAG",
    "DEP",
    "LEMMA",
    "MORPH",
    "ENT_TYPE",
    "ENT_IOB",
    "ENT_ID",
    "ENT_KB_ID",
    "SENT_START",
    "IS_SENT_START",
];
const NUMBER_WORDS: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen \
    fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand \
    million billion trillion first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth";

#[derive(Clone, Copy, PartialEq)]
pub enum Attribute {
    Text,
    Lower,
    Shape,
}

pub enum Test {
    In(Attribute, HashSet<String>),
    NotIn(Attribute, HashSet<String>),
    Regex(Attribute, Expression),
    LikeNum(bool),
    Flag(fn(&str) -> bool, bool),
}

/// A run of pieces with no space between them.
pub struct Token<'a> {
    pub text: &'a str,
    pub lower: &'a str,
    /// spaCy would not have split it.
    pub is_indivisible: bool,
}

impl Test {
    /// `key` is in capitals.
    pub fn parse(key: &str, value: &Value) -> Result<Vec<Self>> {
        let wanted = || value.as_bool().with_context(|| format!("{key} must be true or false"));
        let flag = |holds| Ok(vec![Self::Flag(holds, wanted()?)]);
        match key {
            "TEXT" | "ORTH" => Self::of_attribute(Attribute::Text, key, value),
            "LOWER" => Self::of_attribute(Attribute::Lower, key, value),
            "SHAPE" => Self::of_attribute(Attribute::Shape, key, value),
            "LIKE_NUM" => Ok(vec![Self::LikeNum(wanted()?)]),
            "IS_DIGIT" => flag(|token| token.chars().all(char::is_numeric)),
            "IS_ALPHA" => flag(|token| token.chars().all(char::is_alphabetic)),
            "IS_PUNCT" => flag(|token| !token.contains(|c: char| c.is_alphanumeric() || "$+<=>^`|~€£¥".contains(c))),
            "IS_LOWER" => flag(|token| token.contains(char::is_lowercase) && !token.contains(char::is_uppercase)),
            "IS_UPPER" => flag(|token| token.contains(char::is_uppercase) && !token.contains(char::is_lowercase)),
            "IS_TITLE" => flag(is_title),
            _ if NEED_A_TAGGER.contains(&key) => {
                bail!("{key} needs a tagger or a parser, and only a token's own text can be matched")
            }
            _ => bail!(
                "a token pattern cannot use {key}; it can use TEXT, ORTH, LOWER, SHAPE, LIKE_NUM, IS_DIGIT, IS_ALPHA, \
                 IS_PUNCT, IS_LOWER, IS_UPPER, IS_TITLE and OP"
            ),
        }
    }

    fn of_attribute(attribute: Attribute, key: &str, value: &Value) -> Result<Vec<Self>> {
        let strings = |values: &[Value]| {
            let string = |value: &Value| Some(attribute.normalised(value.as_str()?));
            values.iter().map(string).collect::<Option<_>>().with_context(|| format!("{key} takes strings"))
        };
        let Value::Object(operators) = value else {
            return Ok(vec![Self::In(attribute, strings(std::slice::from_ref(value))?)]);
        };
        let mut tests = Vec::new();
        for (operator, operand) in operators {
            tests.push(match (operator.to_uppercase().as_str(), operand) {
                ("IN", Value::Array(values)) => Self::In(attribute, strings(values)?),
                ("NOT_IN", Value::Array(values)) => Self::NotIn(attribute, strings(values)?),
                ("REGEX", Value::String(source)) => Self::Regex(attribute, Expression::new(source, false)?),
                _ => bail!(
                    "{key} cannot take this {operator}; it takes IN or NOT_IN with a list, or REGEX with a string"
                ),
            });
        }
        Ok(tests)
    }

    /// Whether it says itself where its token ends, so that punctuation may lie within that.
    pub fn sets_its_extent(&self) -> bool {
        matches!(self, Self::In(..) | Self::Regex(..) | Self::LikeNum(true))
    }

    pub fn holds(&self, token: &Token) -> bool {
        match self {
            Self::In(attribute, values) => values.contains(&*attribute.of(token)),
            Self::NotIn(attribute, values) => !values.contains(&*attribute.of(token)),
            Self::Regex(attribute, expression) => {
                let text = attribute.of(token);
                let at = |offset| Position { is_start: offset == 0, is_end: offset == text.len() };
                // A longer run is a token only if the expression takes all of it.
                !expression.search(&text, !token.is_indivisible, at).is_empty()
            }
            Self::LikeNum(wanted) => is_like_a_number(token.lower) == *wanted,
            Self::Flag(holds, wanted) => holds(token.text) == *wanted,
        }
    }
}

impl Attribute {
    fn normalised(self, value: &str) -> String {
        match self {
            Self::Text => text::readable(value).into(),
            Self::Lower => text::readable(value).to_lowercase(),
            Self::Shape => value.into(),
        }
    }

    fn of<'a>(self, token: &Token<'a>) -> Cow<'a, str> {
        match self {
            Self::Text => token.text.into(),
            Self::Lower => token.lower.into(),
            Self::Shape => shape(token.text).into(),
        }
    }
}

/// As Python's `istitle`.
fn is_title(token: &str) -> bool {
    let mut runs =
        token.split(|c: char| !c.is_uppercase() && !c.is_lowercase()).filter(|run| !run.is_empty()).peekable();
    runs.peek().is_some()
        && runs.all(|run| run.starts_with(char::is_uppercase) && run.chars().skip(1).all(char::is_lowercase))
}

/// `Xxxxx-dd`: no more than four in a row.
fn shape(token: &str) -> String {
    let (mut shape, mut repeats) = (String::new(), 0);
    for c in token.chars() {
        let class = match c {
            _ if c.is_uppercase() => 'X',
            _ if c.is_alphabetic() => 'x',
            _ if c.is_numeric() => 'd',
            _ => c,
        };
        repeats = if shape.ends_with(class) { repeats + 1 } else { 0 };
        if repeats < 4 {
            shape.push(class);
        }
    }
    shape
}

fn is_like_a_number(token: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.chars().all(char::is_numeric);
    let is_ordinal = ["st", "nd", "rd", "th"].iter().any(|ending| token.strip_suffix(ending).is_some_and(is_digits));
    token.split([',', '.']).all(is_digits)
        || token.split_once('/').is_some_and(|(above, below)| is_digits(above) && is_digits(below))
        || is_ordinal
        || NUMBER_WORDS.split_whitespace().any(|word| word == token)
}
