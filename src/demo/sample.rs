//! The sample text and the starter lists, built in so that the demo runs from any folder.

use anyhow::{Context, Result};

use crate::text::ByteSpan;
use crate::text::corpus::Labelled;

pub const LISTS: [(&str, &str); 4] = [
    ("people.tsv", include_str!("../../kb/people.tsv")),
    ("places.tsv", include_str!("../../kb/places.tsv")),
    ("organisations.tsv", include_str!("../../kb/organisations.tsv")),
    ("events.tsv", include_str!("../../kb/events.tsv")),
];

pub fn stream() -> Result<Vec<Labelled>> {
    parse(include_str!("../../sample/stream.txt"))
}

pub fn held_out() -> Result<Vec<Labelled>> {
    parse(include_str!("../../sample/held-out.txt"))
}

/// One sentence a line, with its names marked as `[name|TYPE]`.
pub(super) fn parse(lines: &str) -> Result<Vec<Labelled>> {
    lines.lines().map(|line| parse_line(line).with_context(|| format!("broken markup in the sample: {line}"))).collect()
}

fn parse_line(line: &str) -> Option<Labelled> {
    let mut pieces = line.split('[');
    let (mut text, mut entities) = (pieces.next()?.to_owned(), Vec::new());
    for piece in pieces {
        let (marked, after) = piece.split_once(']')?;
        let (name, r#type) = marked.split_once('|')?;
        entities.push((ByteSpan { start: text.len(), end: text.len() + name.len() }, r#type.into()));
        text.extend([name, after]);
    }
    (!text.contains([']', '|'])).then_some(Labelled { text, entities })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::text::words;

    #[test]
    fn markup_becomes_spans_and_broken_markup_is_refused() {
        let parsed = parse("[Zoë|PER] saw [New York|LOC].").unwrap().remove(0);
        assert_eq!(parsed.text, "Zoë saw New York.");
        let names: Vec<_> = parsed.entities.iter().map(|(span, name)| (span.of(&parsed.text), name.as_str())).collect();
        assert_eq!(names, [("Zoë", "PER"), ("New York", "LOC")]);
        for broken in ["[Zoë] left", "[Zoë|PER left", "Zoë|PER] left"] {
            assert!(parse(broken).is_err(), "{broken}");
        }
    }

    #[test]
    fn no_sentence_repeats_and_every_name_is_whole_words_of_a_listed_type() {
        let mut seen = HashSet::new();
        for Labelled { text, entities } in [stream().unwrap(), held_out().unwrap()].concat() {
            let words = words(&text);
            for (span, r#type) in entities {
                assert!(words.iter().any(|word| word.start == span.start), "{text}");
                assert!(words.iter().any(|word| word.end == span.end), "{text}");
                assert!(LISTS.iter().any(|(_, list)| list.contains(&format!("\t{type}\t"))), "{text}");
            }
            assert!(seen.insert(text.clone()), "{text}");
        }
    }
}
