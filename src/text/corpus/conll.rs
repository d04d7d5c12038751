//! CoNLL columns: a token and its tag on each line, and an empty line after each sentence.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::Result;

use super::tags::{Scheme, append_token, is_tag};
use super::{Labelled, Lookahead, Reader, Row};
use crate::text::{self, ByteSpan};

/// The layout is told from so many tokens.
const SAMPLE_ROWS: usize = 50;
const CONLLU_COLUMNS: usize = 10;
const DOCUMENT_START: &str = "-DOCSTART-";

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// The token first and the tag last.
    Plain,
    TagFirst,
    /// A number, the token, and the tag last.
    Numbered,
    /// A number, the token, the tag and others, such as GermEval's inner tags.
    NumberedTagThird,
}

struct Token {
    span: ByteSpan,
    tag: Option<String>,
    line: usize,
}

#[derive(Default)]
struct Sentence {
    text: String,
    tokens: Vec<Token>,
}

pub struct Sentences {
    lines: Lookahead,
    layout: Layout,
}

impl Sentences {
    pub fn new(mut lines: Lookahead) -> Result<Self> {
        if lines.peek(0)?.is_some_and(is_header) {
            lines.read()?;
        }
        Ok(Self { layout: Layout::of(&mut lines)?, lines })
    }

    /// All of them, with their entities.
    pub fn labelled(mut self) -> Result<Vec<Labelled>> {
        let sentences: Vec<_> = std::iter::from_fn(|| self.read_sentence().transpose()).collect::<Result<_>>()?;
        let scheme = Scheme::of(sentences.iter().flat_map(|one| &one.tokens).filter_map(|token| token.tag.as_deref()));
        let mut labelled = Vec::new();
        for Sentence { text, tokens } in sentences {
            let tags = tokens.iter().map(|token| (token.span, token.tag.as_deref().unwrap_or_default()));
            let entities = scheme.entities(tags).map_err(|place| self.invalid_tag(&tokens[place]))?;
            labelled.push(Labelled { text, entities });
        }
        Ok(labelled)
    }

    fn invalid_tag(&self, token: &Token) -> anyhow::Error {
        let column = match self.layout {
            Layout::Plain | Layout::Numbered => "last",
            Layout::TagFirst => "first",
            Layout::NumberedTagThird => "third",
        };
        let cause = match &token.tag {
            Some(tag) => format!("the {column} column is {tag:?}, but must be a tag such as O, B-PER or I-PER"),
            None => "expected a token and its tag, split by a tab or spaces".into(),
        };
        self.lines.error_at(token.line, cause)
    }

    fn read_sentence(&mut self) -> Result<Option<Sentence>> {
        let mut sentence = Sentence::default();
        while let Some(line) = self.lines.read()? {
            let cells = cells(&line);
            if cells.is_empty() || cells.iter().take(2).any(|&cell| cell == DOCUMENT_START) {
                if sentence.tokens.is_empty() {
                    continue;
                }
                break;
            }
            if self.layout.skips(&line, &cells, sentence.tokens.is_empty()) {
                continue;
            }
            let (token, tag) =
                self.layout.pick(&cells).map_err(|cause| self.lines.error_at(self.lines.number, cause))?;
            let span = append_token(&mut sentence.text, token);
            sentence.tokens.push(Token { span, tag: tag.map(Into::into), line: self.lines.number });
        }
        Ok((!sentence.tokens.is_empty()).then_some(sentence))
    }
}

impl Reader for Sentences {
    /// Tags are not looked at.
    fn read(&mut self) -> Result<Option<Row>> {
        Ok(self.read_sentence()?.map(|sentence| Row::of_text(sentence.text)))
    }

    fn place(&self) -> String {
        self.lines.place(self.lines.number)
    }
}

impl Layout {
    fn of(lines: &mut Lookahead) -> Result<Self> {
        let mut sample: Vec<Vec<String>> = Vec::new();
        for skipped in 0.. {
            let Some(line) = lines.peek(skipped)? else { break };
            let cells = cells(line);
            let Some(&first) = cells.first() else { continue };
            if first.starts_with('#') || cells.contains(&DOCUMENT_START) || is_not_a_word(first) {
                continue;
            }
            if cells.len() < 2 || !(is_number(first) || is_tag(first)) {
                return Ok(Self::Plain);
            }
            sample.push(cells.into_iter().map(Into::into).collect());
            if sample.len() == SAMPLE_ROWS {
                break;
            }
        }
        Ok(Self::of_sample(&sample))
    }

