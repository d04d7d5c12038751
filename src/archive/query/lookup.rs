//! Finds old results again, for answers that come late.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use tracing::warn;

use crate::archive::scan::{self, ResultTimes, Scan, strings};
use crate::archive::{Archive, tables};
use crate::records::{Ask, Asked, Candidate, Origin, Policy, Question, Shown};

impl Archive {
    /// Those of the results that are archived, by id. An id holds its result's time, so few row groups are read.
    pub fn find(&self, result_ids: &BTreeSet<&str>) -> Result<HashMap<String, Shown>> {
        let mut found = HashMap::new();
        self.search(tables::MESSAGES, &["id", "text"], result_ids.iter().copied(), |batch| {
            for (id, text) in strings(batch, "id")?.iter().zip(strings(batch, "text")?) {
                if let Some(id) = id.filter(|id| result_ids.contains(id)) {
                    found.insert(id.to_string(), Shown { text: text.map(String::from), questions: Vec::new() });
                }
            }
            Ok(())
        })?;
        let found_ids: Vec<_> = result_ids.iter().copied().filter(|&id| found.contains_key(id)).collect();
        let columns = &["id", "message_id", "origin", "candidates", "ask"];
        for table in [tables::ENTITIES, tables::SUGGESTIONS, tables::RETAGGED_ENTITIES] {
            self.search(table, columns, found_ids.iter().copied(), |batch| {
                for (row, message_id) in strings(batch, "message_id")?.iter().enumerate() {
                    if let Some(shown) = message_id.and_then(|id| found.get_mut(id)) {
                        shown.questions.push(question(batch, row)?);
                    }
                }
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// Visits the rows of `table` that may be of these results. A damaged file is reported and passed over.
    fn search<'a>(
        &self,
        table: &str,
        columns: &[&str],
        result_ids: impl IntoIterator<Item = &'a str>,
        mut visit: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        for (date, result_times) in ResultTimes::by_day(result_ids) {
            let scan = Scan { table, date, columns, wanted: &|times| result_times.overlap(times) };
            self.scan(scan, &mut visit)?.iter().for_each(|error| warn!("{error:#}"));
        }
        Ok(())
    }
}

fn question(batch: &RecordBatch, row: usize) -> Result<Question> {
    let is_corrected = scan::string(batch, "origin", row)? == Some(Origin::Feedback.as_str());
    let best = scan::weighted_types(batch.column_by_name("candidates"), "score", row)?.into_iter().next();
    let guess = best.filter(|_| !is_corrected).map(|(r#type, score)| Candidate { r#type, score });
    Ok(Question { entity_id: strings(batch, "id")?.value(row).into(), ask: ask(batch, row)?, guess })
}

fn ask(batch: &RecordBatch, row: usize) -> Result<Ask> {
    let ask = scan::column(batch, "ask")?.as_struct_opt().context("`ask` is not a struct")?;
    let types = scan::weighted_types(ask.column_by_name("types"), "propensity", row)?;
    let policy = scan::policy(batch, row)?;
    let known = [Policy::Top, Policy::Uniform].into_iter().find(|known| known.as_str() == policy);
    Ok(Ask {
        policy: known.unwrap_or_else(|| Policy::Other(policy.into())),
        types: types.into_iter().map(|(r#type, propensity)| Asked { r#type, propensity }).collect(),
    })
}
