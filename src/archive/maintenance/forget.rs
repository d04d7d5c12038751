//! Takes rows out of the tables. A file is replaced under its own name, so a reader sees no row twice.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use chrono::NaiveDate;

use super::Maintenance;
use crate::archive::files::{self, DataFile};
use crate::archive::scan::{self, ResultTimes, Scan, string, strings};
use crate::archive::{Archive, Days, tables};
use crate::text::CodePointSpan;

#[derive(Default)]
pub struct ForgetOutcome {
    pub rows: BTreeMap<&'static str, usize>,
    /// Files that may still hold what was to go.
    pub unreadable: Vec<anyhow::Error>,
}

/// Which rows of a table go, and the columns that tell.
struct RowFilter<'a> {
    table: &'static str,
    columns: &'a [&'a str],
    removes: &'a dyn Fn(&RecordBatch, usize) -> Result<bool>,
}

impl Archive {
    /// The ids of the results whose own `source_id` is one of these, by that.
    pub fn results_of(&self, source_ids: &BTreeSet<String>) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let mut found: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        if source_ids.is_empty() {
            return Ok(found);
        }
        for date in self.days(tables::MESSAGES, Days::default())? {
            let scan = Scan { table: tables::MESSAGES, date, columns: &["id", "source_id"], wanted: &|_| true };
            self.scan_all(scan, |batch| {
                for (id, source_id) in strings(batch, "id")?.iter().zip(strings(batch, "source_id")?) {
                    if let Some((id, source_id)) = id.zip(source_id.and_then(|own| source_ids.get(own))) {
                        found.entry(source_id.clone()).or_default().insert(id.into());
                    }
                }
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// Removes every row about these results, and these users' answers. Add the request to the erasures first.
    pub fn forget(&self, results: &BTreeSet<String>, users: &BTreeSet<String>) -> Result<ForgetOutcome> {
        // An archiver that has yet to see the request must not commit what it has staged.
        for mut journal in self.journals()? {
            while !journal.commit(journal.begin())? {}
        }
        let of_result = |name: &'static str| {
            move |batch: &RecordBatch, row| Ok(string(batch, name, row)?.is_some_and(|id| results.contains(id)))
        };
        let of_user = |batch: &RecordBatch, row| Ok(users.contains(string(batch, "user_id", row)?.unwrap_or_default()));
        let answered = if users.is_empty() { BTreeSet::new() } else { self.answered_spans(&of_user)? };
        let of_answer = |batch: &RecordBatch, row| {
            let is_answer = string(batch, "label_source", row)? == Some("feedback");
            Ok(of_result("message_id")(batch, row)? || (is_answer && answered.contains(&message_and_span(batch, row)?)))
        };
        let of_either = |batch: &RecordBatch, row| Ok(of_result("message_id")(batch, row)? || of_user(batch, row)?);
        // Those that say what else must go come last, so that a run which was killed can be repeated.
        let filters = [
            RowFilter {
                table: tables::TRAINING,
                columns: &["message_id", "span_start", "span_end", "label_source"],
                removes: &of_answer,
            },
            RowFilter { table: tables::FEEDBACK, columns: &["message_id", "user_id"], removes: &of_either },
            RowFilter { table: tables::ENTITIES, columns: &["message_id"], removes: &of_result("message_id") },
            RowFilter { table: tables::SUGGESTIONS, columns: &["message_id"], removes: &of_result("message_id") },
            RowFilter { table: tables::MESSAGES, columns: &["id"], removes: &of_result("id") },
        ];
        let result_times =
            ResultTimes::by_day(results.iter().chain(answered.iter().map(|(id, _)| id)).map(String::as_str));
        let mut outcome = ForgetOutcome::default();
        self.with_maintenance(|maintenance| {
            outcome.unreadable.clear();
            for filter in &filters {
                outcome.rows.entry(filter.table).or_default();
                for date in self.days(filter.table, Days::default())? {
                    for file in self.files_to_search(filter.table, date, result_times.get(&date))? {
                        self.rewrite(maintenance, filter, &file, &mut outcome)?;
                    }
                }
            }
            // A compaction may have moved rows into a file that was not listed, or be about to.
            maintenance.fence()
        })?;
        Ok(outcome)
    }

    /// The day's files that may hold rows about the results of these `times`.
    fn files_to_search(&self, table: &str, date: NaiveDate, times: Option<&ResultTimes>) -> Result<Vec<DataFile>> {
        // An answer is dated by its own time.
        if table == tables::FEEDBACK {
            return self.files(table, date);
        }
        let Some(times) = times else { return Ok(Vec::new()) };
        let mut files = self.files(table, date)?;
        files.retain(|file| times.overlap(&file.times));
        Ok(files)
    }

    fn answered_spans(
        &self,
        is_wanted: &dyn Fn(&RecordBatch, usize) -> Result<bool>,
    ) -> Result<BTreeSet<(String, CodePointSpan)>> {
        let mut spans = BTreeSet::new();
        let columns = &["message_id", "user_id", "span_start", "span_end"];
        for date in self.days(tables::FEEDBACK, Days::default())? {
            // A damaged file is reported when its turn comes.
            self.scan(Scan { table: tables::FEEDBACK, date, columns, wanted: &|_| true }, |batch| {
                for row in 0..batch.num_rows() {
                    if is_wanted(batch, row)? {
                        spans.insert(message_and_span(batch, row)?);
                    }
                }
                Ok(())
            })?;
        }
        Ok(spans)
    }

    fn rewrite(
        &self,
        maintenance: &mut Maintenance,
        filter: &RowFilter,
        file: &DataFile,
        outcome: &mut ForgetOutcome,
    ) -> Result<()> {
        let (removed, rest) = match self.without(filter, file) {
            Ok((0, _)) => return Ok(()),
            Ok(filtered) => filtered,
            Err(error) => {
                maintenance.check_no_conflict()?;
                outcome.unreadable.push(error);
                return Ok(());
            }
        };
        let mut change = maintenance.journal.begin();
        match rest {
            Some(rest) => maintenance.stage(&mut change, file.key.clone(), &rest)?,
            None => change.removed.push(file.key.clone()),
        }
        maintenance.commit(change)?;
        *outcome.rows.entry(filter.table).or_default() += removed;
        Ok(())
    }

    /// How many rows go, and the file of the others if some go and some stay.
    fn without(&self, filter: &RowFilter, file: &DataFile) -> Result<(usize, Option<Vec<u8>>)> {
        let stays = |batch: &RecordBatch| {
            (0..batch.num_rows()).map(|row| Ok(Some(!(filter.removes)(batch, row)?))).collect::<Result<BooleanArray>>()
        };
        let mut removed = 0;
        let mut total = 0;
        file.read(&self.store, Some(filter.columns), &|_| true, &mut |batch| {
            removed += stays(&batch)?.false_count();
            total += batch.num_rows();
            Ok(())
        })?;
        if removed == 0 || removed == total {
            return Ok((removed, None));
        }
        let mut writer = None;
        file.read(&self.store, None, &|_| true, &mut |batch| {
            let writer = match &mut writer {
                Some(writer) => writer,
                empty => empty.insert(files::writer(batch.schema())?),
            };
            Ok(writer.write(&filter_record_batch(&batch, &stays(&batch)?)?)?)
        })?;
        Ok((removed, writer.map(|writer| writer.into_inner()).transpose()?))
    }
}

fn message_and_span(batch: &RecordBatch, row: usize) -> Result<(String, CodePointSpan)> {
    Ok((string(batch, "message_id", row)?.unwrap_or_default().into(), scan::span(batch, row)?))
}
