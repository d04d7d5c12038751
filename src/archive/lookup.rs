//! Finds old results again, for answers that come late.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use chrono::NaiveDate;
use tracing::warn;

use super::{Archive, files, folder, tables};
use crate::records::{self, Ask, Asked, Policy, Shown};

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
        for table in [tables::ENTITIES, tables::SUGGESTIONS] {
            self.scan(table, &["id", "message_id", "ask"], found_ids.iter().copied(), |batch| {
                for (row, message_id) in strings(batch.column_by_name("message_id"))?.iter().enumerate() {
                    if let Some(shown) = message_id.and_then(|id| found.get_mut(id)) {
                        shown.lists.push((strings(batch.column_by_name("id"))?.value(row).into(), ask(batch, row)?));
                    }
                }
                Ok(())
            })?;
        }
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

fn ask(batch: &RecordBatch, row: usize) -> Result<Ask> {
    let ask = batch.column_by_name("ask").and_then(|ask| ask.as_struct_opt()).context("`ask` is not a struct")?;
    let lists = ask.column_by_name("types").and_then(|types| types.as_list_opt::<i32>());
    let listed = lists.context("`ask.types` is not a list")?.value(row);
    let field = |name| listed.as_struct_opt()?.column_by_name(name);
    let propensities = field("propensity").and_then(|column| column.as_primitive_opt::<Float32Type>());
    let asked = strings(field("type"))?.iter().zip(propensities.context("`propensity` is not a float")?);
    let types = asked.filter_map(|(name, propensity)| Some(Asked { r#type: name?.into(), propensity: propensity? }));
    let policy = strings(ask.column_by_name("policy"))?.value(row);
    let known = [Policy::Top, Policy::Uniform].into_iter().find(|known| known.as_str() == policy);
    Ok(Ask { policy: known.unwrap_or_else(|| Policy::Other(policy.into())), types: types.collect() })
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
        let result = |offset| {
            let mut result = result(offset);
            result.suggestions = (offset == 5).then(|| std::mem::take(&mut result.entities));
            result
        };
        let rows = Rows { results: (0..6).map(result).collect(), answers: Vec::new() };
        Journal::open(&archive, "entities", 0).unwrap().append(&rows, Bookmark::default()).unwrap();
        std::fs::write(root.path().join("messages/date=1970-01-01/damaged.parquet"), "not Parquet").unwrap();

        let ids = [2, 5, 8].map(|offset| result(offset).id);
        let found = archive.find(&ids.iter().map(String::as_str).collect()).unwrap();
        assert_eq!(found, HashMap::from([2, 5].map(|offset| (result(offset).id, result(offset).into()))));
    }
}
