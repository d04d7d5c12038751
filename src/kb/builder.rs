//! From rows to the tries and their tables.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use anyhow::Result;
use rayon::slice::ParallelSliceMut;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

use super::{Entry, Index, KnowledgeBase, List, Row, RowStatus, Trie};
use crate::text::{fold, words};

const SAMPLED_ROWS: usize = 16_384;

pub fn build<'a>(
    lists: impl IntoIterator<Item = &'a List>,
    overrides: &List,
    ignore_case: bool,
) -> Result<KnowledgeBase> {
    let identity = |row: &Row| (fold(row.surface, &words(row.surface), ignore_case), row.r#type.to_owned());
    let overridden: HashSet<_> = overrides.rows().map(|row| identity(&row)).collect();
    let mut builder = Builder::default();
    for row in lists.into_iter().flat_map(List::rows) {
        if overridden.is_empty() || !overridden.contains(&identity(&row)) {
            builder.add(row, ignore_case);
        }
    }
    overrides.rows().for_each(|row| builder.add(row, ignore_case));
    builder.finish()
}

#[derive(Default)]
struct Builder {
    /// All folded names end to end.
    names: Vec<u8>,
    ids: String,
    /// Each type's number, in order of first appearance.
    types: BTreeMap<String, u32>,
    /// The numbers of the types that some row which is not blocked has.
    listed_types: BTreeSet<u32>,
    /// For each of the two indexes.
    rows: [Vec<(Range<usize>, Entry)>; 2],
    /// The surfaces and types with the lowest hashes, which do not depend on the order of the rows.
    sample: BTreeMap<u64, (String, String)>,
}

impl Builder {
    fn add(&mut self, Row { surface, r#type, id, ignore_case, status, .. }: Row, default_ignore_case: bool) {
        let (words, ignore_case) = (words(surface), ignore_case.unwrap_or(default_ignore_case));
        let (name_start, id_start) = (self.names.len(), self.ids.len());
        self.names.extend(fold(surface, &words, ignore_case));
        self.ids.push_str(id);
        if !self.types.contains_key(r#type) {
            self.types.insert(r#type.into(), self.types.len() as u32);
        }
        let entry = Entry { r#type: self.types[r#type], status, id: id_start..self.ids.len() };
        if status != RowStatus::Blocked {
            self.listed_types.insert(entry.r#type);
            self.add_to_sample(&surface[words[0].start..words[words.len() - 1].end], r#type);
        }
        self.rows[usize::from(ignore_case)].push((name_start..self.names.len(), entry));
    }

    fn add_to_sample(&mut self, surface: &str, r#type: &str) {
        let hash = xxh3_64_with_seed(surface.as_bytes(), xxh3_64(r#type.as_bytes()));
        if self.sample.len() < SAMPLED_ROWS || self.sample.last_key_value().is_some_and(|(&last, _)| hash < last) {
            self.sample.insert(hash, (surface.into(), r#type.into()));
            if self.sample.len() > SAMPLED_ROWS {
                self.sample.pop_last();
            }
        }
    }

    fn finish(self) -> Result<KnowledgeBase> {
        let Self { names, ids, types: numbers, listed_types, rows, sample } = self;
        let sample = sample.into_values().collect();
        let mut kb = KnowledgeBase { ids, sample, listed_types: listed_types.len(), ..Default::default() };
        let mut places = vec![Entry::EVERY_TYPE; numbers.len()];
        let mut named = Vec::from_iter(numbers.into_iter().filter(|(name, _)| !name.is_empty()));
        named.sort_by_key(|(_, number)| !listed_types.contains(number));
        for (name, number) in named {
            places[number as usize] = kb.types.len() as u32;
            kb.types.push(name);
        }
        let mut hash = Xxh3::new();
        for (number, mut rows) in rows.into_iter().enumerate() {
            for (_, entry) in &mut rows {
                entry.r#type = places[entry.r#type as usize];
                kb.has_pinned |= entry.status == RowStatus::Pinned;
                kb.has_blocked |= entry.status == RowStatus::Blocked;
            }
            kb.indexes[number] = index(rows, &names, &kb.ids, &mut hash)?;
        }
        kb.types.iter().for_each(|name| add_part(&mut hash, name.as_bytes()));
        kb.version = (kb.names() > 0).then(|| format!("{:016x}", hash.digest()));
        Ok(kb)
    }
}

fn index(mut rows: Vec<(Range<usize>, Entry)>, names: &[u8], ids: &str, hash: &mut Xxh3) -> Result<Index> {
    let key = |(name, entry): &(Range<usize>, Entry)| {
        (&names[name.clone()], entry.r#type, &ids[entry.id.clone()], entry.status)
    };
    rows.par_sort_unstable_by(|a, b| key(a).cmp(&key(b)));
    rows.dedup_by(|a, b| key(a) == key(b));

    hash.update(&(rows.len() as u64).to_le_bytes());
    let (mut distinct, mut first_entries) = (Vec::new(), Vec::new());
    for (place, (name, r#type, id, status)) in rows.iter().map(key).enumerate() {
        [name, id.as_bytes()].into_iter().for_each(|part| add_part(hash, part));
        hash.update(&(u64::from(r#type) << 8 | status as u64).to_le_bytes());
        if distinct.last() != Some(&name) {
            distinct.push(name);
            first_entries.push(place);
        }
    }
    first_entries.push(rows.len());
    let entries = rows.into_iter().map(|(_, entry)| entry).collect();
    Ok(Index { names: Trie::new(&distinct)?, first_entries, entries })
}

fn add_part(hash: &mut Xxh3, part: &[u8]) {
    hash.update(&(part.len() as u64).to_le_bytes());
    hash.update(part);
}
