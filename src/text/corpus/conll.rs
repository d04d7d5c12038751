//! CoNLL columns: the token first, the tag last, and an empty line after each sentence.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::Result;

use super::Labelled;
use crate::text::{self, ByteSpan, Lines};

/// The next sentence's tokens joined by spaces. Tags are not looked at.
pub fn read_text(lines: &mut Lines) -> Result<Option<String>> {
    read_sentence(lines, |_, _| Ok(()))
}

/// The next sentence with its entities. BIO2, IOB1, BIOES and BILOU can all be read by one rule.
pub fn read_labelled(lines: &mut Lines) -> Result<Option<Labelled>> {
    let mut entities: Vec<(ByteSpan, String)> = Vec::new();
    let mut open = false;
    let text = read_sentence(lines, |token, tag| {
        let tag = tag.ok_or("expected a token and its tag, split by a tab or spaces")?;
        let Some(Tag { name, begins, ends }) = Tag::parse(tag)? else {
            open = false;
            return Ok(());
        };
        match entities.last_mut() {
            Some((span, last)) if open && !begins && last == name => span.end = token.end,
            _ => entities.push((token, name.into())),
        }
        open = !ends;
        Ok(())
    })?;
    Ok(text.map(|text| Labelled { text, entities }))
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

struct Tag<'a> {
    name: &'a str,
    begins: bool,
    ends: bool,
}

impl<'a> Tag<'a> {
    /// `None` for a token outside any entity.
    fn parse(tag: &'a str) -> Result<Option<Self>, String> {
        match tag.split_once('-') {
            None if tag == "O" => Ok(None),
            Some((part @ ("B" | "I" | "E" | "L" | "S" | "U"), name)) if !name.is_empty() => {
                let (begins, ends) = (matches!(part, "B" | "S" | "U"), matches!(part, "E" | "L" | "S" | "U"));
                Ok(Some(Self { name, begins, ends }))
            }
            _ => Err(format!("the last column is {tag:?}, but must be a tag such as O, B-PER or I-PER")),
        }
    }
}

/// Tells `on_token` where each token is in the sentence, and its last column if it has more than one.
fn read_sentence(
    lines: &mut Lines,
    mut on_token: impl FnMut(ByteSpan, Option<&str>) -> Result<(), String>,
) -> Result<Option<String>> {
    let mut text = String::new();
    while let Some(line) = lines.read()? {
        let (token, tag) = columns(&line);
        if line.trim().is_empty() || token == "-DOCSTART-" {
            if text.is_empty() {
                continue;
            }
            break;
        }
        // "#" is also a token, but then the line has a tag, a tab or nothing after it.
        let is_comment = token == "#" && !line.contains('\t') && tag.is_some_and(|tag| Tag::parse(tag).is_err());
        if text.is_empty() && is_comment {
            continue;
        }
        if token.is_empty() {
            return Err(lines.error("the first column must be a token, but is empty"));
        }
        if !text.is_empty() {
            text.push(' ');
        }
        let span = ByteSpan { start: text.len(), end: text.len() + token.len() };
        text.push_str(token);
        on_token(span, tag).map_err(|cause| lines.error(cause))?;
    }
    Ok((!text.is_empty()).then_some(text))
}

/// The first and the last column. Where tabs split them, a token may hold spaces.
fn columns(line: &str) -> (&str, Option<&str>) {
    let line = line.trim_end().trim_start_matches(' ');
    let separator = if line.contains('\t') { '\t' } else { ' ' };
    let mut cells = line.split(separator);
    (cells.next().unwrap_or_default().trim_matches(' '), cells.next_back().map(str::trim))
}
