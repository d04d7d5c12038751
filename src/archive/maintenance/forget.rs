//! Takes rows out of the tables. A file is replaced under its own name, so a reader sees no row twice.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use chrono::NaiveDate;

use super::{Maintenance, merges};
use crate::archive::files::{self, DataFile};
use crate::archive::scan::{self, ResultTimes, Scan, string, strings};
use crate::archive::{Archive, Days, tables};
use crate::store::{Store, is_outage};
use crate::text::CodePointSpan;

pub struct ForgetOutcome {
    pub rows: BTreeMap<&'static str, usize>,
    /// Files that may still hold what was to go.
    pub unreadable: Vec<anyhow::Error>,
}

/// What is to be forgotten.
struct Selection<'a> {
    results: &'a BTreeSet<String>,
    users: &'a BTreeSet<String>,
    /// The results and spans on which those users have answered.
    answered: BTreeSet<(String, CodePointSpan)>,
}

/// Each table, with the columns that say which rows go. Those that say what else must go come last, so that a run which
/// was killed can be repeated.
const SEARCHED: [(&str, &[&str]); 7] = [
    (tables::TRAINING, &["message_id", "span_start", "span_end", "label_source"]),
    (tables::FEEDBACK, &["message_id", "user_id"]),
    (tables::RETAGGED_ENTITIES, &["message_id"]),
    (tables::RETAGS, &["message_id"]),
    (tables::ENTITIES, &["message_id"]),
    (tables::SUGGESTIONS, &["message_id"]),
    (tables::MESSAGES, &["id"]),
];

/// A file that may hold rows which go.
struct Suspect<'a> {
    selection: &'a Selection<'a>,
    table: &'static str,
    columns: &'static [&'static str],
    file: DataFile,
    /// It is a merged file whose rows the table has too.
    is_a_copy: bool,
}

impl Suspect<'_> {
    fn removes(&self, batch: &RecordBatch, row: usize) -> Result<bool> {
        let Selection { results, users, answered } = self.selection;
        Ok(string(batch, self.columns[0], row)?.is_some_and(|id| results.contains(id))
            || match self.table {
                tables::FEEDBACK => is_of(users, batch, row)?,
                tables::TRAINING if string(batch, "label_source", row)? == Some("feedback") => {
                    answered.contains(&message_and_span(batch, row)?)
                }
                _ => false,
            })
    }

    fn kept_rows(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        (0..batch.num_rows()).map(|row| Ok(Some(!self.removes(batch, row)?))).collect()
    }

    /// How many rows go, and how many stay.
    fn count(&self, store: &Store) -> Result<(usize, usize)> {
        let (mut removed, mut total) = (0, 0);
        self.file.read(store, Some(self.columns), &|_| true, &mut |batch| {
            removed += self.kept_rows(&batch)?.false_count();
            total += batch.num_rows();
            Ok(())
        })?;
        Ok((removed, total - removed))
    }

    /// The file without the rows that go.
    fn filtered(&self, store: &Store) -> Result<Option<Vec<u8>>> {
        let mut writer = None;
        self.file.read(store, None, &|_| true, &mut |batch| {
            let writer = match &mut writer {
                Some(writer) => writer,
                empty => empty.insert(files::writer(batch.schema())?),
            };
            Ok(writer.write(&filter_record_batch(&batch, &self.kept_rows(&batch)?)?)?)
        })?;
        Ok(writer.map(|writer| writer.into_inner()).transpose()?)
    }
}

impl ForgetOutcome {
    fn new() -> Self {
        Self { rows: SEARCHED.iter().map(|&(table, _)| (table, 0)).collect(), unreadable: Vec::new() }
    }

    fn add(&mut self, suspect: &Suspect, removed: usize) {
        *self.rows.entry(suspect.table).or_default() += if suspect.is_a_copy { 0 } else { removed };
    }
}

/// By source id and then by topic, the ids of the results.
pub type ResultsBySource = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

