use std::fs;

use anyhow::bail;
use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use candle_transformers::models::{bert, distilbert, xlm_roberta};

use super::*;
use crate::kernels::gpu::{Operation, emulator};
use crate::kernels::testing::{assert_close, random};
use crate::kernels::{Kernels, Products};
use crate::model::backend::cpu::Cpu;
use crate::model::backend::gpu::Gpu;
use crate::model::backend::{Backward, TensorDevice};
use crate::model::encoder::{Encode, TransformerEncoder};
use crate::model::testing::{emulated, stand_in, tiny_encoder};
use crate::model::tests::{TEXTS, batch_of, load_named, snapshot};
use crate::model::{CLASS_LAYERS, Snapshot, fetch_encoder};

fn cpu() -> ComputeBackend {
    ComputeBackend::cpu(Products::F32)
}

fn half() -> ComputeBackend {
    stand_in(true, usize::MAX)
}

fn place(weights: &Weights, backend: &dyn TensorDevice) -> Result<Weights> {
    let mut placed = Weights::default();
    for (name, weight) in &weights.0 {
        placed.insert(name, backend.place(weight)?);
    }
    Ok(placed)
}

/// The back end's name, and the transformer's output on it.
fn word_states<B: Backward + TensorDevice>(
    backend: B,
    shape: &Shape,
    weights: &Weights,
    batch: &Batch,
) -> Result<(&'static str, Vec<f32>)> {
    let Encoder::Transformer(sizes) = shape.encoder else { bail!("the encoder is no transformer") };
    let weights = place(weights, &backend)?;
    let loader = TensorLoader { weights: &weights, gradients: &Weights::default(), purpose: Purpose::Serving };
    let (states, _) = TransformerEncoder::<B>::load(shape, sizes, &loader)?.forward(&backend, batch, None)?;
    Ok((backend.name(), backend.to_tensor(&states)?.flatten_all()?.to_vec1()?))
}

fn assert_agrees_with_candle_transformers(name: &str, family: &str, tolerance: f32) -> Result<()> {
    let checkpoint = fetch_encoder(name)?.weights.remove(0);
    let config = checkpoint.with_file_name("config.json");
    let mut config: serde_json::Value = serde_json::from_slice(&fs::read(config)?)?;
    config["position_embedding_type"] = "absolute".into();
    let stock = VarBuilder::from_buffered_safetensors(fs::read(checkpoint)?, DType::F32, &Device::Cpu)?.pp(family);
    let (definition, weights) = load_named(name)?;
    let mut batch = batch_of(&definition, &TEXTS)?;

    let mut expected = Vec::new();
    for sequence in &batch.sequences {
        let ids = Tensor::new(&batch.tokens[sequence.clone()], &Device::Cpu)?.unsqueeze(0)?;
        let zeros = ids.zeros_like()?;
        let ones = ids.ones_like()?;
        let config = config.clone();
        let stock = stock.clone();
        let states = match family {
            "bert" => bert::BertModel::load(stock, &serde_json::from_value(config)?)?.forward(&ids, &zeros, None)?,
            "roberta" => xlm_roberta::XLMRobertaModel::new(&serde_json::from_value(config)?, stock)?
                .forward(&ids, &ones, &zeros, None, None, None)?,
            _ => distilbert::DistilBertModel::load(stock, &serde_json::from_value(config)?)?
                .forward(&ids, &zeros.to_dtype(DType::U8)?)?,
        };
        expected.extend(states.flatten_all()?.to_vec1::<f32>()?);
    }
    // Every token is taken for a word, so that each one's state is compared.
    batch.starts = (0..batch.tokens.len() as u32).collect();
    let gpu = |dtype, is_fused: bool| Gpu::new(Device::Cpu, dtype, is_fused.then(|| emulator::kernels(dtype)));
    for ((backend, states), tolerance) in [
        (word_states(Cpu::new(Products::F32), &definition.shape, &weights, &batch)?, tolerance),
        (word_states(gpu(DType::F32, false), &definition.shape, &weights, &batch)?, tolerance),
        (word_states(gpu(DType::BF16, false), &definition.shape, &weights, &batch)?, 0.05),
        (word_states(gpu(DType::F32, true), &definition.shape, &weights, &batch)?, tolerance.max(1e-4)),
        (word_states(gpu(DType::BF16, true), &definition.shape, &weights, &batch)?, 0.05),
    ] {
        assert_close(&states, &expected, tolerance, &format!("{name} on {backend}"));
    }
    Ok(())
}

