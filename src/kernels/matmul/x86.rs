//! Training tiles for x86-64. They share one body, and differ in the vector's width and the dot product.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::tile::{Cell, ROWS, Tile};
use crate::kernels::Kernels;

/// Builds a tile if this CPU has the features.
macro_rules! tile {
    ($name:literal, $family:ident, $cell:ident, [$($feature:tt),+], [$vector:ty; $vectors:literal], $splat:ident,
     |$sum:ident, $left:ident, $right:ident| $add_dot:expr) => {{
        const COLUMNS: usize = size_of::<[$vector; $vectors]>() / size_of::<u32>();

        $(#[target_feature(enable = $feature)])+
        fn run(left: &[u32], right: &[u32], out: &mut [u32]) {
            let mut sums = [[$splat(0); $vectors]; ROWS];
            for (left, right) in left.as_chunks::<ROWS>().0.iter().zip(right.as_chunks::<COLUMNS>().0) {
                // SAFETY: both types are plain bits of one size.
                let right = unsafe { transmute::<[u32; COLUMNS], [$vector; $vectors]>(*right) };
                for row in 0..ROWS {
                    let $left = $splat(left[row] as i32);
                    for vector in 0..$vectors {
                        let ($sum, $right) = (sums[row][vector], right[vector]);
                        sums[row][vector] = $add_dot;
                    }
                }
            }
            // SAFETY: as above.
            out.copy_from_slice(&unsafe { transmute::<[[$vector; $vectors]; ROWS], [u32; ROWS * COLUMNS]>(sums) });
        }

        // SAFETY: the features that `run` is compiled for are the ones detected.
        ($(is_x86_feature_detected!($feature))&&+)
            .then(|| unsafe { Tile::new($name, Kernels::$family, Cell::$cell, COLUMNS, run) })
    }};
}

pub fn supported() -> Vec<Tile> {
    let tiles = [
        tile!(
            "AVX-512 bf16",
            Avx512,
            Bf16,
            ["avx512f", "avx512bf16"],
            [__m512i; 4],
            _mm512_set1_epi32,
            |sum, left, right| {
                // SAFETY: both types are 512 plain bits.
                let [left, right] = unsafe { transmute::<[__m512i; 2], [__m512bh; 2]>([left, right]) };
                _mm512_castps_si512(_mm512_dpbf16_ps(_mm512_castsi512_ps(sum), left, right))
            }
        ),
        tile!(
            "AVX-512 i16",
            Avx512,
            Shorts,
            ["avx512f", "avx512vnni"],
            [__m512i; 4],
            _mm512_set1_epi32,
            |sum, left, right| _mm512_dpwssd_epi32(sum, left, right)
        ),
        tile!(
            "AVX-512 BW",
            Avx512,
            Shorts,
            ["avx512f", "avx512bw"],
            [__m512i; 4],
            _mm512_set1_epi32,
            |sum, left, right| _mm512_add_epi32(sum, _mm512_madd_epi16(left, right))
        ),
        tile!("AVX2", Avx2, Shorts, ["avx2"], [__m256i; 2], _mm256_set1_epi32, |sum, left, right| _mm256_add_epi32(
            sum,
            _mm256_madd_epi16(left, right)
        )),
    ];
    tiles.into_iter().flatten().collect()
}
