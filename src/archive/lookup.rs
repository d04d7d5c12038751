//! Finds old results again, for answers that come late.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use chrono::NaiveDate;
use tracing::warn;

use super::{Archive, files, folder, tables};
use crate::records::{self, Policy, TagResult};

/// The part of a result that an answer is about.
#[derive(Debug, PartialEq)]
pub struct Shown {
    pub text: Option<String>,
    pub lists: Vec<ShownList>,
}

/// The types offered for one entity.
#[derive(Debug, PartialEq)]
pub struct ShownList {
    pub entity_id: String,
    pub types: Vec<String>,
    pub uniform: bool,
}

impl From<TagResult> for Shown {
    fn from(result: TagResult) -> Self {
        let lists = result.entities.into_iter().map(|entity| ShownList {
            entity_id: entity.id,
            types: entity.ask.types.into_iter().map(|asked| asked.r#type).collect(),
            uniform: entity.ask.policy == Policy::Uniform,
        });
        // `collect` would keep the far larger allocation of the entities.
        let mut lists: Vec<_> = lists.collect();
        lists.shrink_to_fit();
        Self { text: result.text, lists }
    }
}

impl Archive {
    /// Those of the results that are archived, by id. An id holds its result's time, so few row groups are read.
    pub fn find(&self, result_ids: &BTreeSet<&str>) -> Result<HashMap<String, Shown>> {
        let mut found = HashMap::new();
        self.scan(tables::MESSAGES, &["id", "text"], result_ids.iter().copied(), |batch| {
            let texts = strings(batch.column_by_name("text"))?;
            for (id, text) in strings(batch.column_by_name("id"))?.iter().zip(texts) {
                if let Some(id) = id.filter(|id| result_ids.contains(id)) {
                    found.insert(id.to_string(), Shown { text: text.map(String::from), lists: Vec::new() });
                }
            }
            Ok(())
        })?;
        let found_ids: Vec<_> = result_ids.iter().copied().filter(|&id| found.contains_key(id)).collect();
        self.scan(tables::ENTITIES, &["id", "message_id", "ask"], found_ids, |batch| {
            for (row, message_id) in strings(batch.column_by_name("message_id"))?.iter().enumerate() {
                if let Some(shown) = message_id.and_then(|id| found.get_mut(id)) {
                    shown.lists.push(shown_list(batch, row)?);
                }
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// Visits the rows of `table` that may be of these results. A damaged file is reported and passed over.
    fn scan<'a>(
        &self,
        table: &str,
        columns: &[&str],
        result_ids: impl IntoIterator<Item = &'a str>,
        mut visit: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let mut days: HashMap<NaiveDate, BTreeSet<i64>> = HashMap::new();
        for time in result_ids.into_iter().filter_map(records::event_time) {
            days.entry(time.date_naive()).or_default().insert(time.timestamp_millis());
        }
        for (date, times) in days {
            let paths = files::list(&self.root.join(folder(table, date)))?;
            for path in paths.iter().filter(|path| path.extension().is_some_and(|extension| extension == "parquet")) {
                let read = files::read(path, columns, |range| times.iter().any(|time| range.contains(time)));
                if let Err(error) = read.and_then(|mut batches| batches.try_for_each(|batch| visit(&batch?))) {
                    warn!("cannot search {}: {error:#}", path.display());
                }
            }
        }
        Ok(())
    }
}

fn shown_list(batch: &RecordBatch, row: usize) -> Result<ShownList> {
    let ask = batch.column_by_name("ask").and_then(|ask| ask.as_struct_opt()).context("`ask` is not a struct")?;
    let lists = ask.column_by_name("types").and_then(|types| types.as_list_opt::<i32>());
    let asked = lists.context("`ask.types` is not a list")?.value(row);
    let types = strings(asked.as_struct_opt().and_then(|asked| asked.column_by_name("type")))?;
    let policies = strings(ask.column_by_name("policy"))?;
    Ok(ShownList {
        entity_id: strings(batch.column_by_name("id"))?.value(row).into(),
        types: types.iter().flatten().map(String::from).collect(),
        uniform: policies.is_valid(row) && policies.value(row) == Policy::Uniform.as_str(),
    })
}

fn strings(column: Option<&ArrayRef>) -> Result<&StringArray> {
    column.and_then(|column| column.as_string_opt()).context("a column of strings is missing")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::fixtures::result;
    use crate::archive::{Bookmark, Journal, Rows};

    #[test]
    fn finds_what_was_shown_despite_a_damaged_neighbour() {
        let root = tempfile::tempdir().unwrap();
        let archive = Archive::new(root.path());
        let rows = Rows { results: (0..6).map(result).collect(), answers: Vec::new() };
        Journal::open(&archive, "entities", 0).unwrap().append(&rows, Bookmark::default()).unwrap();
        std::fs::write(root.path().join("messages/date=1970-01-01/damaged.parquet"), "not Parquet").unwrap();

        let ids = [2, 5, 8].map(|offset| result(offset).id);
        let found = archive.find(&ids.iter().map(String::as_str).collect()).unwrap();
        assert_eq!(found, HashMap::from([2, 5].map(|offset| (result(offset).id, result(offset).into()))));
    }
}
