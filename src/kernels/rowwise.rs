//! The operations between products, on one row at a time, written so that the compiler turns them into vector code.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use multiversion::multiversion;

const LANES: usize = 16;
/// Adding this leaves a small number's nearest integer in the low bits.
const ROUNDER: f32 = 12_582_912.0;

/// The low 16 bits are those of the integer nearest to `x`. Unlike `as`, this does not saturate, and vectorises.
#[inline(always)]
pub(super) fn round_to_bits(x: f32) -> u32 {
    (x + ROUNDER).to_bits()
}

#[inline(always)]
pub fn sum_of(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let (a, a_rest) = a.as_chunks::<LANES>();
    let (b, b_rest) = b.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            sums[lane] += term(a[lane], b[lane]);
        }
    }
    a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b)).chain(sums).sum()
}

/// Comparing values as integers vectorises.
#[inline(always)]
fn maximum(values: &[f32]) -> f32 {
    let flip_negative = |bits: i32| bits ^ (bits >> 31 & i32::MAX);
    let max = values.iter().map(|x| flip_negative(x.to_bits() as i32)).fold(i32::MIN, i32::max);
    f32::from_bits(flip_negative(max) as u32)
}

/// `eˣ` for `x ≤ 0`, as a power of two times the series of the remainder. It stays clear of slow subnormal numbers.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    let x = if x < -50.0 { -50.0 } else { x };
    let rounded = x * LOG2_E + ROUNDER;
    let r = x - (rounded - ROUNDER) * std::f32::consts::LN_2;
    let series =
        1.0 + r * (1.0 + r * (1.0 / 2.0 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0))))));
    series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23)
}

/// The normal distribution's Φ(x) and density, by formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn normal(x: f32) -> (f32, f32) {
    let gaussian = exp(-0.5 * x * x);
    let t = 1.0 / (1.0 + 0.327_591_1 * FRAC_1_SQRT_2 * x.abs());
    let tail = 0.5
        * gaussian
        * t
        * (0.254_829_6 + t * (-0.284_496_72 + t * (1.421_413_8 + t * (-1.453_152_1 + t * 1.061_405_4))));
    (if x < 0.0 { tail } else { 1.0 - tail }, 0.398_942_3 * gaussian)
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn gelu(x: &[f32], out: &mut [f32]) {
    for (out, &x) in out.iter_mut().zip(x) {
        *out = x * normal(x).0;
    }
}

/// GELU to within 0.0002, which is far below the resolution of int8, at a third of the cost.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn approximate_gelu(values: &mut [f32]) {
    // Fitted to (Φ(x) − ½) / x in powers of x², and made to reach ½ at the edge.
    const EDGE: f32 = 4.0;
    const FIT: [f32; 7] =
        [2.2588218e-08, -1.5888277e-06, 4.7763897e-05, -0.00081218756, 0.008763691, -0.064554416, 0.39787027];
    for x in values {
        let bounded_below = if *x < -EDGE { -EDGE } else { *x };
        let clamped = if bounded_below > EDGE { EDGE } else { bounded_below };
        let square = clamped * clamped;
        *x = bounded_below * (0.5 + clamped * FIT[1..].iter().fold(FIT[0], |sum, term| sum * square + term));
    }
}

/// Turns the gradient of GELU's output into that of its input `x`.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn gelu_backward(x: &[f32], gradient: &mut [f32]) {
    for (gradient, &x) in gradient.iter_mut().zip(x) {
        let (cdf, density) = normal(x);
        *gradient *= cdf + x * density;
    }
}

/// A NaN stays one.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn relu(values: &mut [f32]) {
    values.iter_mut().for_each(|x| *x = if *x < 0.0 { 0.0 } else { *x });
}

#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    let decay = exp(-2.0 * x.abs());
    ((1.0 - decay) / (1.0 + decay)).copysign(x)
}

/// `x = tanh(x + a + b + c)`.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn add_and_tanh(x: &mut [f32], a: &[f32], b: &[f32], c: &[f32]) {
    for ((x, a), (b, c)) in x.iter_mut().zip(a).zip(b.iter().zip(c)) {
        *x = tanh(*x + a + b + c);
    }
}

/// Softmax of each row of `width` values.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn softmax(rows: &mut [f32], width: usize) {
    for row in rows.chunks_exact_mut(width) {
        let max = maximum(row);
        row.iter_mut().for_each(|x| *x -= max);
    }
    // One run over all rows, since each is too short to fill the vectors.
    rows.iter_mut().for_each(|x| *x = exp(*x));
    for row in rows.chunks_exact_mut(width) {
        let normaliser = 1.0 / sum_of(row, row, |x, _| x);
        row.iter_mut().for_each(|x| *x *= normaliser);
    }
}

