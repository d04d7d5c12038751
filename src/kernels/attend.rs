//! The forward pass of one attention head.
//!
//! Queries are taken sixteen at a time, one to a lane. Their softmax then runs down the lanes, with no step across them.

use multiversion::multiversion;

use super::Matrix;
use super::block::{self, LANES, Lanes, ROWS};
use super::steps::exp;

/// Writes a row of `out`, `out_step` apart, for each of the `wanted` rows of `queries`.
// Given AVX-512, the compiler would turn the rows with scatters, which are slower than plain stores.
#[multiversion(targets("x86_64+avx2"))]
pub fn head(
    parts: [Matrix; 3],
    wanted: &[usize],
    scale: f32,
    out: &mut [f32],
    out_step: usize,
    scratch: &mut Vec<f32>,
) {
    let ([queries, keys, values], multiply) = (parts, block::best());
    let (tokens, size) = (keys.rows, keys.columns);
    let (blocks, strips) = (tokens.div_ceil(LANES), size.div_ceil(LANES));
    let needed = (blocks * size + strips * tokens + size + blocks * LANES + 1) * LANES;
    scratch.resize(needed.max(scratch.len()), 0.0);
    let start = scratch.as_ptr().align_offset(size_of::<Lanes>()).min(LANES);
    let (turned_keys, rest) = scratch[start..].as_chunks_mut::<LANES>().0.split_at_mut(blocks * size);
    let (value_strips, rest) = rest.split_at_mut(strips * tokens);
    let (turned_queries, weights) = rest.split_at_mut(size);

    for (block, turned) in turned_keys.chunks_exact_mut(size).enumerate() {
        turn(|lane| keys.row((block * LANES + lane).min(tokens - 1)), turned);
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
        turn(|lane| queries.row(wanted[lane.min(wanted.len() - 1)]), turned_queries);
        for (first, scores) in (0..tokens).step_by(ROWS).zip(weights.as_chunks_mut().0) {
            multiply(&turned_keys[first / LANES * size..][..size], first % LANES, turned_queries, scores);
        }
        let shares = exponentiate(&mut weights[..tokens], scale);
        for first in (0..wanted.len()).step_by(ROWS) {
            for (strip, values) in value_strips.chunks_exact(tokens).enumerate() {
                multiply(weights, first, values, &mut sums);
                for (lane, sums) in (first..wanted.len()).zip(&sums) {
                    let out = &mut out[lane * out_step..][strip * LANES..size];
                    match out.first_chunk_mut::<LANES>() {
                        Some(out) => *out = sums.map(|sum| sum * shares[lane]),
                        None => out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum * shares[lane]),
                    }
                }
            }
        }
    }
}

/// Gives each lane a row.
#[inline(always)]
fn turn<'a>(row: impl Fn(usize) -> &'a [f32], turned: &mut [Lanes]) {
    for lane in 0..LANES {
        turned.iter_mut().zip(row(lane)).for_each(|(turned, &x)| turned[lane] = x);
    }
}

/// Turns scores into weights, and returns the factor that makes each lane's sum to 1.
#[inline(always)]
fn exponentiate(scores: &mut [Lanes], scale: f32) -> Lanes {
    let (mut most, mut total) = (scores[0], [0.0; LANES]);
    for scores in &*scores {
        for lane in 0..LANES {
            most[lane] = if scores[lane] > most[lane] { scores[lane] } else { most[lane] };
        }
    }
    for scores in scores {
        for lane in 0..LANES {
            scores[lane] = exp((scores[lane] - most[lane]) * scale);
            total[lane] += scores[lane];
        }
    }
    total.map(|total| 1.0 / total)
}

#[cfg(test)]
mod tests {
    use super::super::steps::softmax;
    use super::super::testing::{assert_close, plain_product, random};
    use super::*;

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
                head([queries, keys, values], &wanted, 3.0, &mut out, size, &mut scratch);
                let expected: Vec<f32> = expected.chunks(size).step_by(every).flatten().copied().collect();
                assert_close(&out, &expected, 1e-5, "attention");
            }
        }
    }
}
