mod simulation;

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::fixtures::{add, result};
use super::*;
use crate::records::Erasure;

/// One column of strings, from all of a table's files.
fn ids(archive: &Archive, table: &str, column: &str) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for date in archive.days(table, Days::default())? {
        archive.scan_all(scan::Scan { table, date, columns: &[column], wanted: &|_| true }, |batch| {
            ids.extend(scan::strings(batch, column)?.iter().flatten().map(String::from));
            Ok(())
        })?;
    }
    ids.sort();
    Ok(ids)
}

fn rows(offsets: Range<i64>) -> Rows {
    Rows { results: offsets.map(result).collect(), ..Rows::default() }
}

fn up_to(target_bytes: u64) -> CompactOptions {
    CompactOptions { target_bytes, keep: Duration::ZERO }
}

fn archive_of(flushes: i64) -> (TempDir, Archive) {
    let folder = TempDir::new().unwrap();
    let archive = Archive::open(folder.path()).unwrap();
    (0..flushes).for_each(|flush| add(&archive, rows(2 * flush..2 * flush + 2)));
    (folder, archive)
}

fn holds_just(archive: &Archive, offsets: impl IntoIterator<Item = i64>) -> Result<bool> {
    let expected = Vec::from_iter(BTreeSet::from_iter(offsets.into_iter().map(|offset| result(offset).id)));
    Ok(ids(archive, "messages", "id")? == expected && ids(archive, "entities", "message_id")? == expected)
}

#[test]
fn an_owner_that_slept_until_its_number_was_pruned_commits_nothing() -> Result<()> {
    let (_folder, archive) = archive_of(0);
    let mut asleep = PartitionWriter::open(&archive, "entities", 0)?;
    (0..20).for_each(|offset| add(&archive, rows(offset..offset + 1)));
    *asleep.push(RecordId { offset: 4, hash: 0 }, 0, Instant::now()) = rows(0..5);
    let error = asleep.flush(&mut Erasures::read(&archive)?, &[]).unwrap_err();
    assert!(error.to_string().contains("another process") && holds_just(&archive, 0..20)?);
    assert_eq!(archive.store.list("_journal/entities/0")?.len(), 8, "only the newest manifests stay");
    Ok(())
}

#[test]
fn deleting_old_days_does_not_bring_them_back() -> Result<()> {
    let (folder, archive) = archive_of(2);
    for table in ["messages", "entities"] {
        fs::remove_dir_all(folder.path().join(table).join("date=1970-01-01"))?;
    }
    assert!(PartitionWriter::open(&archive, "entities", 0)?.last().is_some() && holds_just(&archive, [1, 3])?);
    Ok(())
}

#[test]
fn a_manifest_that_is_of_a_later_format_or_reaches_outside_is_refused() -> Result<()> {
    let outside = r#"{"format": 1, "number": 0, "files": [], "removed": ["../x"]}"#;
    for (manifest, violation) in [(r#"{"format": 2}"#, "it has format 2"), (outside, "damaged")] {
        let (_folder, archive) = archive_of(0);
        archive.store.write("_journal/entities/0/00000000000000000000.json", manifest.as_bytes())?;
        assert!(format!("{:#}", PartitionWriter::open(&archive, "entities", 0).err().unwrap()).contains(violation));
    }
    Ok(())
}

#[test]
fn finds_what_was_shown_despite_a_damaged_neighbour() -> Result<()> {
    let (_folder, archive) = archive_of(0);
    let result = |offset| {
        let mut result = result(offset);
        result.suggestions = (offset == 5).then(|| std::mem::take(&mut result.entities));
        result
    };
    add(&archive, Rows { results: (0..6).map(result).collect(), ..Rows::default() });
    archive.store.write("messages/date=1970-01-01/damaged.parquet", &b"not Parquet"[..])?;

    let ids = [2, 5, 8].map(|offset| result(offset).id);
    let found = archive.find(&ids.iter().map(String::as_str).collect())?;
    assert_eq!(found, HashMap::from([2, 5].map(|offset| (result(offset).id, result(offset).into()))));
    Ok(())
}

#[test]
fn compaction_fills_files_up_to_the_target_and_leaves_a_damaged_one() -> Result<()> {
    let (_folder, archive) = archive_of(6);
    let count = |table| archive.store.walk(table).map(|files| files.len());
    assert_eq!(archive.compact(Days::default(), up_to(1000))?.merged, 0, "each is large for that target");
    let second_day = Days { from: "1970-01-02".parse().ok(), to: None };
    assert_eq!((archive.compact(second_day, up_to(1 << 20))?.written, count("messages")?), (2, 7));

    let damaged = "messages/date=1970-01-01/damaged.parquet";
    archive.store.write(damaged, &b"not Parquet"[..])?;
    let outcome = archive.compact(Days::default(), up_to(1 << 20))?;
    assert_eq!((outcome.merged, outcome.unreadable.len(), count("messages")?, count("entities")?), (12, 1, 3, 2));
    archive.store.remove(damaged)?;
    assert!(holds_just(&archive, 0..12)? && archive.find(&[result(7).id.as_str()].into())?.len() == 1);
    Ok(())
}

/// The ids in the files of a reader's list, which fails if one is gone.
fn listed_ids(archive: &Archive, keys: &[String]) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for key in keys {
        let size = archive.store.read(key)?.ok_or_else(|| anyhow::anyhow!("{key} is gone"))?.len() as u64;
        for batch in (files::DataFile { key: key.clone(), size, times: 0..=0 }).read_whole(&archive.store)? {
            ids.extend(scan::strings(&batch, "id")?.iter().flatten().map(String::from));
        }
    }
    ids.sort();
    Ok(ids)
}

