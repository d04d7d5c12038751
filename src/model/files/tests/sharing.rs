//! What versions and checkpoints share, and what a bucket is asked for again.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use super::*;
use crate::model::Weights;
use crate::store::{Lease, LeaseContender, Store};

/// Trains the head and the top layer, as far as the files can tell.
struct FakeTrainer {
    models: ModelStore,
    lease: Lease,
    start: Snapshot,
    step: u64,
}

struct Cycle {
    version: String,
    checkpoint: String,
    checksum: String,
    current: Snapshot,
    optimiser: Weights,
}

impl FakeTrainer {
    fn new(store: Store) -> Result<Self> {
        let lease = LeaseContender::new(&store, "lease", Duration::from_secs(60)).wait()?;
        Ok(Self { models: store.into(), lease, start: snapshot()?, step: 0 })
    }

    fn trained_names(&self) -> Vec<String> {
        let names = self.start.definition.shape.tensors(2).into_iter().map(|(name, _)| name);
        names.filter(|name| name.starts_with("head.") || name.starts_with("layers.1.")).collect()
    }

    fn shifted(&self, shift: f64) -> Result<Snapshot> {
        let mut snapshot = self.start.clone();
        for name in self.trained_names() {
            let tensor = (snapshot.weights.get(&name)? + (self.step as f64 + shift) / 1000.0)?;
            snapshot.weights.insert(name, tensor);
        }
        Ok(snapshot)
    }

    fn publish_and_checkpoint(&mut self) -> Result<Cycle> {
        self.step += 1;
        let (average, current) = (self.shifted(0.0)?, self.shifted(0.5)?);
        let mut optimiser = Weights::default();
        for name in self.trained_names() {
            optimiser.insert(format!("{name}/average"), average.weights.get(&name)?.clone());
            optimiser.insert(format!("{name}/mean"), current.weights.get(&name)?.neg()?);
            optimiser.insert(format!("{name}/square"), current.weights.get(&name)?.sqr()?);
        }
        let term = self.lease.term();
        let version = self.models.publish_during(Some(term), &average)?;
        let checkpoint = format!("trainer/weights-{}", self.step);
        let checksum = self.models.write_checkpoint(term, &checkpoint, self.step, &current, &optimiser)?;
        Ok(Cycle { version, checkpoint, checksum, current, optimiser })
    }
}

fn contents(weights: &Weights) -> Vec<(&String, Vec<f32>)> {
    weights.0.keys().map(|name| (name, weights.values(name).unwrap())).collect()
}

/// The names and inodes of the weights' files in a folder.
fn inodes(store: &Store, folder: &str) -> Result<Vec<(String, u64)>> {
    let mut found = Vec::new();
    for entry in store.walk(folder)? {
        if let Some(name) = entry.name.strip_suffix(".safetensors") {
            found.push((name.into(), fs::metadata(store.place(&format!("{folder}/{}", entry.name)))?.ino()));
        }
    }
    Ok(found)
}

#[test]
fn a_cycle_writes_no_frozen_shard_and_its_average_once() -> Result<()> {
    let folder = TempDir::new()?;
    let store = Store::folder(folder.path());
    let mut trainer = FakeTrainer::new(store.clone())?;
    let mut seen = HashSet::new();
    let mut newly_written = || {
        let cycle = trainer.publish_and_checkpoint()?;
        let mut names = BTreeSet::new();
        for (kind, folder) in [("version", format!("versions/{}", cycle.version)), ("checkpoint", cycle.checkpoint)] {
            let new = inodes(&store, &folder)?.into_iter().filter(|(_, inode)| seen.insert(*inode));
            names.extend(new.map(|(name, _)| format!("{kind} {name}")));
        }
        anyhow::Ok(names)
    };
    assert!(newly_written()?.contains("checkpoint layer-1"), "the first version has no fallback");
    assert!(newly_written()?.contains("version embeddings"), "the second shares nothing with its fallback");
    let changing = ["checkpoint optimiser", "checkpoint weights", "version layer-1", "version weights"];
    for _ in 0..3 {
        assert_eq!(newly_written()?, changing.map(String::from).into());
    }
    Ok(())
}

