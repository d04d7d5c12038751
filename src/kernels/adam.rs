//! AdamW and the moving average of the weights, in one pass over memory.

use multiversion::multiversion;
use rayon::prelude::*;

use super::rowwise::sum_of;
use crate::runtime::cores;

pub const MOMENTUM: f32 = 0.9;
pub const SQUARE_MOMENTUM: f32 = 0.999;
const CHUNK: usize = 1 << 14;

/// One step's factors, with Adam's bias corrections folded in.
#[derive(Clone, Copy)]
pub struct Step {
    /// Scales the gradient, to clip it.
    pub clip: f32,
    pub rate: f32,
    pub epsilon: f32,
    /// What weight decay leaves of a weight.
    pub retained: f32,
    /// The new weights' share in the average.
    pub blend: f32,
}

impl Step {
    pub fn apply(
        self,
        gradient: &[f32],
        weights: &mut [f32],
        mean: &mut [f32],
        square: &mut [f32],
        average: &mut [f32],
    ) {
        let [weights, mean, square, average] = [weights, mean, square, average].map(|all| all.par_chunks_mut(CHUNK));
        (gradient.par_chunks(CHUNK), weights, mean, square, average).into_par_iter().for_each(
            |(gradient, weights, mean, square, average)| {
                cores::give_way();
                update(self, gradient, weights, mean, square, average);
            },
        );
    }
}

/// The moments of a row that is seldom looked up would fade into subnormal numbers, which are slow.
#[inline(always)]
fn flushed(x: f32) -> f32 {
    if x.abs() < 1e-30 { 0.0 } else { x }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn update(
    step: Step,
    gradient: &[f32],
    weights: &mut [f32],
    mean: &mut [f32],
    square: &mut [f32],
    average: &mut [f32],
) {
    let moments = mean.iter_mut().zip(square);
    for ((gradient, (mean, square)), (weight, average)) in
        gradient.iter().zip(moments).zip(weights.iter_mut().zip(average))
    {
        let gradient = gradient * step.clip;
        *mean = flushed(MOMENTUM * *mean + (1.0 - MOMENTUM) * gradient);
        *square = flushed(SQUARE_MOMENTUM * *square + (1.0 - SQUARE_MOMENTUM) * gradient * gradient);
        *weight = *weight * step.retained - step.rate * *mean / (square.sqrt() + step.epsilon);
        *average += step.blend * (*weight - *average);
    }
}

/// The same whatever the number of threads, so that a seed reproduces a run.
pub fn sum_of_squares(values: &[f32]) -> f32 {
    let sums: Vec<f32> = values.par_chunks(CHUNK).map(|chunk| sum_of(chunk, chunk, |a, b| a * b)).collect();
    sums.iter().sum()
}
