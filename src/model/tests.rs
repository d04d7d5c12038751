use anyhow::Result;
use candle_core::{Device, Tensor};
use rand::prelude::*;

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
        definition.split(text)?.iter().for_each(|window| batch.push(window, window.spans()));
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
    Ok(Snapshot::untrained(definition, weights))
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

/// Every word that may exit does so, or none, before each of `layers`.
fn with_exits(layers: std::ops::Range<usize>, probe_bias: f32) -> Result<Snapshot> {
    let mut snapshot = snapshot()?;
    let width = snapshot.definition.shape.width;
    for layer in layers {
        let [bias, input_mean, input_deviation] = [0.0, 0.0, 1.0].map(|value| vec![value; width]);
        let bypass = Bypass { weight: vec![0.0; width * width], bias, input_mean, input_deviation };
        let exit = ExitWeights { layer, probe: vec![0.0; width], probe_bias, bypass: Some(bypass) };
        exit.add_to(&mut snapshot.weights)?;
    }
    Ok(snapshot)
}

#[test]
fn words_that_exit_before_the_top_layer_lose_their_spans_and_change_no_wanted_one() -> Result<()> {
    let whole = serve(&snapshot()?, Precision::Int8)?;
    let wanted = [ByteSpan { start: 4, end: 16 }];
    let queries = [Query { text: TEXTS[2], wanted: &[] }, Query { text: TEXTS[0], wanted: &wanted }];
    let margins = |logits: &TextLogits| logits.spans.iter().find(|one| one.span == wanted[0]).unwrap().margins.clone();
    let expected = whole.logits(&queries)?;

    let found = serve(&with_exits(1..2, -1.0)?, Precision::Int8)?.logits(&queries)?;
    assert!(found[0].spans.is_empty() && found[1].spans.iter().all(|one| wanted[0].contains(one.span)));
    assert_close(&margins(&found[1]), &margins(&expected[1]), 1e-5, "margin");

    let none_exits = serve(&with_exits(1..2, 1.0)?, Precision::Int8)?;
    assert_eq!(probabilities(&none_exits.score(&queries)?), probabilities(&whole.score(&queries)?));
    Ok(())
}

#[test]
fn exits_hide_no_broken_weights_and_do_not_depend_on_the_batch() -> Result<()> {
    let mut snapshot = with_exits(0..2, 0.0)?;
    let width = snapshot.definition.shape.width;
    snapshot.weights.insert("exits.0.probe.weight", Tensor::new(random(width, 5), &Device::Cpu)?);
    let long = "many words here ".repeat(50);
    let queries = [&long, "", TEXTS[1], TEXTS[0]].map(|text| Query { text, wanted: &[] });
    let model = serve(&snapshot, Precision::Int8)?;
    let alone = probabilities(&model.score(&queries[3..])?);
    assert!(!alone.is_empty());
    assert_eq!(probabilities(&model.score(&queries)?[3..]), alone);

    let mut broken = with_exits(1..2, -1.0)?;
    broken.weights.insert("layers.0.up.bias", (broken.weights.get("layers.0.up.bias")? * f64::NAN)?);
    let scores = probabilities(&serve(&broken, Precision::Int8)?.score(&queries[3..])?);
    assert!(!scores.is_empty() && scores.iter().all(|score| score.is_nan()));

    let error = serve(&with_exits(0..1, 0.0)?, Precision::Int8).err().unwrap();
    assert!(error.to_string().contains("exits.1.probe.weight is missing"), "{error}");
    Ok(())
}
