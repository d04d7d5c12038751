mod sharing;

use std::fs;

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use tempfile::TempDir;

use super::*;
use crate::kernels::testing::assert_close;
use crate::model::testing::tiny_encoder;
use crate::model::tests::{TEXTS, load_named, probabilities, score_all, serve, snapshot};
use crate::model::{Options, Precision, Scorer};

/// By then no version but the newest is kept for its age, whatever the time of day at which a test runs.
fn next_year() -> DateTime<Utc> {
    Utc::now() + TimeDelta::days(365)
}

#[test]
fn a_store_serves_its_newest_version_and_prunes_older_ones() -> Result<()> {
    let (folder, other, snapshot) = (TempDir::new()?, TempDir::new()?, snapshot()?);
    let store = ModelStore::new(folder.path());
    assert!(format!("{:#}", load(folder.path(), &Options::default()).err().unwrap()).contains("holds no model"));
    let first = store.publish(&snapshot)?;
    let versions = [store.publish(&snapshot)?, store.publish(&snapshot)?, store.publish(&snapshot)?];
    store.prune_at(2, next_year())?;
    assert_eq!(store.newest_first()?, [versions[2].clone(), versions[1].clone(), first]);
    assert_eq!(load(&store.folder(&versions[1]), &Options::default())?.version(), versions[1]);

    let served = load(folder.path(), &Options::default())?;
    assert_eq!(served.version(), versions[2]);
    let expected = probabilities(&score_all(&serve(&snapshot, Precision::Int8)?, &TEXTS)?);
    assert_close(&probabilities(&score_all(served.as_ref(), &TEXTS)?), &expected, 0.03, "stored");

    let other = ModelStore::new(other.path());
    assert_eq!(other.card(&other.import(folder.path())?)?.imported_from.as_ref(), Some(&versions[2]));
    Ok(())
}

#[test]
fn pruning_keeps_the_version_that_the_newest_names_as_the_best() -> Result<()> {
    let (folder, snapshot) = (TempDir::new()?, snapshot()?);
    let store = ModelStore::new(folder.path());
    let versions = (0..5).map(|_| store.publish(&snapshot)).collect::<Result<Vec<_>>>()?;
    let gate = Some(GateReport { best: Some(versions[1].clone()), ..GateReport::default() });
    store.publish(&Snapshot { card: Card { gate, ..Card::default() }, ..snapshot })?;
    store.prune_at(1, next_year())?;
    let kept = store.newest_first()?;
    assert_eq!(
        versions.iter().map(|version| kept.contains(version)).collect::<Vec<_>>(),
        [true, true, false, false, true]
    );
    Ok(())
}

#[test]
fn pruning_keeps_imports_the_best_on_gold_and_damaged_cards_but_no_older_copy_or_estimate() -> Result<()> {
    let (folder, snapshot) = (TempDir::new()?, snapshot()?);
    let store = ModelStore::new(folder.path());
    let publish = |evidence: &str, f1| {
        let gate = GateReport { evidence: Some(evidence.into()), f1: Some(f1), ..GateReport::default() };
        store.publish(&Snapshot { card: Card { gate: Some(gate), ..Card::default() }, ..snapshot.clone() })
    };
    let (first, best) = (publish("gold", 60.0)?, publish("gold", 80.0)?);
    let (worse, estimated) = (publish("gold", 70.0)?, publish("estimate", 99.0)?);
    let imported = store.import(&store.folder(&worse))?;
    let copy = store.roll_back(Some(first.clone()))?;
    let latest_copy = store.roll_back(Some(first.clone()))?;
    let damaged = publish("gold", 10.0)?;
    fs::write(store.folder(&damaged).join(CARD), "{")?;
    let (fallback, newest) = (publish("gold", 20.0)?, publish("gold", 30.0)?);

    store.prune_at(1, next_year())?;
    assert_eq!(store.newest_first()?, [newest, fallback, damaged, latest_copy, imported, best, first]);
    let remembered = Vec::from_iter(store.history()?.into_iter().map(|past| past.version));
    assert!([worse, estimated, copy].iter().all(|pruned| remembered.contains(pruned)));
    Ok(())
}

