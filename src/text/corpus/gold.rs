//! Texts with their true entities, from CoNLL columns or JSON.

use std::cmp::Reverse;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use tracing::{info, warn};

use super::columns::{Columns, TEXT_FLAG};
use super::conll::Sentences;
use super::format::starts_json;
use super::json::Records;
use super::spans::{KbIds, UNIT};
use super::tags::{Scheme, append_token};
use super::{Format, Lookahead, ReadOptions, spans};
use crate::text::ByteSpan;

/// Where gold has its text, whatever the input's column is: ours, Label Studio's, and spaCy's pairs.
const TEXTS: [&str; 3] = ["/text", "/data/text", "/0"];
/// So many entities are parts of words in a corpus whose offsets are right.
const USUAL_SHARE_CUT: f64 = 0.02;
const TOKENS: [&str; 2] = ["tokens", "words"];
const TAGS: [&str; 4] = ["ner_tags", "tags", "labels", "ner"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Labelled {
    pub text: String,
    /// In text order, with their types.
    pub entities: Vec<(ByteSpan, String)>,
}

impl Labelled {
    pub fn type_at(&self, span: ByteSpan) -> Option<&str> {
        Some(&self.entities[self.entities.binary_search_by_key(&span, |(span, _)| *span).ok()?].1)
    }

    /// Keeps the leftmost and then the longest of those that overlap, and says how many went.
    fn drop_overlaps(&mut self) -> usize {
        let before = self.entities.len();
        self.entities.sort_by_key(|(span, _)| (span.start, Reverse(span.end)));
        self.entities.dedup_by(|(later, _), (kept, _)| later.overlaps(*kept));
        before - self.entities.len()
    }
}

#[derive(Default)]
pub struct Gold {
    /// Their entities may overlap.
    pub texts: Vec<Labelled>,
    /// Each text's own.
    pub ids: Vec<Option<String>>,
    /// For each text.
    pub kb_ids: Vec<KbIds>,
    /// Whether the texts are tokens joined by spaces, so that their spacing says nothing.
    pub is_tokenised: bool,
}

impl Gold {
    /// JSON if the format, the extension or the first line says so, and otherwise CoNLL columns.
    pub fn read(path: &Path, options: &ReadOptions) -> Result<Self> {
        let mut lines = Lookahead::open(path)?;
        let is_json = match options.format {
            Some(Format::Json | Format::Jsonl) => true,
            Some(Format::Conll) => false,
            Some(_) => bail!("gold labels are read from conll, jsonl or json; give one of those as --format"),
            None if Format::of(path) == Some(Format::Parquet) => {
                bail!("{} is Parquet; write gold labels as JSON Lines or CoNLL columns", path.display())
            }
            None if Format::of(path) == Some(Format::Jsonl) => true,
            None => lines.peek_filled()?.is_some_and(starts_json),
        };
        let gold = if is_json {
            Self::read_json(lines, &Columns::new(options))?
        } else {
            let texts = Sentences::new(lines)?.labelled()?;
            Self { ids: vec![None; texts.len()], kb_ids: vec![KbIds::new(); texts.len()], texts, is_tokenised: true }
        };
        for (number, Labelled { text, .. }) in (1..).zip(&gold.texts) {
            options.text_limit().check(text).with_context(|| format!("{}, text {number}", path.display()))?;
        }
        Ok(gold)
    }

    fn read_json(lines: Lookahead, columns: &Columns) -> Result<Self> {
        let name = lines.name().to_owned();
        let (mut records, mut gold) = (Records::new(lines), Self::default());
        let (mut declined, mut has_labels) = (0, false);
        while let Some(source) = records.next_source()? {
            let record = records.parse(&source)?;
            if spans::is_declined(&record.value) {
                declined += 1;
                continue;
            }
            let list = spans::list_in(&record.value);
            let tagged = tagged_tokens(&record.value).filter(|_| list.is_none());
            has_labels |= list.is_some() || tagged.is_some();
            gold.is_tokenised |= tagged.is_some();
            let labelled = match tagged {
                Some((tokens, tags)) => from_tokens(tokens, tags).map(|labelled| (labelled, KbIds::new())),
                None => from_spans(&record.value, list.map_or(&[], Vec::as_slice), columns),
            };
            let (labelled, kb_ids) = labelled.map_err(|error| records.error(format!("{error:#}")))?;
            gold.texts.push(labelled);
            gold.kb_ids.push(kb_ids);
            gold.ids.push(columns.id_in(&record));
        }
        ensure!(
            has_labels || gold.texts.is_empty(),
            "{name} has no labels: expected `entities` or `spans`, each with `start`, `end` and `type` or `label`"
        );
        if declined > 0 {
            info!("{name}: {declined} texts are left out, since their `answer` is reject or ignore");
        }
        gold.check_word_edges(&name);
        Ok(gold)
    }

    /// Offsets that count another unit, or another form of the text, may still lie within it.
    fn check_word_edges(&self, name: &str) {
        let (mut entities, mut cut) = (0, Vec::new());
        for Labelled { text, entities: spans } in &self.texts {
            entities += spans.len();
            let cuts_a_word = |span: &ByteSpan| is_within_a_word(text, span.start) || is_within_a_word(text, span.end);
            cut.extend(spans.iter().filter(|(span, _)| cuts_a_word(span)).map(|(span, _)| span.of(text)));
        }
        if cut.len() as f64 > USUAL_SHARE_CUT * entities as f64 {
            let (count, first) = (cut.len(), cut[0]);
            warn!("{name}: {count} of {entities} entities begin or end within a word, such as {first:?}; {UNIT}");
        }
    }

    /// For a model, which can learn no entity within another.
    pub fn without_overlaps(mut self) -> Vec<Labelled> {
        let dropped: usize = self.texts.iter_mut().map(Labelled::drop_overlaps).sum();
        if dropped > 0 {
            warn!("{dropped} labelled entities overlap an earlier or longer one, and are left out");
        }
        self.texts
    }
}

/// Only in scripts that have letter case, since these put spaces between words.
fn is_within_a_word(text: &str, place: usize) -> bool {
    let is_cased = |c: char| c.is_lowercase() || c.is_uppercase();
    text[..place].ends_with(is_cased) && text[place..].starts_with(is_cased)
}

fn from_spans(record: &Value, list: &[Value], columns: &Columns) -> Result<(Labelled, KbIds)> {
    let chosen = columns.text.pointer_in(record);
    let text = chosen.as_deref().into_iter().chain(TEXTS).find_map(|pointer| record.pointer(pointer));
    let text = text.ok_or_else(|| columns.text.missing_in(TEXT_FLAG, record))?;
    let text = if text.is_null() { "" } else { text.as_str().context("the text is not a string")? };
    let (entities, kb_ids) = spans::read(list, text)?;
    Ok((Labelled { text: text.into(), entities }, kb_ids))
}

/// As Hugging Face's datasets have them.
fn tagged_tokens(record: &Value) -> Option<(&[Value], &[Value])> {
    let first_of = |keys: &[&str]| keys.iter().find_map(|key| record.get(key)?.as_array());
    Some((first_of(&TOKENS)?, first_of(&TAGS)?))
}

fn from_tokens(tokens: &[Value], tags: &[Value]) -> Result<Labelled> {
    ensure!(tokens.len() == tags.len(), "there are {} tokens, but {} tags", tokens.len(), tags.len());
    let (mut text, mut tagged) = (String::new(), Vec::new());
    for (token, tag) in tokens.iter().zip(tags) {
        let span = append_token(&mut text, token.as_str().context("a token is not a string")?);
        tagged.push((span, tag.as_str().unwrap_or_default()));
    }
    let invalid = |place: usize| anyhow!("{} is not a tag; write tags by name, as O, B-PER or I-PER", tags[place]);
    Ok(Labelled { entities: Scheme::Marked.entities(tagged.into_iter()).map_err(invalid)?, text })
}

/// Labels to learn from, or for the gate.
pub fn read_labelled(path: &Path) -> Result<Vec<Labelled>> {
    Ok(Gold::read(path, &ReadOptions::default())?.without_overlaps())
}