impl Archive {
    /// Those whose own `source_id` is one of these.
    pub fn results_of(&self, source_ids: &BTreeSet<String>) -> Result<ResultsBySource> {
        let mut found = ResultsBySource::new();
        if source_ids.is_empty() {
            return Ok(found);
        }
        let columns = &["id", "source_id", "source_topic"];
        for date in self.days(tables::MESSAGES, Days::default())? {
            self.scan_all(Scan { table: tables::MESSAGES, date, columns, wanted: &|_| true }, |batch| {
                for (row, source_id) in strings(batch, "source_id")?.iter().enumerate() {
                    let Some(source_id) = source_id.and_then(|own| source_ids.get(own)) else { continue };
                    let topic = string(batch, "source_topic", row)?.unwrap_or_default();
                    let ids = found.entry(source_id.clone()).or_default().entry(topic.into()).or_default();
                    ids.extend(scan::owned_string(batch, "id", row)?);
                }
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// What [`Self::forget`] would remove.
    pub fn count_forgettable(&self, results: &BTreeSet<String>, users: &BTreeSet<String>) -> Result<ForgetOutcome> {
        let mut outcome = ForgetOutcome::new();
        self.for_each_suspect(&self.select(results, users)?, |suspect| {
            match suspect.count(&self.store) {
                Ok((removed, _)) => outcome.add(suspect, removed),
                Err(error) => outcome.unreadable.push(error),
            }
            Ok(())
        })?;
        Ok(outcome)
    }

    /// Removes every row about these results, and these users' answers. Add the request to the erasures first.
    pub fn forget(&self, results: &BTreeSet<String>, users: &BTreeSet<String>) -> Result<ForgetOutcome> {
        // An archiver that has yet to see the request must not commit what it has staged.
        for mut journal in self.journals()? {
            while !journal.commit(journal.begin())? {}
        }
        let (selection, mut outcome) = (self.select(results, users)?, ForgetOutcome::new());
        self.with_maintenance(|maintenance| {
            outcome.unreadable.clear();
            let is_listed = self.has_list_readers()?;
            self.for_each_suspect(&selection, |suspect| self.rewrite(maintenance, suspect, is_listed, &mut outcome))?;
            // A compaction may have moved rows into a file that was not listed, or be about to.
            maintenance.fence()
        })?;
        Ok(outcome)
    }

    fn select<'a>(&self, results: &'a BTreeSet<String>, users: &'a BTreeSet<String>) -> Result<Selection<'a>> {
        let answered = if users.is_empty() { BTreeSet::new() } else { self.answered_spans(users)? };
        Ok(Selection { results, users, answered })
    }

    fn for_each_suspect(&self, selection: &Selection, mut visit: impl FnMut(&Suspect) -> Result<()>) -> Result<()> {
        let ids = selection.results.iter().chain(selection.answered.iter().map(|(id, _)| id));
        let result_times = ResultTimes::by_day(ids.map(String::as_str));
        for (table, columns) in SEARCHED {
            for (folder, is_a_copy) in [(format!("{}/{table}", merges::FOLDER), true), (table.into(), false)] {
                for date in self.days(&folder, Days::default())? {
                    for file in self.files_to_search(table, &folder, date, result_times.get(&date))? {
                        visit(&Suspect { selection, table, columns, file, is_a_copy })?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The day's files that may hold rows about the results of these `times`.
    fn files_to_search(
        &self,
        table: &str,
        folder: &str,
        date: NaiveDate,
        times: Option<&ResultTimes>,
    ) -> Result<Vec<DataFile>> {
        // An answer is dated by its own time.
        if table == tables::FEEDBACK {
            return self.files(folder, date);
        }
        let Some(times) = times else { return Ok(Vec::new()) };
        let mut files = self.files(folder, date)?;
        files.retain(|file| times.overlap(&file.times));
        Ok(files)
    }

    fn answered_spans(&self, users: &BTreeSet<String>) -> Result<BTreeSet<(String, CodePointSpan)>> {
        let mut spans = BTreeSet::new();
        let columns = &["message_id", "user_id", "span_start", "span_end"];
        for date in self.days(tables::FEEDBACK, Days::default())? {
            // A damaged file is reported when its turn comes.
            self.scan(Scan { table: tables::FEEDBACK, date, columns, wanted: &|_| true }, |batch| {
                for row in 0..batch.num_rows() {
                    if is_of(users, batch, row)? {
                        spans.insert(message_and_span(batch, row)?);
                    }
                }
                Ok(())
            })?;
        }
        Ok(spans)
    }

    /// A file that may be on a reader's list stays, even with no rows.
    fn rewrite(
        &self,
        maintenance: &mut Maintenance,
        suspect: &Suspect,
        is_listed: bool,
        outcome: &mut ForgetOutcome,
    ) -> Result<()> {
        let filtered = suspect.count(&self.store).and_then(|(removed, kept)| {
            let stays = removed > 0 && (kept > 0 || is_listed);
            Ok((removed, if stays { suspect.filtered(&self.store)? } else { None }))
        });
        let (removed, rest) = match filtered {
            Ok((0, _)) => return Ok(()),
            Ok(filtered) => filtered,
            Err(error) => {
                maintenance.check_no_conflict()?;
                // To go on would remove the message, by which a second try finds the rest.
                if is_outage(&error) {
                    return Err(error);
                }
                outcome.unreadable.push(error);
                return Ok(());
            }
        };
        let mut change = maintenance.journal.begin();
        match rest {
            Some(rest) => maintenance.stage(&mut change, suspect.file.key.clone(), &rest)?,
            None => change.removed.push(suspect.file.key.clone()),
        }
        maintenance.commit(change)?;
        outcome.add(suspect, removed);
        Ok(())
    }
}

fn is_of(users: &BTreeSet<String>, batch: &RecordBatch, row: usize) -> Result<bool> {
    Ok(users.contains(string(batch, "user_id", row)?.unwrap_or_default()))
}

fn message_and_span(batch: &RecordBatch, row: usize) -> Result<(String, CodePointSpan)> {
    Ok((string(batch, "message_id", row)?.unwrap_or_default().into(), scan::span(batch, row)?))
}
