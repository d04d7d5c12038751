use std::fs;
use std::sync::Arc;

use anyhow::Result;
use candle_core::{Device, Tensor};
use rand::prelude::*;
use tempfile::TempDir;

use super::pca::reduce;
use super::*;
use crate::kernels::Products;
use crate::kernels::testing::{assert_close, random};
use crate::model::tests::{TEXTS, batch_of, probabilities, score_all, serve, snapshot};
use crate::model::{
    CLASS_LAYERS, ComputeBackend, DeviceChoice, Dropout, Model, ModelFolder, ModelStore, Network, Options, Precision,
    Scorer, Snapshot, Weights,
};

/// Untrained, with two types and weights that are strong enough to give varied scores.
fn light_snapshot(teacher: Option<Snapshot>) -> Result<Snapshot> {
    let (mut definition, mut weights) = light_encoder(teacher.as_ref(), 4, &mut StdRng::seed_from_u64(0))?;
    definition.types = vec!["LOC".into(), "PER".into()];
    let width = definition.shape.span_width;
    for layer in CLASS_LAYERS {
        weights.insert(format!("{layer}.weight"), Tensor::from_vec(random(3 * width, 1), (3, width), &Device::Cpu)?);
        weights.insert(format!("{layer}.bias"), Tensor::new(random(3, 2), &Device::Cpu)?);
    }
    for name in [names::GATES, "head.start", "head.end"].map(|layer| format!("{layer}.weight")) {
        weights.insert(&name, (weights.get(&name)? * 4.0)?);
    }
    let network = Network { shape: &definition.shape, weights: &weights, backend: &ComputeBackend::cpu(Products::F32) };
    let profile = network.profile(&batch_of(&definition, &TEXTS)?)?;
    weights.0.extend(profile.0);
    Ok(Snapshot { teacher: teacher.map(Arc::new), ..Snapshot::untrained(definition, weights) })
}

#[test]
fn every_variable_gets_the_gradient_that_finite_differences_give() -> Result<()> {
    let model = light_snapshot(Some(snapshot()?))?;
    // "banana" has a trigram twice.
    let batch = batch_of(&model.definition, &[TEXTS[0], TEXTS[1], "a banana"])?;
    let learn = |weights: &Weights| {
        let shape = &model.definition.shape;
        let mut gradients = Weights::default();
        for (name, dimensions) in shape.tensors(2).into_iter().filter(|(name, _)| name != names::PIECES) {
            gradients.insert(name, Tensor::full(f32::NAN, dimensions, &Device::Cpu)?.contiguous()?);
        }
        let network = Network { shape, weights, backend: &ComputeBackend::cpu(Products::F32) };
        let learned = network.learn(&batch, &Dropout::new(7), &gradients, |states, classifier| {
            let logits = classifier.logits(states)?;
            Ok((Tensor::from_vec(random(logits.elem_count(), 3), logits.shape(), &Device::Cpu)? * logits)?.sum_all()?)
        })?;
        anyhow::Ok((learned.loss, gradients))
    };
    let (_, gradients) = learn(&model.weights)?;
    let of_the_encoder: Vec<_> = gradients.0.iter().filter(|(name, _)| name.starts_with("light.")).collect();
    assert_eq!(of_the_encoder.len(), 7);
    for (name, gradient) in of_the_encoder {
        let own = (gradient / f64::from(gradient.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>()?))?;
        let other = Tensor::from_vec(random(gradient.elem_count(), 4), gradient.shape(), &Device::Cpu)?;
        // The second direction would show a part of the gradient that is missing.
        for direction in [own.clone(), (own + (other / (gradient.elem_count() as f64).sqrt())?)?] {
            let moved = |distance: f64| {
                let mut weights = model.weights.clone();
                weights.insert(name, (weights.get(name)? + (&direction * distance)?)?);
                anyhow::Ok(learn(&weights)?.0)
            };
            let slope = (gradient * &direction)?.sum_all()?.to_scalar::<f32>()?;
            assert_close(&[(moved(0.002)? - moved(-0.002)?) / 0.004], &[slope], 0.02, name);
        }
    }
    Ok(())
}

#[test]
fn int8_stays_close_to_f32_and_neither_depends_on_the_batch() -> Result<()> {
    let long = "many words here ".repeat(200);
    let odd = format!("{} 北京 🎉 İSTANBUL [SEP] \u{0} e\u{301} \u{301} ﷺ end", "x".repeat(20_000));
    for teacher in [None, Some(snapshot()?)] {
        let snapshot = light_snapshot(teacher)?;
        let texts = [TEXTS[1], &long, "", TEXTS[0], &odd, " \n"];
        let [int8, f32] = [Precision::Int8, Precision::F32].map(|precision| {
            let model = serve(&snapshot, precision).unwrap();
            let together = score_all(&model, &texts).unwrap();
            let alone = score_all(&model, &TEXTS[..1]).unwrap();
            assert_close(&probabilities(&together[3..4]), &probabilities(&alone), 1e-4, "probability");
            assert_eq!(together[1].tokens, 600);
            probabilities(&together)
        });
        assert!(f32.iter().any(|&p| p > 0.6) && f32.iter().any(|&p| p < 0.1), "the scores should vary");
        assert_close(&int8, &f32, 0.05, "probability");
    }
    Ok(())
}

