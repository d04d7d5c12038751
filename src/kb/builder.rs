//! From rows to the tables that a search reads.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

use super::case::{CaseRule, Shape, Style};
use super::names::{Fingerprint, Name, NameIndex, RunTogether, Tokens, hashtags};
use super::patterns::{Patterns, Source};
use super::weight::HEAVY_NAME_BYTES;
use super::{Entry, Form, List, Row, RowStatus, Tables};
use crate::link::{self, Linker};
use crate::text::{ByteSpan, fold, words};

const SAMPLED_ROWS: usize = 16_384;
/// A model has a class for each, and ranks them all for every entity.
const MOST_TYPES: usize = 1000;
const ROWS_PER_BATCH: usize = 8192;

pub fn build(lists: &[&List], overrides: &List, ignore_case: Option<bool>, earlier: &Tables) -> Result<Tables> {
    let identity =
        |row: &Row| (fold(row.surface, &words(row.surface), ignore_case == Some(true)), row.r#type.to_owned());
    let overridden: HashSet<_> = overrides.rows().map(|row| identity(&row)).collect();
    let overridden_types: HashSet<_> = overrides.rows().map(|row| row.r#type).collect();
    let stays = |row: &Row| !overridden_types.contains(row.r#type) || !overridden.contains(&identity(row));

    let mut builder = Builder::default();
    builder.rows.reserve(lists.iter().chain([&overrides]).map(|list| list.rows().count()).sum());
    let mut rows = lists.iter().flat_map(|list| list.rows()).map(|row| (row, false));
    let mut rows = rows.by_ref().chain(overrides.rows().map(|row| (row, true)));
    loop {
        let batch = Vec::from_iter(rows.by_ref().take(ROWS_PER_BATCH));
        if batch.is_empty() {
            return builder.finish(earlier);
        }
        let prepare =
            |(row, is_override): &(Row<'_>, bool)| (*is_override || stays(row)).then(|| Hashes::of(row, ignore_case));
        let hashes: Vec<_> = batch.par_iter().with_min_len(ROWS_PER_BATCH / 8).map(prepare).collect();
        for ((row, _), hashes) in batch.into_iter().zip(hashes) {
            if let Some(hashes) = hashes {
                builder.add(row, hashes)?;
            }
        }
    }
}

/// What is worked out for each row alone.
struct Hashes {
    key: u64,
    fingerprint: Fingerprint,
    case: CaseRule,
    /// Its key and spelling in a hashtag, if it has several words.
    run_together: Option<(u64, u32)>,
}

impl Hashes {
    fn of(row: &Row, ignore_case: Option<bool>) -> Self {
        let given =
            row.ignore_case.or(ignore_case).map(|ignores| if ignores { CaseRule::Any } else { CaseRule::Exact });
        if row.form.is_pattern() {
            let case = given.unwrap_or(CaseRule::Exact);
            let key = xxh3_64_with_seed(row.surface.as_bytes(), u64::from(case == CaseRule::Any));
            return Self { key, fingerprint: Fingerprint::default(), case, run_together: None };
        }
        let words = words(row.surface);
        let tokens = Tokens::of_name(row.surface, &words);
        let case = given.unwrap_or_else(|| match Shape::of(row.surface, &words, &tokens) {
            // "apple" is blocked because it is not "Apple".
            Shape::LowerCase if row.status == RowStatus::Blocked && words.len() == 1 => {
                CaseRule::Decided(Shape::Ambiguous)
            }
            Shape::EverydayPhrase if row.status == RowStatus::Blocked => CaseRule::Decided(Shape::Phrase),
            shape => CaseRule::Decided(shape),
        });
        let mut fingerprint = tokens.fingerprint(0..tokens.0.len());
        let mut run_together = None;
        // "C++" is not "#C".
        let is_letters = |word: &&ByteSpan| word.of(row.surface).starts_with(char::is_alphanumeric);
        if words.iter().filter(is_letters).nth(1).is_some() && row.surface.contains(char::is_alphabetic) {
            let (key, Fingerprint { spelling, .. }) = hashtags::run_together(row.surface, &words);
            run_together = Some((key, spelling));
        }
        // Such rows are the same in any case, and so is the version.
        if case == CaseRule::Any {
            fingerprint.spelling = 0;
        }
        Self { key: tokens.key(), fingerprint, case, run_together }
    }
}

struct StagedRow<'a> {
    key: u64,
    surface: &'a str,
    form: Form,
    entry: Entry,
    /// The key is 0 for none, which keeps a million rows smaller.
    run_together: (u64, u32),
}

impl StagedRow<'_> {
    /// Rows with the same group share their words or their pattern. Names come first.
    fn group(&self) -> (Option<Form>, u64) {
        (self.form.is_pattern().then_some(self.form), self.key)
    }

    fn content<'a>(&self, ids: &'a str) -> (Fingerprint, CaseRule, bool, u32, &'a str, RowStatus) {
        let Entry { fingerprint, case, has_any_spacing, r#type, status, .. } = self.entry;
        (fingerprint, case, has_any_spacing, r#type, self.entry.id(ids), status)
    }
}

#[derive(Default)]
struct Builder<'a> {
    ids: String,
    /// Each type's number, in order of first appearance.
    types: BTreeMap<&'a str, u32>,
    /// The numbers of the types that some row which is not blocked has.
    listed_types: BTreeSet<u32>,
    rows: Vec<StagedRow<'a>>,
    /// The surfaces and types with the lowest hashes, which do not depend on the order of the rows.
    sample: BTreeMap<u64, (&'a str, &'a str)>,
    /// By type, the rows that have ids.
    linked: BTreeMap<&'a str, Vec<link::Row<'a>>>,
}

impl<'a> Builder<'a> {
    fn add(&mut self, row: Row<'a>, hashes: Hashes) -> Result<()> {
        let Row { surface, form, r#type, id, status, weight, context, .. } = row;
        if !id.is_empty() && status != RowStatus::Blocked {
            let name = Some(surface).filter(|_| !form.is_pattern());
            self.linked.entry(r#type).or_default().push(link::Row { name, id, weight, context });
        }
        let id_start = self.ids.len() as u32;
        self.ids.push_str(id);
        let id = id_start..u32::try_from(self.ids.len()).ok().context("the lists' ids take more than 4 GiB")?;
        let next_number = self.types.len() as u32;
        let number = *self.types.entry(r#type).or_insert(next_number);
        ensure!(
            (number as usize) < MOST_TYPES + usize::from(self.types.contains_key("")),
            "the lists have over {MOST_TYPES} types, such as {:?}; is that the right column?",
            r#type
        );
        if status != RowStatus::Blocked {
            self.listed_types.insert(number);
            if !form.is_pattern() {
                self.add_to_sample(surface, r#type);
            }
        }
        let Hashes { key, fingerprint, case, run_together } = hashes;
        let entry = Entry { r#type: number, status, id, case, fingerprint, has_any_spacing: form == Form::Tokens };
        self.rows.push(StagedRow { key, surface, form, entry, run_together: run_together.unwrap_or_default() });
        Ok(())
    }

    fn add_to_sample(&mut self, surface: &'a str, r#type: &'a str) {
        let hash = xxh3_64_with_seed(surface.as_bytes(), xxh3_64(r#type.as_bytes()));
        if self.sample.len() < SAMPLED_ROWS || self.sample.last_key_value().is_some_and(|(&last, _)| hash < last) {
            self.sample.insert(hash, (surface, r#type));
            if self.sample.len() > SAMPLED_ROWS {
                self.sample.pop_last();
            }
        }
    }

    fn finish(mut self, earlier: &Tables) -> Result<Tables> {
        let types = self.sort_types();
        let Self { ids, mut rows, listed_types, sample, linked, .. } = self;
        rows.sort_unstable_by(|a, b| a.group().cmp(&b.group()).then_with(|| a.content(&ids).cmp(&b.content(&ids))));
        rows.dedup_by(|a, b| a.group() == b.group() && a.content(&ids) == b.content(&ids));
        let hints = (!linked.is_empty()).then(|| hints_of(&linked, &rows, &ids));
        let version = (!rows.is_empty()).then(|| version_of(&rows, &ids, &types, hints));
        let distinct_names =
            rows.chunk_by(|a, b| a.group() == b.group() && a.entry.fingerprint == b.entry.fingerprint).count();

        let bytes_of = |name: &[StagedRow]| name.iter().map(|row| row.entry.bytes(&types)).sum::<usize>();
        let has_heavy_names =
            rows.chunk_by(|a, b| a.group() == b.group()).any(|name| bytes_of(name) > HEAVY_NAME_BYTES);

        let (names, patterns) = groups_of(&rows);
        let run_together = (0..).zip(&rows).filter(|(_, row)| row.run_together.0 != 0);
        let run_together = run_together.map(|(entry, &StagedRow { run_together: (key, spelling), .. })| RunTogether {
            key,
            entry,
            spelling,
        });
        let run_together = run_together.collect();
        // The rows go before the automaton is built, which is when memory peaks.
        let mut entries = Vec::with_capacity(rows.len());
        entries.extend(rows.into_iter().map(|row| row.entry));
        Ok(Tables {
            patterns: Patterns::new(patterns)?,
            names: NameIndex::new(names, run_together, &earlier.names)?,
            linker: Linker::new(linked, &earlier.linker),
            has_pinned: entries.iter().any(Entry::is_pinned),
            has_blocked: entries.iter().any(Entry::is_blocked),
            decides_case: entries.iter().any(|entry| matches!(entry.case, CaseRule::Decided(_))),
            styles: types.iter().map(|name| Style::presumed_for(name)).collect(),
            listed_types: listed_types.len(),
            sample: sample.into_values().map(|(surface, r#type)| (trimmed(surface).into(), r#type.into())).collect(),
            has_heavy_names,
            entries,
            ids,
            types,
            distinct_names,
            version,
        })
    }

    /// Numbers the rows' types as [`Tables::types`] has them.
    fn sort_types(&mut self) -> Vec<String> {
        let mut named = Vec::from_iter(self.types.iter().filter(|(name, _)| !name.is_empty()));
        named.sort_by_key(|(_, number)| !self.listed_types.contains(number));
        let mut places = vec![Entry::EVERY_TYPE; self.types.len()];
        for (place, (_, number)) in (0..).zip(&named) {
            places[**number as usize] = place;
        }
        self.rows.iter_mut().for_each(|row| row.entry.r#type = places[row.entry.r#type as usize]);
        named.into_iter().map(|(&name, _)| name.into()).collect()
    }
}

/// From its first word to its last.
fn trimmed(surface: &str) -> &str {
    let words = words(surface);
    &surface[words[0].start..words[words.len() - 1].end]
}

fn groups_of<'a>(rows: &[StagedRow<'a>]) -> (Vec<Name<'a>>, Vec<(Source<'a>, Range<usize>)>) {
    let (mut names, mut patterns, mut start) = (Vec::with_capacity(rows.len()), Vec::new(), 0);
    for group in rows.chunk_by(|a, b| a.group() == b.group()) {
        let (&StagedRow { key, surface, form, ref entry, .. }, end) = (&group[0], start + group.len());
        if form.is_pattern() {
            patterns.push((Source { form, surface, ignore_case: entry.case == CaseRule::Any }, start..end));
        } else {
            names.push(Name { key, surface, entries: start as u32..end as u32 });
        }
        start = end;
    }
    (names, patterns)
}

/// A hash of the weights and contexts, which make a difference only if some name has several ids.
fn hints_of(linked: &BTreeMap<&str, Vec<link::Row>>, rows: &[StagedRow], ids: &str) -> u64 {
    let has_several_ids = |name: &[StagedRow]| name.iter().any(|row| row.entry.id(ids) != name[0].entry.id(ids));
    let matter = rows.chunk_by(|a, b| a.group() == b.group()).any(has_several_ids);
    let hints = linked.values().flatten().take_while(|_| matter).map(link::Row::hash_of_hints);
    let mut hints = Vec::from_iter(hints.filter(|&hash| hash != 0));
    hints.sort_unstable();
    hints.dedup();
    xxh3_64(bytemuck::cast_slice(&hints))
}

/// `hints` is None for a list without ids.
fn version_of(rows: &[StagedRow], ids: &str, types: &[String], hints: Option<u64>) -> String {
    let mut hash = Xxh3::new();
    hints.iter().for_each(|hints| hash.update(&hints.to_le_bytes()));
    for row in rows {
        let (Fingerprint { spelling, spacing, accents }, case, _, r#type, id, status) = row.content(ids);
        let case = match case {
            CaseRule::Exact => 0,
            CaseRule::Any => 1,
            CaseRule::Decided(shape) => 2 + shape as u8,
        };
        let flags = u32::from_le_bytes([case, status as u8, row.form as u8, 0]);
        hash.update(&row.key.to_le_bytes());
        hash.update([spelling, spacing, accents, r#type, flags, id.len() as u32].map(u32::to_le_bytes).as_flattened());
        hash.update(id.as_bytes());
    }
    for name in types {
        hash.update(&(name.len() as u64).to_le_bytes());
        hash.update(name.as_bytes());
    }
    format!("{:016x}", hash.digest())
}