#[test]
fn each_folder_is_whole_once_all_the_others_are_gone() -> Result<()> {
    let folder = TempDir::new()?;
    for store in [Store::folder(folder.path()), Store::bucket_in_memory()] {
        let mut trainer = FakeTrainer::new(store.clone())?;
        let earlier = [trainer.publish_and_checkpoint()?, trainer.publish_and_checkpoint()?];
        let last = trainer.publish_and_checkpoint()?;
        let restarted = ModelStore::from(store.clone());
        for cycle in earlier {
            restarted.remove(&cycle.version)?;
            store.remove_folder(&cycle.checkpoint)?;
        }
        assert!(contents(&restarted.read(&last.version)?.weights) == contents(&trainer.shifted(0.0)?.weights));

        restarted.remove(&last.version)?;
        let (current, optimiser) = restarted.read_checkpoint(&last.checkpoint, &last.checksum)?;
        for (name, saved) in contents(&last.current.weights) {
            // The weights lie 0.0005 from their average.
            assert!(current.weights.values(name)?.iter().zip(saved).all(|(a, b)| (a - b).abs() < 2e-6), "{name}");
        }
        for (name, saved) in contents(&last.optimiser) {
            match name.rsplit_once('/').filter(|_| name.starts_with("layers.")) {
                Some((_, "mean")) => assert!(optimiser.get(name).is_err()),
                Some((_, "square")) => {
                    assert!(optimiser.values(name)?.iter().zip(saved).all(|(a, b)| (a - b).abs() <= b / 256.0));
                }
                _ => assert!(optimiser.values(name)? == saved, "{name}"),
            }
        }
    }
    Ok(())
}

#[test]
fn a_damaged_shard_spares_the_fallback_and_is_not_passed_on() -> Result<()> {
    let folder = TempDir::new()?;
    let mut trainer = FakeTrainer::new(Store::folder(folder.path()))?;
    trainer.publish_and_checkpoint()?;
    let fallback = trainer.publish_and_checkpoint()?.version;
    let newest = trainer.publish_and_checkpoint()?.version;
    let path = trainer.models.folder(&newest).join("embeddings.safetensors");
    fs::write(&path, vec![0; fs::read(&path)?.len()])?;
    assert!(trainer.models.read(&newest).is_err() && trainer.models.read(&fallback).is_ok());
    for _ in 0..2 {
        let version = trainer.publish_and_checkpoint()?.version;
        trainer.models.read(&version)?;
    }
    Ok(())
}

#[test]
fn a_bucket_is_not_asked_for_what_the_process_has_written_or_read() -> Result<()> {
    let store = Store::bucket_in_memory();
    // A download would now fail its checksum.
    let overwrite = |version: &str, file: &str| {
        let key = format!("versions/{version}/{file}.safetensors");
        store.write(&key, &vec![0; store.read(&key)?.unwrap().len()][..])
    };
    let mut trainer = FakeTrainer::new(store.clone())?;
    let tagger = ModelStore::from(store.clone());
    let best = trainer.publish_and_checkpoint()?.version;
    tagger.read(&best)?;
    overwrite(&best, "weights")?;

    let mut newest = String::new();
    for _ in 0..4 {
        newest = trainer.publish_and_checkpoint()?.version;
        overwrite(&newest, "embeddings")?;
        tagger.read(&newest)?;
        overwrite(&newest, "weights")?;
        trainer.models.read(&newest)?;
        trainer.models.read(&best)?;
    }
    assert!(tagger.read(&best).is_err(), "the cache is bounded");
    store.write(&format!("versions/{newest}/weights.safetensors"), &b"cut short"[..])?;
    assert!(trainer.models.read(&newest).is_err());
    Ok(())
}
