use std::fs;

use anyhow::Result;
use candle_core::{Device, Tensor};
use chrono::{DateTime, TimeDelta, Utc};
use rand::prelude::*;
use tempfile::TempDir;

use super::options::Precision;
use super::testing::tiny_encoder;
use super::*;
use crate::kernels::Products;
use crate::kernels::testing::{assert_close, random};
use crate::text::{ByteSpan, words};

pub(super) const TEXTS: [&str; 3] = ["Ada flew to Oslo, at last.", "Hi", "No name is in this one"];

pub(super) fn load_named(name: &str) -> Result<(Definition, Weights)> {
    load_encoder(name, 4, &mut StdRng::seed_from_u64(0))
}

pub(super) fn batch_of(definition: &Definition, texts: &[&str]) -> Result<Batch> {
    let mut batch = Batch::default();
    for text in texts {
        definition.split(text)?.iter().for_each(|passage| batch.push(passage, passage.spans()));
    }
    Ok(batch)
}

/// An untrained model of two types, whose head is strong enough to give varied scores.
pub(super) fn snapshot() -> Result<Snapshot> {
    let (mut definition, mut weights) = load_named(tiny_encoder("bert", &[]).path().to_str().unwrap())?;
    definition.types = vec!["LOC".into(), "PER".into()];
    for layer in CLASS_LAYERS {
        weights
            .insert(format!("{layer}.weight"), (Tensor::from_vec(random(3 * 256, 1), (3, 256), &Device::Cpu)? * 0.2)?);
        weights.insert(format!("{layer}.bias"), Tensor::new(random(3, 2), &Device::Cpu)?);
    }
    let profile = Network { shape: &definition.shape, weights: &weights, backend: &ComputeBackend::cpu(Products::F32) }
        .profile(&batch_of(&definition, &TEXTS)?)?;
    weights.0.extend(profile.0);
    Ok(Snapshot { definition, weights, card: Card::default(), teacher: None })
}

pub(super) fn serve(snapshot: &Snapshot, precision: Precision) -> Result<Model> {
    let options = Options { precision, device: options::DeviceChoice::Cpu, ..Options::default() };
    Model::new("test".into(), &snapshot.definition, &snapshot.weights, &options)
}

/// Every span that the model can score, for each text.
pub(super) fn score_all(model: &dyn Scorer, texts: &[&str]) -> Result<Vec<Scored>> {
    let all_spans = |text: &&str| {
        let words = words(text);
        let from = |first: usize| {
            words[first..]
                .iter()
                .take(4)
                .map(|last| ByteSpan { start: words[first].start, end: last.end })
                .collect::<Vec<_>>()
        };
        (0..words.len()).flat_map(from).collect::<Vec<_>>()
    };
    let wanted: Vec<_> = texts.iter().map(all_spans).collect();
    let scored =
        model.score(&texts.iter().zip(&wanted).map(|(text, wanted)| Query { text, wanted }).collect::<Vec<_>>())?;
    for (scored, wanted) in scored.iter().zip(&wanted) {
        assert_eq!(&scored.spans.iter().map(|span| span.span).collect::<Vec<_>>(), wanted);
    }
    Ok(scored)
}

pub(super) fn probabilities(scored: &[Scored]) -> Vec<f32> {
    scored.iter().flat_map(|text| &text.spans).flat_map(|span| span.probabilities.clone()).collect()
}

#[test]
fn int8_stays_close_to_f32() -> Result<()> {
    let snapshot = snapshot()?;
    let [int8, f32] = [Precision::Int8, Precision::F32]
        .map(|precision| probabilities(&score_all(&serve(&snapshot, precision).unwrap(), &TEXTS).unwrap()));
    assert!(f32.iter().any(|&p| p > 0.6) && f32.iter().any(|&p| p < 0.1), "the scores should vary");
    assert_close(&int8, &f32, 0.03, "probability");
    Ok(())
}

#[test]
fn a_score_that_is_not_a_number_is_reported_and_not_taken_for_no_entity() -> Result<()> {
    let mut snapshot = snapshot()?;
    snapshot.weights.insert("layers.0.up.bias", (snapshot.weights.get("layers.0.up.bias")? * f64::NAN)?);
    for precision in [Precision::Int8, Precision::F32] {
        let scores = probabilities(&serve(&snapshot, precision)?.score(&[Query { text: TEXTS[0], wanted: &[] }])?);
        assert!(!scores.is_empty() && scores.iter().all(|score| score.is_nan()), "{precision:?}");
    }
    Ok(())
}

#[test]
fn a_result_does_not_depend_on_the_rest_of_its_batch() -> Result<()> {
    let long = "many words here ".repeat(50);
    for precision in [Precision::Int8, Precision::F32] {
        let model = serve(&snapshot()?, precision)?;
        let together = score_all(&model, &[TEXTS[1], &long, "", TEXTS[0], TEXTS[2]])?;
        assert_close(
            &probabilities(&together[3..4]),
            &probabilities(&score_all(&model, &TEXTS[..1])?),
            1e-5,
            "probability",
        );
    }
    Ok(())
}

