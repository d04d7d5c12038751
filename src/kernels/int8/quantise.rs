//! Quantises values to 8-bit levels, a group at a time, so that no tile's sums can overflow.
//!
//! AVX2 multiplies bytes twice as fast if it may add the products up in 16 bits. It then keeps two sums for a group:
//! one of the first two bytes of every four, and one of the other two. Each such half is scaled to a Euclidean length
//! of at most 181, so by the Cauchy-Schwarz inequality the dot product of two halves is at most 181², which fits.

use multiversion::multiversion;

use crate::kernels::rowwise::round_to_bits;

/// Values that share a scale.
pub const GROUP: usize = 128;
/// Cells of four bytes in a group.
pub const CELLS: usize = GROUP / 4;
/// 181, less what rounding 64 values can add: half a level each, so 4 in all.
const HALF_LENGTH: f32 = 176.9;
const LARGEST: f32 = 127.0;
/// Below this the squares of a group's values would vanish.
const MIN_SCALE: f32 = 1e-15;

/// Unlike `f32::max`, this keeps a NaN, which the scale then carries to the result. It also vectorises.
#[inline(always)]
fn largest_magnitude(values: impl IntoIterator<Item = f32>) -> f32 {
    f32::from_bits(values.into_iter().fold(0, |largest, x| largest.max(x.abs().to_bits())))
}

/// What one level stands for.
#[inline(always)]
fn group_scale(values: &[f32; GROUP]) -> f32 {
    let mut squares = [0.0; 16];
    for values in values.as_chunks::<16>().0 {
        for lane in 0..16 {
            squares[lane] += values[lane] * values[lane];
        }
    }
    // Kept in memory, or the compiler narrows the loop above to fit the sums below.
    let squares = std::hint::black_box(squares);
    let [a, b, c, d] = std::array::from_fn(|k| (squares[k] + squares[k + 8]) + (squares[k + 4] + squares[k + 12]));
    let length = largest_magnitude([a + b, c + d]).sqrt();
    let largest = largest_magnitude(values.iter().copied());
    largest_magnitude([length * (1.0 / HALF_LENGTH), largest * (1.0 / LARGEST), MIN_SCALE])
}

#[inline(always)]
fn round(values: &[f32; GROUP], scale: f32, zero_point: u8, levels: &mut [u8; GROUP]) {
    let inverse = 1.0 / scale;
    for (level, x) in levels.iter_mut().zip(values) {
        *level = (round_to_bits(x * inverse) as u8).wrapping_add(zero_point);
    }
}

/// Writes the levels of `(values − means) · gains`, offset by `zero_point`, and returns their scale.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn inputs(
    values: &[f32; GROUP],
    means: &[f32; GROUP],
    gains: &[f32; GROUP],
    zero_point: u8,
    levels: &mut [u8; GROUP],
) -> f32 {
    let mut balanced = [0.0; GROUP];
    for index in 0..GROUP {
        balanced[index] = (values[index] - means[index]) * gains[index];
    }
    let scale = group_scale(&balanced);
    round(&balanced, scale, zero_point, levels);
    scale
}

/// Signed levels and their scale. AVX2 saturates if two neighbours sum to more than 128, so none do.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn weights(values: &[f32; GROUP]) -> ([i8; GROUP], f32) {
    let largest_pair = largest_magnitude(values.as_chunks().0.iter().map(|[a, b]| a + b));
    let scale = largest_magnitude([group_scale(values), largest_pair * (1.0 / LARGEST)]);
    let mut levels = [0; GROUP];
    round(values, scale, 0, &mut levels);
    (bytemuck::cast(levels), scale)
}

/// Groups that reach each limit: level, lone, paired, on one half, and spread.
pub fn hard_cases() -> Vec<[f32; GROUP]> {
    let noise = |index: usize| xxhash_rust::xxh3::xxh3_64(&index.to_le_bytes()) as i16 as f32;
    let patterns: [&dyn Fn(usize) -> f32; 7] = [
        &|_| 1.0,
        &|index| f32::from(index == 5),
        &|index| f32::from(index / 2 == 2),
        &|index| f32::from(index % 4 < 2),
        &|index| 1.0 + 0.02 * f32::from(index % 3 == 0),
        &noise,
        &|index| noise(index + GROUP).powi(3),
    ];
    patterns.iter().flat_map(|value| [1.0, -1.0].map(|sign| std::array::from_fn(|at| sign * value(at)))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::random;

    fn longest_half_squared(levels: [i8; GROUP]) -> i32 {
        let half =
            |first| levels.chunks(4).flat_map(|cell| &cell[first..first + 2]).map(|&x| i32::from(x).pow(2)).sum();
        i32::max(half(0), half(2))
    }

    #[test]
    fn levels_keep_their_limits_and_stand_for_the_values() {
        let drawn = (0..300).map(|seed| {
            let values = random(GROUP, seed);
            let size = 10_f32.powi(seed as i32 % 40 - 25);
            std::array::from_fn(|index| size * values[index].powi(1 + seed as i32 % 7))
        });
        for values in hard_cases().into_iter().chain(drawn).chain([[0.0; GROUP]]) {
            let mut bytes = [0; GROUP];
            let input_scale = inputs(&values, &[0.0; GROUP], &[1.0; GROUP], 0, &mut bytes);
            let (weights, weight_scale) = weights(&values);
            assert!(weights.chunks(2).all(|pair| (i32::from(pair[0]) + i32::from(pair[1])).abs() <= 128), "{values:?}");
            for (levels, scale) in [(bytemuck::cast(bytes), input_scale), (weights, weight_scale)] {
                assert!(longest_half_squared(levels) <= i16::MAX.into(), "{values:?}");
                assert!(levels.iter().zip(values).all(|(&level, x)| (f32::from(level) - x / scale).abs() < 0.501));
            }
        }
    }
}
