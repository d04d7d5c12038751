//! What the losses' tests share.

use candle_core::{Device, Tensor, Var};

use crate::kernels::testing::{assert_close, random};
use crate::learn::data::{Instance, SpanTarget};
use crate::model;
use crate::model::testing::tiny_encoder;

pub fn logits_of<const N: usize>(probabilities: &[[f32; N]]) -> Tensor {
    Tensor::from_vec(probabilities.concat(), (probabilities.len(), N), &Device::Cpu).unwrap().log().unwrap()
}

/// Checks the gradient of a loss on a 4 × 3 matrix against central differences.
#[track_caller]
pub fn assert_gradient(loss: impl Fn(&Tensor) -> candle_core::Result<Tensor>) {
    let matrix = |values: Vec<f32>| Tensor::from_vec(values, (4, 3), &Device::Cpu).unwrap();
    let total = |x: &Tensor| loss(x).unwrap().sum_all().unwrap();
    let (start, step) = (random(12, 5), 2e-3);
    let moved = |index: usize, distance: f32| {
        let mut values = start.clone();
        values[index] += distance;
        total(&matrix(values)).to_scalar::<f32>().unwrap()
    };
    let expected: Vec<f32> = (0..12).map(|index| (moved(index, step) - moved(index, -step)) / (2.0 * step)).collect();
    let x = Var::from_tensor(&matrix(start.clone())).unwrap();
    let gradient = total(&x).backward().unwrap().get(&x).unwrap().flatten_all().unwrap().to_vec1().unwrap();
    assert_close(&gradient, &expected, 5e-3, "gradient");
}

/// `targets` point into the spans of `text`, which are in order of their first words and then of their last.
pub fn instance_of(text: &str, targets: Vec<(usize, SpanTarget)>) -> Instance {
    let encoder = tiny_encoder("bert", &[]);
    let (definition, _) = model::load_encoder(encoder.path().to_str().unwrap(), 4, &mut rand::rng()).unwrap();
    Instance { targets, ..Instance::new(definition.split(text).unwrap().remove(0)) }
}