#[derive(Clone, Copy)]
pub struct Norm<'a> {
    pub weight: &'a [f32],
    pub bias: &'a [f32],
    pub epsilon: f32,
}

/// The mean, and the inverse of the deviation.
#[inline(always)]
fn moments(x: &[f32], epsilon: f32) -> (f32, f32) {
    let mean = sum_of(x, x, |x, _| x) / x.len() as f32;
    let variance = sum_of(x, x, |x, _| (x - mean) * (x - mean)) / x.len() as f32;
    (mean, 1.0 / (variance + epsilon).sqrt())
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn add(x: &mut [f32], added: &[f32]) {
    x.iter_mut().zip(added).for_each(|(x, added)| *x += added);
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn product(a: &[f32], b: &[f32], out: &mut [f32]) {
    out.iter_mut().zip(a.iter().zip(b)).for_each(|(out, (a, b))| *out = a * b);
}

/// `x = layer_norm(x)`.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn normalise(x: &mut [f32], norm: Norm) {
    let (mean, inverse_deviation) = moments(x, norm.epsilon);
    for (x, (weight, bias)) in x.iter_mut().zip(norm.weight.iter().zip(norm.bias)) {
        *x = (*x - mean) * inverse_deviation * weight + bias;
    }
}

/// Turns the gradient of a layer norm's output into that of its input `x`, and adds this row's share to the weight's.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn norm_backward(x: &[f32], norm: Norm, gradient: &mut [f32], weight_gradient: &mut [f32]) {
    let (mean, inverse_deviation) = moments(x, norm.epsilon);
    for ((gradient, x), (weight_gradient, weight)) in
        gradient.iter_mut().zip(x).zip(weight_gradient.iter_mut().zip(norm.weight))
    {
        *weight_gradient += *gradient * (x - mean) * inverse_deviation;
        *gradient *= weight;
    }
    let shift = sum_of(gradient, x, |gradient, _| gradient) / x.len() as f32;
    let projection = sum_of(gradient, x, |gradient, x| gradient * (x - mean) * inverse_deviation) / x.len() as f32;
    for (gradient, x) in gradient.iter_mut().zip(x) {
        *gradient = (*gradient - shift - (x - mean) * inverse_deviation * projection) * inverse_deviation;
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn column_sums(rows: &[f32], width: usize) -> Vec<f32> {
    let mut sums = vec![0.0; width];
    for row in rows.chunks_exact(width) {
        sums.iter_mut().zip(row).for_each(|(sum, x)| *sum += x);
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::super::testing::{assert_close, random};
    use super::*;

    // GELU, layer norm and their gradients are compared with candle's in `model::network`.

    #[test]
    fn approximate_gelu_stays_near_the_exact_one() {
        let x: Vec<f32> = (-6000..6000).map(|n| n as f32 / 1000.0).chain([-300.0, 300.0]).collect();
        let mut approximate = x.clone();
        let mut exact = x.clone();
        approximate_gelu(&mut approximate);
        gelu(&x, &mut exact);
        for ((approximate, exact), x) in approximate.iter().zip(exact).zip(x) {
            assert!((approximate - exact).abs() < 2e-4 + 2e-6 * x.abs(), "{approximate} for {exact} at {x}");
        }
    }

    #[test]
    fn tanh_agrees_with_the_standard_one_even_far_out() {
        let sums: Vec<f32> = random(101, 1).iter().map(|x| 6.0 * x).chain([0.0, 300.0, -300.0]).collect();
        let mut x = sums.clone();
        let zeros = vec![0.0; sums.len()];
        add_and_tanh(&mut x, &sums, &zeros, &zeros);
        assert_close(&x, &sums.iter().map(|x| (2.0 * x).tanh()).collect::<Vec<_>>(), 1e-6, "tanh");
    }

    #[test]
    fn softmax_agrees_with_its_definition_on_large_values() {
        let logits: Vec<f32> = random(3 * 37, 1).iter().map(|x| 500.0 + 40.0 * x).collect();
        let plain = |row: &[f32]| {
            let total: f64 = row.iter().map(|&x| f64::from(x).exp()).sum();
            row.iter().map(|&x| (f64::from(x).exp() / total) as f32).collect::<Vec<_>>()
        };
        let mut rows = logits.clone();
        softmax(&mut rows, 37);
        assert_close(&rows, &logits.chunks(37).flat_map(plain).collect::<Vec<_>>(), 1e-5, "softmax");
    }
}