#[test]
fn it_stays_on_the_cpu_where_there_is_a_gpu() -> Result<()> {
    let Snapshot { definition, weights, .. } = light_snapshot(None)?;
    let options = Options { device: DeviceChoice::StandIn(0), ..Options::default() };
    assert!(!score_all(&Model::new("test".into(), &definition, &weights, &options)?, &TEXTS)?[0].spans.is_empty());
    Ok(())
}

#[test]
fn a_words_features_are_those_that_stored_models_were_trained_on() {
    let sizes = Sizes {
        hashed_rows: 1 << 15,
        embedding_width: 5,
        character_rows: 512,
        character_channels: 1,
        word_channels: 1,
    };
    let features = Features::of("Llanfairpwllgwyngyll2", &[9; 11], &sizes);
    let ends = "Llanfaiyngyll2".bytes().map(|letter| u16::from(letter) + 2);
    assert_eq!(features.characters(), [0].into_iter().chain(ends).chain([1]).collect::<Vec<_>>());
    assert_eq!(features.pieces(), [9; 8]);
    let parts = ["llanfairpwllgwyngyll2", "Llanfairpwllgwyngyll2", "lla", "ll2", "Xxxxd4"];
    let row =
        |(part, seed): (&str, u64)| xxhash_rust::xxh3::xxh3_64_with_seed(part.as_bytes(), seed) as u32 % (1 << 15);
    assert_eq!(features.hashes[..], parts.into_iter().zip(0..).map(row).collect::<Vec<_>>());
    let unseen = features.as_if_unseen(3, &sizes);
    assert!(unseen.hashes[0] != features.hashes[0] && unseen.hashes[2..] == features.hashes[2..]);
}

#[test]
fn pca_keeps_the_directions_that_vary() -> Result<()> {
    // Points on a circle in the plane of the last two columns, with a little noise in all eight.
    let noise = random(800, 1);
    let angle = |row: usize| row as f32 * std::f32::consts::TAU / 100.0;
    let point = |at: usize| [0.0, 0.0, 0.0, 0.0, 0.0, 5.0, angle(at / 8).cos(), angle(at / 8).sin()][at % 8];
    let table = Tensor::from_iter((0..800).map(|at| point(at) + 0.01 * noise[at]), &Device::Cpu)?.reshape((100, 8))?;
    let narrow = reduce(&table, 2, &mut StdRng::seed_from_u64(0))?;
    let with_the_first = narrow.matmul(&narrow.narrow(0, 0, 1)?.t()?)?.flatten_all()?.to_vec1()?;
    assert_close(&with_the_first, &(0..100).map(|row| 2.0 * angle(row).cos()).collect::<Vec<_>>(), 0.05, "product");
    assert_eq!(reduce(&table, 10, &mut StdRng::seed_from_u64(0))?.dims(), [100, 10]);
    Ok(())
}

#[test]
fn a_student_and_its_teacher_are_stored_imported_and_rolled_back_as_one() -> Result<()> {
    let folders = [TempDir::new()?, TempDir::new()?];
    let student = light_snapshot(Some(snapshot()?))?;
    let [source, store] = folders.each_ref().map(ModelStore::new);
    source.publish(&student)?;
    store.import(folders[0].path())?;
    store.publish(&light_snapshot(None)?)?;
    assert!(ModelFolder::locate(folders[1].path())?.load_version(&Options::default(), true)?.transformer.is_none());

    let version = store.roll_back(None)?;
    let loaded = ModelFolder::locate(folders[1].path())?.load_version(&Options::default(), true)?;
    let (light, teacher) = (loaded.light.unwrap(), loaded.transformer.unwrap());
    assert_eq!((light.version(), teacher.version()), (&*version, &*format!("{version}/teacher")));
    for (loaded, snapshot) in [(light, &student), (teacher, student.teacher.as_deref().unwrap())] {
        let expected = score_all(&serve(snapshot, Precision::Int8)?, &TEXTS)?;
        assert_eq!(probabilities(&score_all(&*loaded, &TEXTS)?), probabilities(&expected));
    }
    Ok(())
}

#[test]
fn a_damaged_student_is_refused_with_the_cause() -> Result<()> {
    let student = light_snapshot(Some(snapshot()?))?;
    for (file, old, new, cause) in [
        ("card.json", "\"hashed_rows\": 32768", "\"hashed_rows\": 0", "do not fit"),
        ("card.json", "\"character_rows\": 512", "\"character_rows\": 600", "should be"),
        ("card.json", "\"word_channels\"", "\"other\"", "lacks a size"),
        ("teacher/card.json", "\"format\": 4", "\"format\": 9", "teacher"),
    ] {
        let folder = TempDir::new()?;
        let store = ModelStore::new(folder.path());
        let path = store.folder(&store.publish(&student)?).join(file);
        fs::write(&path, fs::read_to_string(&path)?.replace(old, new))?;
        let error = format!("{:#}", store.pin(&store.newest()?.unwrap()).unwrap_err());
        assert!(error.contains(cause), "{error}");
        let served_alone = ModelFolder::locate(folder.path())?
            .load_version(&Options::default(), true)
            .is_ok_and(|loaded| loaded.transformer.is_none());
        assert_eq!(served_alone, cause == "teacher");
    }
    Ok(())
}
