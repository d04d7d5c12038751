//! The forward pass of one attention head.
//!
//! Queries are taken sixteen at a time, one to a lane. Their softmax then needs no operation across lanes.

use multiversion::multiversion;

use crate::kernels::Matrix;
use crate::kernels::block::{self, LANES, Lanes, ROWS};
use crate::kernels::rowwise::exp;

/// Writes a row of `out`, `out_step` apart, for each of the `wanted` rows of `queries`.
// Given AVX-512, the compiler would transpose the rows with scatters, which are slower than plain stores.
#[multiversion(targets("x86_64+avx2"))]
pub fn forward(
    parts: [Matrix; 3],
    wanted: &[usize],
    scale: f32,
    out: &mut [f32],
    out_step: usize,
    scratch: &mut Vec<f32>,
) {
    let [queries, keys, values] = parts;
    let multiply = block::best();
    let tokens = keys.rows;
    let size = keys.columns;
    let blocks = tokens.div_ceil(LANES);
    let strips = size.div_ceil(LANES);
    let needed = (blocks * size + strips * tokens + size + blocks * LANES + 1) * LANES;
    scratch.resize(needed.max(scratch.len()), 0.0);
    let start = scratch.as_ptr().align_offset(size_of::<Lanes>()).min(LANES);
    let (transposed_keys, rest) = scratch[start..].as_chunks_mut::<LANES>().0.split_at_mut(blocks * size);
    let (value_strips, rest) = rest.split_at_mut(strips * tokens);
    let (transposed_queries, weights) = rest.split_at_mut(size);

    for (block, transposed) in transposed_keys.chunks_exact_mut(size).enumerate() {
        transpose(|lane| keys.row((block * LANES + lane).min(tokens - 1)), transposed);
    }
    for token in 0..tokens {
        let (whole, rest) = values.row(token).as_chunks();
        whole.iter().enumerate().for_each(|(strip, values)| value_strips[strip * tokens + token] = *values);
        if !rest.is_empty() {
            value_strips[whole.len() * tokens + token][..rest.len()].copy_from_slice(rest);
        }
    }

    let mut sums = [[0.0; LANES]; ROWS];
    for (wanted, out) in wanted.chunks(LANES).zip(out.chunks_mut(LANES * out_step)) {
        transpose(|lane| queries.row(wanted[lane.min(wanted.len() - 1)]), transposed_queries);
        for (first, scores) in (0..tokens).step_by(ROWS).zip(weights.as_chunks_mut().0) {
            multiply(&transposed_keys[first / LANES * size..][..size], first % LANES, transposed_queries, scores);
        }
        let normalisers = exponentiate(&mut weights[..tokens], scale);
        for first in (0..wanted.len()).step_by(ROWS) {
            for (strip, values) in value_strips.chunks_exact(tokens).enumerate() {
                multiply(weights, first, values, &mut sums);
                for (lane, sums) in (first..wanted.len()).zip(&sums) {
                    let out = &mut out[lane * out_step..][strip * LANES..size];
                    match out.first_chunk_mut::<LANES>() {
                        Some(out) => *out = sums.map(|sum| sum * normalisers[lane]),
                        None => out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum * normalisers[lane]),
                    }
                }
            }
        }
    }
}

/// Gives each lane a row.
#[inline(always)]
fn transpose<'a>(row: impl Fn(usize) -> &'a [f32], transposed: &mut [Lanes]) {
    for lane in 0..LANES {
        transposed.iter_mut().zip(row(lane)).for_each(|(transposed, &x)| transposed[lane] = x);
    }
}

/// Turns scores into weights, and returns the factor that makes each lane's sum to 1.
#[inline(always)]
fn exponentiate(scores: &mut [Lanes], scale: f32) -> Lanes {
    let mut max = scores[0];
    let mut total = [0.0; LANES];
    for scores in &*scores {
        for lane in 0..LANES {
            max[lane] = if scores[lane] > max[lane] { scores[lane] } else { max[lane] };
        }
    }
    for scores in scores {
        for lane in 0..LANES {
            scores[lane] = exp((scores[lane] - max[lane]) * scale);
            total[lane] += scores[lane];
        }
    }
    total.map(|total| 1.0 / total)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::rowwise::softmax;
    use crate::kernels::testing::{assert_close, plain_product, random};

    #[test]
    fn a_head_agrees_with_its_definition_at_every_size() {
        let mut scratch = vec![f32::NAN; 999];
        for (tokens, size) in [(1, 1), (3, 8), (16, 64), (37, 26), (70, 32)] {
            let all = [1, 2, 3].map(|seed| random(tokens * size, seed));
            let [queries, keys, values] = all.each_ref().map(|part| Matrix::new(part, size));
            let mut weights = plain_product(queries, keys.transposed(), &vec![0.0; tokens]);
            weights.iter_mut().for_each(|score| *score *= 3.0);
            softmax(&mut weights, tokens);
            let expected = plain_product(Matrix::new(&weights, tokens), values, &vec![0.0; size]);
            for every in [1, 3] {
                let wanted: Vec<usize> = (0..tokens).step_by(every).collect();
                let mut out = vec![0.0; wanted.len() * size];
                forward([queries, keys, values], &wanted, 3.0, &mut out, size, &mut scratch);
                let expected: Vec<f32> = expected.chunks(size).step_by(every).flatten().copied().collect();
                assert_close(&out, &expected, 1e-5, "attention");
            }
        }
    }
}
