//! Int8 tiles for 64-bit Arm: one on the dot product instruction, and one for the older cores that lack it.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use super::quantise::CELLS;
use super::tile::{Inputs, Int8Tile, Outputs, ROWS, Sums, WEIGHT_CELLS};
use crate::kernels::Kernels;

/// Vectors of four columns in each tile. Either way its sums take 24 of the 32 registers.
const DOT_VECTORS: usize = 4;
const WIDENING_VECTORS: usize = 2;

type Group<const VECTORS: usize> = [[[u32; 4]; VECTORS]; WEIGHT_CELLS];

pub fn supported() -> Vec<Int8Tile> {
    // SAFETY: the features that each tile is compiled for are the ones detected.
    let tile =
        |name, vectors: usize, run| unsafe { Int8Tile::new(name, Kernels::Neon, Sums::Signed, 4 * vectors, run) };
    let dot = is_aarch64_feature_detected!("dotprod").then(|| tile("NEON dot product", DOT_VECTORS, by_dot_product));
    let widening = is_aarch64_feature_detected!("neon").then(|| tile("NEON", WIDENING_VECTORS, by_widening));
    dot.into_iter().chain(widening).collect()
}

#[inline(always)]
fn groups<const VECTORS: usize>(weights: &[u32]) -> &[Group<VECTORS>] {
    weights.as_chunks().0.as_chunks().0.as_chunks().0
}

#[inline(always)]
fn bytes(cells: [u32; 4]) -> int8x16_t {
    // SAFETY: here and in the other transmutes of this file, both types are 128 plain bits.
    unsafe { transmute::<[u32; 4], int8x16_t>(cells) }
}

#[inline]
#[target_feature(enable = "neon")]
fn add_scaled(outputs: &mut [f32], sums: int32x4_t, scales: [u32; 4], scale: f32) {
    let outputs = outputs.first_chunk_mut().expect("a tile lies within a group");
    let scaled = vmulq_f32(vcvtq_f32_s32(sums), vreinterpretq_f32_s8(bytes(scales)));
    // SAFETY: see `bytes`.
    unsafe {
        let total = vfmaq_n_f32(transmute::<[f32; 4], float32x4_t>(*outputs), scaled, scale);
        *outputs = transmute::<float32x4_t, [f32; 4]>(total);
    }
}

/// Adds the products of the input's cell number `CELL` to the sums of each row.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn add_dots<const CELL: usize>(
    sums: &mut [[int32x4_t; DOT_VECTORS]; ROWS],
    inputs: &[int8x16_t; ROWS],
    weights: &[[u32; 4]; DOT_VECTORS],
) {
    for (vector, &weights) in weights.iter().enumerate() {
        for (sums, &input) in sums.iter_mut().zip(inputs) {
            // SAFETY: it reads and writes these registers alone. Its intrinsic is not stable. Not marking it pure
            // keeps this order, which just fits the registers.
            unsafe {
                asm!(
                    "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]",
                    inout(vreg) sums[vector], in(vreg) bytes(weights), in(vreg) input, const CELL,
                    options(nomem, nostack, preserves_flags),
                );
            }
        }
    }
}

#[target_feature(enable = "neon,dotprod")]
fn by_dot_product(inputs: &[Inputs], weights: &[u32], outputs: &mut Outputs, first_column: usize) {
    for (inputs, [_, scales, cells @ ..]) in inputs.iter().zip(groups::<DOT_VECTORS>(weights)) {
        let mut sums = [[vdupq_n_s32(0); DOT_VECTORS]; ROWS];
        for (index, weights) in cells.as_chunks::<4>().0.iter().enumerate() {
            let rows = std::array::from_fn(|row| bytes(inputs.levels[row].as_chunks().0[index]));
            add_dots::<0>(&mut sums, &rows, &weights[0]);
            add_dots::<1>(&mut sums, &rows, &weights[1]);
            add_dots::<2>(&mut sums, &rows, &weights[2]);
            add_dots::<3>(&mut sums, &rows, &weights[3]);
        }
        for row in 0..ROWS {
            for vector in 0..DOT_VECTORS {
                let outputs = &mut outputs[row][first_column + 4 * vector..];
                add_scaled(outputs, sums[row][vector], scales[vector], inputs.scales[row]);
            }
        }
    }
}

/// Each byte of a cell has a 16-bit sum. That covers part of a half, so it fits as the half's does.
#[target_feature(enable = "neon")]
fn by_widening(inputs: &[Inputs], weights: &[u32], outputs: &mut Outputs, first_column: usize) {
    for (inputs, [_, scales, cells @ ..]) in inputs.iter().zip(groups::<WIDENING_VECTORS>(weights)) {
        let mut sums = [[[vdupq_n_s16(0); 2]; WIDENING_VECTORS]; ROWS];
        for cell in 0..CELLS {
            for (sums, levels) in sums.iter_mut().zip(&inputs.levels) {
                let input = vreinterpretq_s8_u32(vdupq_n_u32(levels[cell]));
                for ([low, high], &weights) in sums.iter_mut().zip(&cells[cell]) {
                    *low = vmlal_s8(*low, vget_low_s8(input), vget_low_s8(bytes(weights)));
                    *high = vmlal_high_s8(*high, input, bytes(weights));
                }
            }
        }
        for row in 0..ROWS {
            for (vector, [low, high]) in sums[row].into_iter().enumerate() {
                let sums = vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high));
                add_scaled(&mut outputs[row][first_column + 4 * vector..], sums, scales[vector], inputs.scales[row]);
            }
        }
    }
}

/// Asks for `cells` to be brought near the core, without waiting for them.
#[inline(always)]
pub fn prefetch(cells: &[u32]) {
    for line in cells.chunks(16) {
        // SAFETY: every 64-bit Arm has this instruction, and it changes nothing that a program can see.
        unsafe { asm!("prfm pldl2keep, [{}]", in(reg) line.as_ptr(), options(readonly, nostack, preserves_flags)) }
    }
}