#[test]
fn the_forward_pass_agrees_with_candle_transformers() -> Result<()> {
    // Its DistilBERT approximates GELU with tanh, which the published model does not.
    for (family, tolerance) in [("bert", 1e-5), ("roberta", 1e-5), ("distilbert", 1e-3)] {
        assert_agrees_with_candle_transformers(tiny_encoder(family, &[]).path().to_str().unwrap(), family, tolerance)?;
    }
    Ok(())
}

#[test]
#[ignore = "downloads 600 MB from the hub"]
fn published_encoders_agree_with_candle_transformers() -> Result<()> {
    assert_agrees_with_candle_transformers("distilbert/distilroberta-base", "roberta", 1e-4)?;
    assert_agrees_with_candle_transformers("distilbert/distilbert-base-cased", "distilbert", 2e-3)
}

/// A loss with dropout, and its gradients for the head and for the encoder's layers from `lowest` up.
fn learn(model: &Snapshot, backend: &ComputeBackend, lowest: usize) -> Result<(Learned, Weights)> {
    let shape = &model.definition.shape;
    let mut gradients = Weights::default();
    for (name, dimensions) in shape.tensors(2) {
        if name.starts_with("head.") || (lowest..shape.layers()).any(|n| name.starts_with(&format!("layers.{n}."))) {
            // Whatever is not overwritten will show.
            gradients.insert(
                name,
                Tensor::full(f32::NAN, dimensions, &Device::Cpu)?.contiguous()?.to_dtype(backend.dtype())?,
            );
        }
    }
    let network = Network { shape, weights: &place(&model.weights, &**backend)?, backend };
    // More tokens than one thread takes at a time.
    let batch = batch_of(&model.definition, &[TEXTS[0], TEXTS[1], TEXTS[2], "So on, and so on"])?;
    let learned = network.learn(&batch, &Dropout::new(7), &gradients, |states, classifier| {
        let logits = classifier.logits(states)?;
        Ok((Tensor::from_vec(random(logits.elem_count(), 3), logits.shape(), &Device::Cpu)? * logits)?.sum_all()?)
    })?;
    let written = gradients.0.into_iter().filter(|(name, _)| !learned.idle.iter().any(|idle| name.starts_with(idle)));
    let widened = written.map(|(name, gradient)| Ok((name, gradient.to_dtype(DType::F32)?))).collect::<Result<_>>()?;
    Ok((learned, Weights(widened)))
}

#[test]
fn every_variable_gets_the_gradient_that_finite_differences_give() -> Result<()> {
    let model = snapshot()?;
    let (learned, gradients) = learn(&model, &cpu(), 0)?;
    assert_eq!((learned.idle, gradients.len()), (vec![CLASS_LAYERS[1]], 2 * 12 + 9));
    for (name, gradient) in &gradients.0 {
        let own = (gradient / f64::from(gradient.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>()?))?;
        let other = Tensor::from_vec(random(gradient.elem_count(), 4), gradient.shape(), &Device::Cpu)?;
        // The second direction would show a part of the gradient that is missing.
        for direction in [own.clone(), (own + (other / (gradient.elem_count() as f64).sqrt())?)?] {
            let moved = |distance: f64| {
                let mut model = model.clone();
                model.weights.insert(name, (model.weights.get(name)? + (&direction * distance)?)?);
                anyhow::Ok(learn(&model, &cpu(), 2)?.0.loss)
            };
            let slope = (gradient * &direction)?.sum_all()?.to_scalar::<f32>()?;
            assert_close(&[(moved(0.01)? - moved(-0.01)?) / 0.02], &[slope], 0.01, name);
        }
    }
    Ok(())
}

#[test]
fn all_back_ends_give_the_same_gradients_however_many_layers_learn() -> Result<()> {
    let model = snapshot()?;
    let (_, expected) = learn(&model, &cpu(), 0)?;
    let narrow = ComputeBackend::cpu(Kernels::Auto.for_training());
    for (backend, tolerance) in [
        (cpu(), 0.0),
        (stand_in(false, usize::MAX), 1e-4),
        (narrow, 0.05),
        (half(), 0.08),
        (emulated(false), 1e-4),
        (emulated(true), 0.08),
    ] {
        for lowest in 0..=2 {
            let (_, gradients) = learn(&model, &backend, lowest)?;
            assert_eq!(gradients.len(), (2 - lowest) * 12 + 9);
            for name in gradients.0.keys() {
                let what = format!("{name} on {}", backend.name());
                assert_close(&gradients.values(name)?, &expected.values(name)?, tolerance, &what);
            }
        }
        // Had a kernel failed, candle's operations would have given the right gradients.
        if let Some(kernels) = backend.as_gpu().and_then(|gpu| gpu.kernels()) {
            assert!(Operation::NAMED.iter().all(|&(operation, _)| kernels.status(operation).is_ok()));
        }
    }
    Ok(())
}
