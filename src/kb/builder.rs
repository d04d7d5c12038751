//! From rows to the trie and its tables.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use rayon::slice::ParallelSliceMut;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

use super::{Entry, KnowledgeBase, Trie};
use crate::text::{fold, words};

const SAMPLED_ROWS: usize = 16_384;

pub struct Row<'a> {
    pub surface: &'a str,
    pub r#type: &'a str,
    /// Empty if the row has none.
    pub id: &'a str,
}

#[derive(Default)]
pub struct Builder {
    ignore_case: bool,
    /// All folded names end to end.
    names: Vec<u8>,
    ids: String,
    /// Each type's number, in order of first appearance.
    types: BTreeMap<String, usize>,
    rows: Vec<(Range<usize>, Entry)>,
    /// The surfaces and types with the lowest hashes, which do not depend on the order of the rows.
    sample: BTreeMap<u64, (String, String)>,
}

impl Builder {
    pub fn new(ignore_case: bool) -> Self {
        Self { ignore_case, ..Self::default() }
    }

    pub fn add(&mut self, Row { surface, r#type, id }: Row) -> Result<()> {
        let words = words(surface);
        ensure!(!words.is_empty(), "the surface is empty");
        ensure!(!r#type.is_empty(), "{surface:?} has no type");
        ensure!(!r#type.contains(char::is_control), "the type {:?} holds a control character", r#type);

        let (name_start, id_start) = (self.names.len(), self.ids.len());
        self.names.extend(fold(surface, &words, self.ignore_case));
        self.ids.push_str(id);
        if !self.types.contains_key(r#type) {
            self.types.insert(r#type.into(), self.types.len());
        }
        let entry = Entry { r#type: self.types[r#type], id: id_start..self.ids.len() };
        self.rows.push((name_start..self.names.len(), entry));

        let hash = xxh3_64_with_seed(surface.as_bytes(), xxh3_64(r#type.as_bytes()));
        if self.sample.len() < SAMPLED_ROWS || self.sample.last_key_value().is_some_and(|(&last, _)| hash < last) {
            self.sample.insert(hash, (surface[words[0].start..words[words.len() - 1].end].into(), r#type.into()));
            if self.sample.len() > SAMPLED_ROWS {
                self.sample.pop_last();
            }
        }
        Ok(())
    }

    pub fn build(self) -> Result<KnowledgeBase> {
        let Self { ignore_case, names, ids, types, mut rows, sample } = self;
        let mut sorted_place = vec![0; types.len()];
        types.values().enumerate().for_each(|(place, &number)| sorted_place[number] = place);
        rows.iter_mut().for_each(|(_, entry)| entry.r#type = sorted_place[entry.r#type]);
        let types: Vec<_> = types.into_keys().collect();

        let key = |(name, entry): &(Range<usize>, Entry)| (&names[name.clone()], entry.r#type, &ids[entry.id.clone()]);
        rows.par_sort_unstable_by(|a, b| key(a).cmp(&key(b)));
        rows.dedup_by(|a, b| key(a) == key(b));

        let mut hash = Xxh3::with_seed(ignore_case.into());
        let (mut distinct, mut first_entries) = (Vec::new(), Vec::new());
        for (index, (name, r#type, id)) in rows.iter().map(key).enumerate() {
            for part in [name, types[r#type].as_bytes(), id.as_bytes()] {
                hash.update(&(part.len() as u64).to_le_bytes());
                hash.update(part);
            }
            if distinct.last() != Some(&name) {
                distinct.push(name);
                first_entries.push(index);
            }
        }
        first_entries.push(rows.len());
        let version = (!rows.is_empty()).then(|| format!("{:016x}", hash.digest()));
        let entries = rows.into_iter().map(|(_, entry)| entry).collect();
        let names = Trie::new(&distinct)?;
        let sample = sample.into_values().collect();
        Ok(KnowledgeBase { names, first_entries, entries, ids, types, sample, ignore_case, version })
    }
}