    fn of_sample(rows: &[Vec<String>]) -> Self {
        let ends_in_tags = rows.iter().all(|row| row.last().is_some_and(|cell| is_tag(cell)));
        if !ends_in_tags && rows.iter().all(|row| is_tag(&row[0])) {
            return Self::TagFirst;
        }
        let numbers: Vec<u64> = rows.iter().filter_map(|row| row[0].parse().ok()).collect();
        let counts_up = numbers.windows(2).all(|pair| pair[1] <= 1 || pair[1] - 1 == pair[0]);
        let has_only_tags_beside = ends_in_tags && rows.iter().all(|row| row.len() == 2);
        if numbers.len() < rows.len() || !counts_up || has_only_tags_beside {
            return Self::Plain;
        }
        let is_entity_tag = |cell: &String| is_tag(cell) && cell != "B-NP" && cell != "I-NP";
        if rows.iter().all(|row| row.get(2).is_some_and(is_entity_tag)) {
            Self::NumberedTagThird
        } else {
            Self::Numbered
        }
    }

    fn skips(self, line: &str, cells: &[&str], starts_sentence: bool) -> bool {
        match self {
            Self::Numbered | Self::NumberedTagThird => line.starts_with('#') || is_not_a_word(cells[0]),
            Self::TagFirst => line.starts_with('#'),
            // "#" is also a token, but then the line has a tag, a tab or nothing after it.
            Self::Plain => {
                let has_no_tag = cells.len() > 1 && !is_tag(cells[cells.len() - 1]);
                starts_sentence && line.trim_start().starts_with("# ") && has_no_tag
            }
        }
    }

    /// The token and its tag.
    fn pick<'a>(self, cells: &[&'a str]) -> Result<(&'a str, Option<&'a str>), &'static str> {
        let (token, tag) = match (self, cells) {
            (Self::Plain, &[token, ref rest @ ..]) => (token, rest.last().copied()),
            (Self::TagFirst, &[tag, token, ..]) => (token, Some(tag)),
            (Self::Numbered, &[_, token, .., misc]) if cells.len() == CONLLU_COLUMNS => {
                (token, Some(tag_in_misc(misc)))
            }
            (Self::Numbered, &[number, token, ref rest @ ..]) if is_number(number) => (token, rest.last().copied()),
            (Self::NumberedTagThird, &[number, token, ref rest @ ..]) if is_number(number) => {
                (token, rest.first().copied())
            }
            _ => return Err("expected the same columns as in the lines before"),
        };
        if token.is_empty() { Err("the column of the token is empty") } else { Ok((token, tag)) }
    }
}

/// CoNLL-U has the tag among its last column's attributes, as in `SpaceAfter=No|NER=B-PER`.
fn tag_in_misc(misc: &str) -> &str {
    for attribute in misc.split('|') {
        match attribute.split_once('=') {
            Some((key, tag)) if matches!(key.to_ascii_lowercase().as_str(), "ner" | "ne" | "name") => return tag,
            None if is_tag(attribute) => return attribute,
            _ => {}
        }
    }
    "O"
}

fn is_number(cell: &str) -> bool {
    !cell.is_empty() && cell.bytes().all(|byte| byte.is_ascii_digit())
}

/// CoNLL-U numbers a contraction, whose words follow, as `1-2`, and a word that was left out as `8.1`.
fn is_not_a_word(number: &str) -> bool {
    number.split_once(['-', '.']).is_some_and(|(first, second)| is_number(first) && is_number(second))
}

fn is_header(line: &str) -> bool {
    let line = line.to_lowercase();
    let cells = cells(&line);
    let names_tags =
        matches!(cells.last(), Some(&("tag" | "tags" | "label" | "labels" | "ner" | "ner_tag" | "ner_tags")));
    names_tags && cells.iter().any(|cell| matches!(*cell, "token" | "tokens" | "word" | "words" | "form"))
}

/// None for a blank line. Where tabs split them, a token may hold spaces.
fn cells(line: &str) -> Vec<&str> {
    let line = line.trim_end().trim_start_matches([' ', '\u{feff}']);
    if line.contains('\t') {
        line.split('\t').map(|cell| cell.trim_matches(' ')).collect()
    } else {
        line.split(' ').filter(|cell| !cell.is_empty()).collect()
    }
}

/// One sentence in BIO2, unless it has no word. A word is cut where an entity starts or ends within it.
pub fn write(out: &mut dyn Write, Labelled { text, entities }: &Labelled) -> io::Result<()> {
    let edges = BTreeSet::from_iter(entities.iter().flat_map(|(span, _)| [span.start, span.end]));
    let words = text::words(text);
    let mut entities = entities.iter().peekable();
    let mut open = None;
    for word in &words {
        let mut start = word.start;
        for end in edges.range(word.start + 1..word.end).copied().chain([word.end]) {
            while entities.next_if(|(span, _)| span.end <= start).is_some() {}
            let token = &text[start..end];
            match entities.peek().filter(|(span, _)| span.start <= start) {
                Some((span, name)) if open.replace(span) == Some(span) => writeln!(out, "{token}\tI-{name}")?,
                Some((_, name)) => writeln!(out, "{token}\tB-{name}")?,
                None => writeln!(out, "{token}\tO")?,
            }
            start = end;
        }
    }
    if words.is_empty() { Ok(()) } else { writeln!(out) }
}
