//! The products of training on the matrix unit of recent Xeons (AMX), in `bf16`.
//!
//! The work is shared out as for the vector tiles, and each sum is likewise the same on any number of threads.
#![allow(unsafe_code)]

mod squares;
mod unit;

use std::cell::RefCell;
use std::sync::LazyLock;

use rayon::prelude::*;

use super::patch::Patch;
use super::strip::prefetch;
use crate::kernels::Matrix;
use crate::kernels::verified;
use crate::runtime::cores;
use squares::{Lines, PANEL, STEP, Square};
use unit::{Sums, Unit};

/// Rows of an operand that a thread packs at a time.
const STRIP: usize = 4 * PANEL;

thread_local! {
    static LEFT: RefCell<Vec<[Square; 2]>> = RefCell::default();
    static RIGHT: RefCell<Vec<[Square; 2]>> = RefCell::default();
}

/// Proof that this process may use the unit.
#[derive(Clone, Copy, Debug)]
pub struct Amx(());

impl Amx {
    pub const NAME: &str = "AMX bf16";

    /// Whether or not it gives right sums.
    pub(super) fn supported() -> Option<Self> {
        unit::request().then_some(Self(()))
    }

    pub(super) fn detected() -> Option<Self> {
        static VERIFIED: LazyLock<Option<Amx>> = LazyLock::new(|| {
            verified(Amx::supported().into_iter().collect(), Amx::agrees_with_plain, |_| Amx::NAME).pop()
        });
        *VERIFIED
    }

    /// `right` has a row for each column of `out`.
    pub(super) fn multiply(self, left: Matrix, right: Matrix, bias: Option<&[f32]>, out: &mut [f32]) {
        let steps = left.columns.div_ceil(STEP);
        let mut kept = LEFT.take();
        let panels = panels_for(left, &mut kept);
        panels.par_chunks_mut(STRIP / PANEL * steps).enumerate().for_each(|(index, panels)| {
            self.pack(left.some_rows(index * STRIP, STRIP), Lines::Rows, panels);
        });
        Patch::cut(out, right.rows, PANEL, STRIP).into_par_iter().with_max_len(1).for_each(|patch| {
            cores::give_way();
            self.fill(patch, panels, right, bias);
        });
        LEFT.set(kept);
    }

    fn pack(self, matrix: Matrix, lines: Lines, panels: &mut [[Square; 2]]) {
        // SAFETY: `request` detected the features.
        unsafe { squares::pack(matrix, lines, panels) }
    }

    fn fill(self, mut patch: Patch, left: &[[Square; 2]], right: Matrix, bias: Option<&[f32]>) {
        let strip = right.some_rows(patch.columns().start, STRIP);
        let mut start = [0.0; STRIP];
        if let Some(bias) = bias {
            start[..strip.rows].copy_from_slice(&bias[patch.columns()]);
        }
        RIGHT.with_borrow_mut(|kept| {
            let panels = panels_for(strip, kept);
            self.pack(strip, Lines::Cells, panels);
            // SAFETY: `request` succeeded, and nothing that is called from here makes a unit.
            unsafe { multiply_panels(&Unit::claim(), left, panels, &start, &mut patch) }
        });
    }

    /// On this thread alone: one that waited for others might be handed work that waits for this check.
    fn agrees_with_plain(&self) -> bool {
        const SIDE: usize = 37;
        // Small whole numbers keep every sum exact, whatever its order.
        let values: Vec<f32> = (0..SIDE * SIDE).map(|index| (index * index % 23) as f32 - 11.0).collect();
        let matrix = Matrix::new(&values, SIDE);
        let mut kept = Vec::new();
        let mut ours = vec![0.0; SIDE * SIDE];
        let left = panels_for(matrix, &mut kept);
        self.pack(matrix, Lines::Rows, left);
        for patch in Patch::cut(&mut ours, SIDE, PANEL, STRIP) {
            self.fill(patch, left, matrix.transposed(), None);
        }
        let plain =
            |at: usize| (0..SIDE).map(|k| values[at / SIDE * SIDE + k] * values[k * SIDE + at % SIDE]).sum::<f32>();
        (0..SIDE * SIDE).all(|at| ours[at] == plain(at))
    }
}

fn panels_for<'a>(matrix: Matrix, kept: &'a mut Vec<[Square; 2]>) -> &'a mut [[Square; 2]] {
    let count = matrix.rows.div_ceil(PANEL) * matrix.columns.div_ceil(STEP);
    kept.resize(kept.len().max(count), Default::default());
    &mut kept[..count]
}

#[target_feature(enable = "avx512f")]
fn multiply_panels(unit: &Unit, left: &[[Square; 2]], right: &[[Square; 2]], bias: &[f32; STRIP], out: &mut Patch) {
    let steps = right.len() / out.columns().len().div_ceil(PANEL);
    let mut sums = Sums([[0.0; PANEL]; PANEL]);
    for top in out.rows().step_by(PANEL) {
        let left = &left[top / PANEL * steps..][..steps];
        let rows = top..out.rows().end.min(top + PANEL);
        for (panel, (right, bias)) in right.chunks_exact(steps).zip(bias.as_chunks::<PANEL>().0).enumerate() {
            for row in rows.clone() {
                prefetch::<PANEL>(out.row(row)[panel * PANEL..].as_ptr());
            }
            unit.multiply(left, right, &mut sums);
            for (row, sums) in rows.clone().zip(&sums.0) {
                let totals: [f32; PANEL] = std::array::from_fn(|column| sums[column] + bias[column]);
                let out = &mut out.row(row)[panel * PANEL..];
                match out.first_chunk_mut() {
                    Some(whole) => *whole = totals,
                    None => out.copy_from_slice(&totals[..out.len()]),
                }
            }
        }
    }
}