#[test]
fn a_list_of_files_outlasts_a_step_of_compaction_and_what_is_forgotten_leaves_every_copy() -> Result<()> {
    let (_folder, archive) = archive_of(4);
    archive.note_list_reader()?;
    let mut kept = Vec::from_iter(0..8);
    for files_after_the_step in [10, 4, 2] {
        let before = archive.stable_files("messages")?;
        archive.compact(Days::default(), up_to(1 << 20))?;
        let (results, users) = ([result(kept.remove(0)).id].into(), BTreeSet::new());
        assert_eq!(archive.forget(&results, &users)?.rows["messages"], 1);
        assert!(holds_just(&archive, kept.clone())?);
        for list in [before, archive.stable_files("messages")?] {
            assert_eq!(listed_ids(&archive, &list)?, ids(&archive, "messages", "id")?);
        }
        let all = [archive.store.walk("messages")?, archive.store.walk("_merging/messages")?].concat();
        assert_eq!(all.iter().filter(|file| file.name.ends_with(".parquet")).count(), files_after_the_step);
    }
    Ok(())
}

#[test]
fn a_day_that_is_deleted_while_its_merge_waits_stays_deleted() -> Result<()> {
    let (_folder, archive) = archive_of(2);
    archive.note_list_reader()?;
    archive.compact(Days::default(), up_to(1 << 20))?;
    for table in ["messages", "entities"] {
        archive.store.remove_folder(&format!("{table}/date=1970-01-01"))?;
    }
    archive.compact(Days::default(), up_to(1 << 20))?;
    assert!(holds_just(&archive, [1, 3])?);
    Ok(())
}

#[test]
fn what_is_forgotten_leaves_the_files_and_is_not_archived_later() -> Result<()> {
    let (_folder, archive) = archive_of(3);
    archive.compact(Days { from: None, to: "1970-01-01".parse().ok() }, up_to(1 << 20))?;
    let (mut erasures, mut writer) = (Erasures::read(&archive)?, PartitionWriter::open(&archive, "entities", 0)?);
    *writer.push(RecordId { offset: 9, hash: 0 }, 0, Instant::now()) = rows(6..9);

    let (results, users) = ([2, 3, 7].map(|offset| result(offset).id).into(), BTreeSet::new());
    Erasures::read(&archive)?.add(&Erasure::new(&results, &users))?;
    assert_eq!(archive.forget(&results, &users)?.rows["messages"], 2);
    writer.flush(&mut erasures, &[])?;
    assert!(holds_just(&archive, [0, 1, 4, 5, 6, 8])?);
    Ok(())
}

#[test]
fn a_stored_manifest_says_where_to_resume() -> Result<()> {
    let (_folder, archive) = archive_of(0);
    let manifest = r#"{"format": 1, "number": 0, "files": [],
        "bookmark": {"first_offset": 3, "last": {"offset": 9, "hash": 7}, "answer_ids": []}}"#;
    archive.store.write("_journal/entities/0/00000000000000000000.json", manifest.as_bytes())?;
    assert_eq!(PartitionWriter::open(&archive, "entities", 0)?.last(), Some(RecordId { offset: 9, hash: 7 }));
    Ok(())
}
