use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tempfile::TempDir;

use super::lease::LeaseLost;
use super::memory::{Flaw, Process, Simulator, for_seeds};
use super::*;

const LEASE: Duration = Duration::from_secs(2);

/// Holders take turns to add their term's number to a list, and note each time that the store has confirmed it.
fn contend(seed: u64, flaw: Option<Flaw>) -> Result<usize> {
    let (confirmed, overwritten) = (Mutex::new(Vec::new()), Mutex::new(None));
    let read = |store: &Store| anyhow::Ok(store.read_versioned::<Terms>("state", 1)?.unwrap_or_default().terms);
    let holder = |process: &Process| {
        let (store, mut contender) = (process.store(), LeaseContender::new(&process.store(), "lease", LEASE));
        let term = loop {
            match contender.attempt(|| process.now())? {
                Some(term) => break term,
                None => process.sleep(20)?,
            }
        };
        let mut terms = read(&store)?;
        loop {
            let stored = read(&store)?;
            if stored != terms && stored.last() < Some(&term.number()) {
                *overwritten.lock().unwrap() = Some(term.number());
            }
            terms.push(term.number());
            term.write("state", &durable::versioned(1, &Terms { terms: terms.clone() })?[..])?;
            confirmed.lock().unwrap().push(terms.clone());
            term.renew(LEASE)?;
        }
    };
    let last = read(&Simulator::run(seed, 6000, flaw, &[&holder, &holder, &holder]).store())?;
    ensure!(overwritten.into_inner()?.is_none(), "a deposed holder has written after its successor began");
    ensure!(confirmed.into_inner()?.iter().all(|terms| last.starts_with(terms)), "a confirmed write is lost");
    Ok(last.chunk_by(|a, b| a == b).count())
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Terms {
    terms: Vec<u64>,
}

#[test]
fn in_simulation_a_deposed_holder_writes_nothing() -> Result<()> {
    for_seeds(50, |seed| {
        ensure!(contend(seed, None)? > 1, "nobody took over");
        Ok(())
    })
}

#[test]
fn the_simulation_notices_a_store_that_breaks_its_promises() {
    for (flaw, complaint) in [(Flaw::KeepsRemoved, "a deposed holder"), (Flaw::CreatesTwice, "is lost")] {
        let complains = |seed| contend(seed, Some(flaw)).is_err_and(|error| error.to_string().contains(complaint));
        assert!((0..200).any(complains), "{flaw:?}");
    }
}

#[test]
fn a_silent_holder_is_waited_for_and_can_then_publish_no_file_and_no_folder() -> Result<()> {
    let (folder, began) = (TempDir::new()?, Instant::now());
    let store = Store::folder(folder.path());
    let mut contender = LeaseContender::new(&store, "lease", LEASE);
    let old = LeaseContender::new(&store, "lease", LEASE).attempt(|| began)?.unwrap();
    old.write("state", &b"old"[..])?;
    assert!(contender.attempt(|| began)?.is_none());
    old.renew(LEASE)?;
    assert!(contender.attempt(|| began + LEASE)?.is_none());

    let mut successor = None;
    let versions = AtomicFolders { store: &store, parent: "versions", marker: "card" };
    let added = versions.add("1", Some(&old), |_| {
        successor = contender.attempt(|| began + 2 * LEASE)?;
        Ok(Vec::new())
    });
    assert!(added.unwrap_err().is::<LeaseLost>() && old.write("state", &b"late"[..]).unwrap_err().is::<LeaseLost>());
    assert!(store.list("versions")?.is_empty() && store.walk("lease/outbox")?.is_empty());
    assert_eq!((store.read("state")?.unwrap(), successor.unwrap().number()), ("old".into(), 2));
    Ok(())
}

#[test]
fn a_holder_that_has_gone_is_not_waited_for() -> Result<()> {
    let folder = TempDir::new()?;
    let contender = || LeaseContender::new(&Store::folder(folder.path()), "lease", Duration::from_secs(3600));
    let killed = contender().attempt(Instant::now)?.unwrap();
    assert!(contender().try_take()?.is_none());
    drop(killed);
    assert!(contender().try_take()?.is_some() && contender().try_take()?.is_some());
    Ok(())
}

#[test]
fn a_folder_is_listed_only_while_it_is_whole() -> Result<()> {
    let folder = TempDir::new()?;
    for store in [Store::folder(folder.path()), Store::bucket_in_memory()] {
        let versions = AtomicFolders { store: &store, parent: "versions", marker: "card" };
        versions.add("1", None, |draft| {
            draft.write("inner/card", b"inner")?;
            assert!(versions.names()?.is_empty());
            Ok(b"outer".into())
        })?;
        let failed = versions.add("2", None, |draft| draft.write("weights", b"half").and(Err(anyhow::anyhow!("no"))));
        versions.remove_abandoned()?;
        assert!(failed.is_err() && versions.names()? == ["1"]);
        assert_eq!(store.read("versions/1/card")?.unwrap(), "outer");
        versions.remove("1")?;
        assert!(versions.names()?.is_empty() && store.walk("versions/1")?.is_empty());
    }
    Ok(())
}

#[test]
fn a_duplicate_is_shared_only_if_it_is_still_whole() -> Result<()> {
    let folder = TempDir::new()?;
    for store in [Store::folder(folder.path()), Store::bucket_in_memory()] {
        let digest = Digest::of(&b"content"[..])?;
        store.write("whole", &b"content"[..])?;
        store.write("cut", &b"con"[..])?;
        assert!(store.try_share("whole", "a/shared", &digest));
        assert!(!store.try_share("cut", "a/other", &digest) && !store.try_share("gone", "a/other", &digest));
        store.remove("whole")?;
        assert_eq!((store.read("a/shared")?.unwrap(), store.read("a/other")?), ("content".into(), None));
    }
    Ok(())
}