#[test]
fn every_span_of_a_long_or_odd_text_is_scored_once() -> Result<()> {
    let long = "a b c , ".repeat(400);
    let odd = format!("{} 北京 🎉 [SEP] \u{0} e\u{301} end", "x".repeat(20_000));
    let scored = score_all(&serve(&snapshot()?, Precision::Int8)?, &[&long, &odd, " \n", ""])?;
    assert_eq!((scored[0].spans.len(), scored[0].tokens), (4 * 1600 - 6, 1600 + 2));
    assert_eq!(scored[1].spans.last().unwrap().span.of(&odd), "end");
    assert!(scored[2].spans.is_empty() && scored[3].spans.is_empty());
    Ok(())
}

#[test]
fn spacing_around_punctuation_does_not_change_the_tokens() -> Result<()> {
    let definition = snapshot()?.definition;
    assert_eq!(
        batch_of(&definition, &["(Oslo), Ada's"])?.tokens,
        batch_of(&definition, &["( Oslo ) ,  Ada ' s"])?.tokens
    );
    Ok(())
}

#[test]
fn decoding_keeps_the_best_and_skips_what_overlaps_it() {
    let spans = [(0, 5, 0.6), (3, 9, 0.9), (9, 12, 0.5), (0, 2, 0.4), (4, 6, 0.8), (0, 20, 0.3)];
    let kept = keep_best(spans.to_vec(), |&(start, end, score)| (ByteSpan { start, end }, score));
    assert_eq!(kept, [spans[3], spans[1], spans[2]]);
}

/// By then the trail has no version but the newest, whatever the time of day at which a test runs.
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
    let gate = Some(Gate { best: Some(versions[1].clone()), ..Gate::default() });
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
        let gate = Gate { evidence: Some(evidence.into()), f1: Some(f1), ..Gate::default() };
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
fn a_model_of_format_1_is_read_and_decoded_as_it_was_trained() -> Result<()> {
    let (folder, snapshot) = (TempDir::new()?, snapshot()?);
    snapshot.write(folder.path(), 1)?;
    let path = folder.path().join("card.json");
    let new: serde_json::Value = serde_json::from_slice(&fs::read(&path)?)?;
    let mut old = serde_json::json!({"format": 1, "gate": {"agreement": 71.5, "passed": true}, "imported_from": null});
    for key in ["version", "created", "encoder", "types", "texts", "steps", "shape", "weights_checksum"] {
        old[key] = new[key].clone();
    }
    old["shape"].as_object_mut().unwrap().remove("natural_spelling");
    fs::write(&path, old.to_string())?;
    let Snapshot { definition, card, .. } = Snapshot::read(folder.path())?.0;
    assert!(card.has_passed() && !definition.shape.natural_spelling && !definition.decoding.competition);
    Ok(())
}

#[test]
fn both_engines_let_spans_compete_and_neighbours_vote() -> Result<()> {
    let mut snapshot = snapshot()?;
    let scores = |snapshot: &Snapshot, precision| {
        probabilities(&score_all(&serve(snapshot, precision).unwrap(), &TEXTS[..1]).unwrap())
    };
    let alone = scores(&snapshot, Precision::F32);
    let states = Tensor::from_vec(random(256, 0), (1, 256), &Device::Cpu)?;
    snapshot.weights.0.extend(Neighbours::tensors(&states, &[1])?.0);
    let voted = scores(&snapshot, Precision::F32);
    assert!(alone.chunks(2).zip(voted.chunks(2)).all(|(alone, voted)| voted[1] >= alone[1]) && voted != alone);
    snapshot.definition.decoding.competition = true;
    let competing = scores(&snapshot, Precision::F32);
    assert!(competing.iter().zip(&voted).all(|(competing, voted)| competing < voted));
    assert_close(&scores(&snapshot, Precision::Int8), &competing, 0.05, "probability");
    Ok(())
}

#[test]
fn a_damaged_or_later_model_is_refused_with_the_cause() -> Result<()> {
    type Damage = fn(String) -> String;
    let cases: [(&str, Damage, &str); 6] = [
        ("weights.safetensors", |bytes| bytes.chars().take(9000).collect(), "checksum"),
        ("card.json", |card| card.replace("\"format\": 2", "\"format\": 4"), "format 4"),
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
    fs::remove_file(folder.path().join("tokenizer.json"))?;
    assert!(error(folder.path().to_str().unwrap()).contains("tokenizer.json is missing"));
    assert!(error("../no/such folder").contains("neither a folder nor a hub name"));
    Ok(())
}