#[test]
fn a_pin_outlasts_newer_versions_and_each_rollback_goes_one_further_back() -> Result<()> {
    let (folder, mut snapshot) = (TempDir::new()?, snapshot()?);
    let store = ModelStore::new(folder.path());
    let mut publish = |steps| {
        snapshot.card.steps = steps;
        store.publish(&snapshot)
    };
    let served_steps = || anyhow::Ok(store.card(&store.current()?.unwrap())?.steps);
    store.pin(&publish(1)?)?;
    (2..=5).try_for_each(|steps| publish(steps).map(drop))?;
    store.prune_at(3, next_year())?;
    assert_eq!((served_steps()?, store.newest_first()?.len()), (1, 4));
    store.unpin()?;
    assert_eq!(served_steps()?, 5);

    for steps in [4, 3, 1] {
        store.roll_back(None)?;
        assert_eq!(served_steps()?, steps);
    }
    assert!(store.roll_back(None).unwrap_err().to_string().contains("no version before"));
    store.pin(&store.find("3")?)?;
    let restored = store.roll_back(Some(store.find("5")?))?;
    assert_eq!((served_steps()?, store.pinned()?, store.newest_import()?), (5, None, Some(restored)));
    Ok(())
}

#[test]
fn a_damaged_or_later_model_is_refused_with_the_cause() -> Result<()> {
    type Damage = fn(String) -> String;
    let cases: [(&str, Damage, &str); 11] = [
        ("weights.safetensors", |bytes| bytes.chars().take(9000).collect(), "checksum"),
        ("layer-1.safetensors", |bytes| bytes.chars().take(900).collect(), "layer-1.safetensors: it is damaged"),
        ("card.json", |card| card.replace("\"layer-1\"", "\"layer-7\""), "layer-7.safetensors is missing"),
        ("card.json", |card| card.replace("\"layer-1\"", "\"../layer-1\""), "not the name of a shard"),
        ("card.json", |card| card.replace("\"format\": 4", "\"format\": 5"), "format 5"),
        ("card.json", |_| r#"{"format": 1}"#.into(), "format 1, which is no longer read"),
        (
            "card.json",
            |card| card.replace("spelling\": true", "spelling\": false"),
            "format 1, which is no longer read",
        ),
        ("card.json", |card| card.replace("\"temperature\": 1.0", "\"temperature\": 0"), "temperature"),
        ("card.json", |card| card.replace("\"width\": 32", "\"width\": 64"), "should be"),
        ("card.json", |card| card.replace("\"heads\": 4", "\"heads\": 0"), "do not fit"),
        ("tokenizer.json", |_| "{".into(), "tokenizer.json"),
    ];
    for (file, damage, cause) in cases {
        let folder = TempDir::new()?;
        let store = ModelStore::new(folder.path());
        let path = store.folder(&store.publish(&snapshot()?)?).join(file);
        fs::write(&path, damage(String::from_utf8_lossy(&fs::read(&path)?).into_owned()))?;
        let error = format!("{:#}", load(folder.path(), &Options::default()).err().unwrap());
        assert!(error.contains(cause), "{error}");
    }
    Ok(())
}

#[test]
fn an_encoder_that_cannot_be_used_is_refused_with_the_cause() -> Result<()> {
    let error = |name: &str| format!("{:#}", load_named(name).err().unwrap());
    let folder = tiny_encoder("gpt2", &[]);
    assert!(error(folder.path().to_str().unwrap()).contains("\"gpt2\""));
    let folder = tiny_encoder("bert", &[]);
    fs::remove_file(folder.path().join("tokenizer.json"))?;
    assert!(error(folder.path().to_str().unwrap()).contains("tokenizer.json or vocab.txt"));
    assert!(error("../no/such folder").contains("neither a folder nor a hub name"));
    Ok(())
}
