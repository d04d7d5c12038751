use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use tempfile::TempDir;

use super::*;
use crate::archive::fixtures::result;

struct Store(TempDir);

impl Store {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn open(&self) -> Journal {
        Journal::open(&Archive::new(self.0.path()), "entities", 0).unwrap()
    }

    fn column(&self, table: &str, column: &str) -> Vec<i64> {
        let days = files::list(&self.0.path().join(table)).unwrap();
        let paths = days.iter().flat_map(|day| files::list(day).unwrap());
        let batches = paths.flat_map(|path| files::read(&path, &[column], |_| true).unwrap());
        let mut values: Vec<_> =
            batches.flat_map(|batch| batch.unwrap().column(0).as_primitive::<Int64Type>().values().to_vec()).collect();
        values.sort();
        values
    }

    /// Goes on as an archiver would, up to `end`, and checks that every row is there once and nothing is left over.
    fn finish_and_check(&self, end: i64) {
        let mut journal = self.open();
        let next = journal.bookmark().map_or(0, |bookmark| bookmark.last.offset + 1);
        append(&mut journal, next..end).unwrap();
        assert_eq!(self.column("messages", "source_offset"), Vec::from_iter(0..end));
        assert_eq!(self.column("entities", "span_start").len() as i64, end);
        let left = files::list(&journal.folder).unwrap();
        assert!(left.iter().all(|path| number_of(path, MANIFEST).is_some()), "{left:?}");
        assert!(left.len() as u64 <= MANIFESTS_KEPT);
    }
}

fn flush_of(offsets: Range<i64>) -> (Rows, Bookmark) {
    let last = Mark { offset: offsets.end - 1, hash: 0 };
    let bookmark = Bookmark { first_offset: offsets.start, last, answer_ids: Vec::new() };
    (Rows { results: offsets.map(result).collect(), answers: Vec::new() }, bookmark)
}

fn append(journal: &mut Journal, offsets: Range<i64>) -> Result<()> {
    let (rows, bookmark) = flush_of(offsets);
    journal.append(&rows, bookmark)
}

fn stage(journal: &Journal, offsets: Range<i64>) -> Manifest {
    let (rows, bookmark) = flush_of(offsets);
    journal.stage(&rows, bookmark).unwrap()
}

#[test]
fn a_crash_before_the_manifest_shows_nothing() {
    let store = Store::new();
    stage(&store.open(), 0..4);
    assert_eq!(store.open().bookmark(), None);
    assert!(store.column("messages", "source_offset").is_empty());
    store.finish_and_check(7);
}

#[test]
fn a_crash_after_the_manifest_is_finished_however_many_files_had_moved() {
    for moved in 0..=4 {
        let store = Store::new();
        let mut journal = store.open();
        append(&mut journal, 0..2).unwrap();
        let manifest = stage(&journal, 2..6);
        assert_eq!(manifest.files.len(), 4, "two tables on two days");
        journal.commit(&manifest).unwrap();
        for file in &manifest.files[..moved] {
            move_once(&journal.folder.join(&file.staged), &journal.root.join(&file.published)).unwrap();
        }
        assert_eq!(store.open().bookmark().unwrap().last.offset, 5);
        store.finish_and_check(9);
    }
}

#[test]
fn of_two_owners_only_one_commits() {
    let store = Store::new();
    let (mut old, mut new) = (store.open(), store.open());
    append(&mut new, 0..3).unwrap();
    assert!(append(&mut old, 0..5).is_err());
    store.finish_and_check(8);
}

#[test]
fn a_new_owner_leaves_alone_what_the_old_one_may_yet_commit() {
    let store = Store::new();
    append(&mut store.open(), 0..2).unwrap();
    let old = store.open();
    let manifest = stage(&old, 2..5);
    let mut new = store.open();
    old.commit(&manifest).unwrap();
    assert!(append(&mut new, 2..4).is_err());
    store.finish_and_check(8);
}

#[test]
fn an_owner_that_slept_until_its_number_was_pruned_commits_nothing() {
    let store = Store::new();
    let (mut asleep, mut awake) = (store.open(), store.open());
    for offset in 0..20 {
        append(&mut awake, offset..offset + 1).unwrap();
    }
    assert!(!asleep.manifest_path(0).exists());
    assert!(append(&mut asleep, 0..5).is_err());
    store.finish_and_check(22);
}

#[test]
fn deleting_old_days_does_not_bring_them_back() {
    let store = Store::new();
    append(&mut store.open(), 0..4).unwrap();
    fs::remove_dir_all(store.0.path().join("messages/date=1970-01-01")).unwrap();
    assert_eq!(store.open().bookmark().unwrap().last.offset, 3);
    assert_eq!(store.column("messages", "source_offset"), [1, 3]);
}

#[test]
fn a_manifest_of_a_later_format_is_refused() {
    let store = Store::new();
    fs::write(store.open().manifest_path(0), r#"{"format": 2}"#).unwrap();
    let error = Journal::open(&Archive::new(store.0.path()), "entities", 0).err().unwrap();
    assert!(format!("{error:#}").contains("its format is 2"));
}
