//! Int8 tiles for x86-64. They share one body, and differ in the vector's width and the dot product.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::quantise::CELLS;
use super::tile::{Inputs, Int8Tile, Outputs, ROWS, Sums, WEIGHT_CELLS};
use crate::kernels::Kernels;

/// Builds a tile if this CPU has the features.
macro_rules! tile {
    ($name:literal, $family:ident, $sums:ident, [$($feature:tt),+], [($integers:ty, $floats:ty); $vectors:literal],
     splat: $splat:expr, add_dot: $add_dot:expr, add_scaled: $add_scaled:expr $(,)?) => {{
        const COLUMNS: usize = size_of::<[$integers; $vectors]>() / size_of::<u32>();

        $(#[target_feature(enable = $feature)])+
        fn run(inputs: &[Inputs], weights: &[u32], outputs: &mut Outputs, first_column: usize) {
            // SAFETY: here and below, both types are plain bits of one size.
            let integers = |cells| unsafe { transmute::<[u32; COLUMNS], [$integers; $vectors]>(cells) };
            let floats = |values| unsafe { transmute::<[f32; COLUMNS], [$floats; $vectors]>(values) };
            let values = |floats| unsafe { transmute::<[$floats; $vectors], [f32; COLUMNS]>(floats) };

            let groups = weights.as_chunks::<COLUMNS>().0.as_chunks::<WEIGHT_CELLS>().0;
            for (inputs, [starts, scales, cells @ ..]) in inputs.iter().zip(groups) {
                let mut sums = [integers(*starts); ROWS];
                for cell in 0..CELLS {
                    let weights = integers(cells[cell]);
                    for row in 0..ROWS {
                        let input = $splat(inputs.levels[row][cell] as i32);
                        for vector in 0..$vectors {
                            sums[row][vector] = $add_dot(sums[row][vector], input, weights[vector]);
                        }
                    }
                }
                let scales = floats(bytemuck::cast(*scales));
                for row in 0..ROWS {
                    let outputs = outputs[row][first_column..].first_chunk_mut().expect("a tile lies within a group");
                    let mut totals = floats(*outputs);
                    for vector in 0..$vectors {
                        totals[vector] = $add_scaled(totals[vector], sums[row][vector], scales[vector], inputs.scales[row]);
                    }
                    *outputs = values(totals);
                }
            }
        }

        // SAFETY: the features that `run` is compiled for are the ones detected.
        ($(is_x86_feature_detected!($feature))&&+)
            .then(|| unsafe { Int8Tile::new($name, Kernels::$family, Sums::$sums, COLUMNS, run) })
    }};
}

pub fn supported() -> Vec<Int8Tile> {
    let vnni = tile!(
        "AVX-512 VNNI", Avx512, Offset, ["avx512f", "avx512vnni"], [(__m512i, __m512); 4],
        splat: _mm512_set1_epi32,
        add_dot: _mm512_dpbusd_epi32,
        add_scaled: |total, sums, scales, scale| {
            _mm512_fmadd_ps(_mm512_mul_ps(_mm512_cvtepi32_ps(sums), scales), _mm512_set1_ps(scale), total)
        },
    );
    let avx512 = tile!(
        "AVX-512 BW", Avx512, OffsetHalves, ["avx512f", "avx512bw"], [(__m512i, __m512); 4],
        splat: _mm512_set1_epi32,
        add_dot: |halves, input, weights| _mm512_add_epi16(halves, _mm512_maddubs_epi16(input, weights)),
        add_scaled: |total, halves, scales, scale| {
            let sums = _mm512_madd_epi16(halves, _mm512_set1_epi16(1));
            _mm512_fmadd_ps(_mm512_mul_ps(_mm512_cvtepi32_ps(sums), scales), _mm512_set1_ps(scale), total)
        },
    );
    let avx2 = tile!(
        "AVX2", Avx2, OffsetHalves, ["avx2", "fma"], [(__m256i, __m256); 2],
        splat: _mm256_set1_epi32,
        add_dot: |halves, input, weights| _mm256_add_epi16(halves, _mm256_maddubs_epi16(input, weights)),
        add_scaled: |total, halves, scales, scale| {
            let sums = _mm256_madd_epi16(halves, _mm256_set1_epi16(1));
            _mm256_fmadd_ps(_mm256_mul_ps(_mm256_cvtepi32_ps(sums), scales), _mm256_set1_ps(scale), total)
        },
    );
    let ssse3 = tile!(
        "SSSE3", Ssse3, OffsetHalves, ["ssse3"], [(__m128i, __m128); 2],
        splat: _mm_set1_epi32,
        add_dot: |halves, input, weights| _mm_add_epi16(halves, _mm_maddubs_epi16(input, weights)),
        add_scaled: |total, halves, scales, scale| {
            let sums = _mm_madd_epi16(halves, _mm_set1_epi16(1));
            _mm_add_ps(_mm_mul_ps(_mm_mul_ps(_mm_cvtepi32_ps(sums), scales), _mm_set1_ps(scale)), total)
        },
    );
    [vnni, avx512, avx2, ssse3].into_iter().flatten().collect()
}

/// Asks for `cells` to be brought near the core, without waiting for them.
#[inline(always)]
pub fn prefetch(cells: &[u32]) {
    for line in cells.chunks(16) {
        // SAFETY: every x86-64 has this instruction, and it changes nothing that a program can see.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line.as_ptr().cast()) }
    }
}

#[cfg(test)]
pub mod tests {
    use std::array::from_fn;

    use super::*;

    pub fn vnni_in_plain_rust() -> Int8Tile {
        fn dot(input: i32, weights: i32) -> i32 {
            input.to_ne_bytes().iter().zip(weights.to_ne_bytes()).map(|(&x, w)| i32::from(x) * i32::from(w as i8)).sum()
        }
        let tile = tile!(
            "AVX-512 VNNI in plain Rust", Portable, Offset, ["sse2"], [([i32; 16], [f32; 16]); 4],
            splat: std::convert::identity,
            add_dot: |sums: [i32; 16], input, weights: [i32; 16]| from_fn(|n| sums[n] + dot(input, weights[n])),
            add_scaled: |total: [f32; 16], sums: [i32; 16], scales: [f32; 16], scale: f32| {
                from_fn(|n| total[n] + sums[n] as f32 * scales[n] * scale)
            },
        );
        tile.unwrap()
    }
}
