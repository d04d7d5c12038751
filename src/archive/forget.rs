//! Takes rows out of the tables. A file is replaced under its own name, so a reader sees no row twice.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;

use super::files::{self, DataFile};
use super::lookup::Moments;
use super::scan::{self, Scan, string, strings};
use super::upkeep::Upkeep;
use super::{Archive, Days, tables};
use crate::text::CodePointSpan;

#[derive(Default)]
pub struct Forgotten {
    pub rows: BTreeMap<&'static str, usize>,
    /// Files that may still hold what was to go.
    pub unreadable: Vec<anyhow::Error>,
}

/// Which rows of a table go, and the columns that tell.
struct Sieve<'a> {
    table: &'static str,
    columns: &'a [&'a str],
    goes: &'a dyn Fn(&RecordBatch, usize) -> Result<bool>,
}

impl Archive {
    /// The ids of the results whose own `source_id` is one of these, by that.
    pub fn results_of(&self, source_ids: &BTreeSet<String>) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let mut found: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for date in self.days(tables::MESSAGES, Days::default())?.into_iter().filter(|_| !source_ids.is_empty()) {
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
    pub fn forget(&self, results: &BTreeSet<String>, users: &BTreeSet<String>) -> Result<Forgotten> {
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
            Ok(of_result("message_id")(batch, row)? || (is_answer && answered.contains(&place(batch, row)?)))
        };
        let of_either = |batch: &RecordBatch, row| Ok(of_result("message_id")(batch, row)? || of_user(batch, row)?);
        // Those that say what else must go come last, so that a run which was killed can be repeated.
        let sieves = [
            Sieve {
                table: tables::TRAINING,
                columns: &["message_id", "span_start", "span_end", "label_source"],
                goes: &of_answer,
            },
            Sieve { table: tables::FEEDBACK, columns: &["message_id", "user_id"], goes: &of_either },
            Sieve { table: tables::ENTITIES, columns: &["message_id"], goes: &of_result("message_id") },
            Sieve { table: tables::SUGGESTIONS, columns: &["message_id"], goes: &of_result("message_id") },
            Sieve { table: tables::MESSAGES, columns: &["id"], goes: &of_result("id") },
        ];
        let moments = Moments::by_day(results.iter().chain(answered.iter().map(|(id, _)| id)).map(String::as_str));
        let mut outcome = Forgotten::default();
        self.with_upkeep(|upkeep| {
            outcome.unreadable.clear();
            for sieve in &sieves {
                outcome.rows.entry(sieve.table).or_default();
                // An answer is dated by its own time.
                let is_anywhere = sieve.table == tables::FEEDBACK;
                for date in self.days(sieve.table, Days::default())? {
                    let Some(files) =
                        (is_anywhere || moments.contains_key(&date)).then(|| self.files(sieve.table, date))
                    else {
                        continue;
                    };
                    for file in files?.iter().filter(|file| is_anywhere || moments[&date].meet(&file.times)) {
                        self.sift(upkeep, sieve, file, &mut outcome)?;
                    }
                }
            }
            // A compaction may have moved rows into a file that was not listed, or be about to.
            upkeep.shut_out_others()
        })?;
        Ok(outcome)
    }

    fn answered_spans(
        &self,
        is_wanted: &dyn Fn(&RecordBatch, usize) -> Result<bool>,
    ) -> Result<BTreeSet<(String, CodePointSpan)>> {
        let (mut spans, columns) = (BTreeSet::new(), &["message_id", "user_id", "span_start", "span_end"]);
        for date in self.days(tables::FEEDBACK, Days::default())? {
            // A damaged file is reported when its turn comes.
            self.scan(Scan { table: tables::FEEDBACK, date, columns, wanted: &|_| true }, |batch| {
                for row in 0..batch.num_rows() {
                    if is_wanted(batch, row)? {
                        spans.insert(place(batch, row)?);
                    }
                }
                Ok(())
            })?;
        }
        Ok(spans)
    }

    fn sift(&self, upkeep: &mut Upkeep, sieve: &Sieve, file: &DataFile, outcome: &mut Forgotten) -> Result<()> {
        let (removed, rest) = match self.without(sieve, file) {
            Ok((0, _)) => return Ok(()),
            Ok(sifted) => sifted,
            Err(error) => return upkeep.check_not_overtaken().map(|()| outcome.unreadable.push(error)),
        };
        let mut change = upkeep.journal.begin();
        match rest {
            Some(rest) => upkeep.journal.stage(&mut change, file.key.clone(), &rest)?,
            None => change.removed.push(file.key.clone()),
        }
        upkeep.commit(change).map(|()| *outcome.rows.entry(sieve.table).or_default() += removed)
    }

    /// How many rows go, and the file of the others if some go and some stay.
    fn without(&self, sieve: &Sieve, file: &DataFile) -> Result<(usize, Option<Vec<u8>>)> {
        let stays = |batch: &RecordBatch| {
            (0..batch.num_rows()).map(|row| Ok(Some(!(sieve.goes)(batch, row)?))).collect::<Result<BooleanArray>>()
        };
        let (mut removed, mut all, mut writer) = (0, 0, None);
        file.read(&self.store, Some(sieve.columns), &|_| true, &mut |batch| {
            (removed, all) = (removed + stays(&batch)?.false_count(), all + batch.num_rows());
            Ok(())
        })?;
        if (1..all).contains(&removed) {
            file.read(&self.store, None, &|_| true, &mut |batch| {
                let open = writer.take().map_or_else(|| files::writer(batch.schema()), Ok)?;
                Ok(writer.insert(open).write(&filter_record_batch(&batch, &stays(&batch)?)?)?)
            })?;
        }
        Ok((removed, writer.map(|writer| writer.into_inner()).transpose()?))
    }
}

fn place(batch: &RecordBatch, row: usize) -> Result<(String, CodePointSpan)> {
    Ok((string(batch, "message_id", row)?.unwrap_or_default().into(), scan::span(batch, row)?))
}
