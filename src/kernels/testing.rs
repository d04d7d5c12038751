//! What the numerical tests share.

use rand::prelude::*;

use super::Matrix;

/// Values from -1 to 1.
pub fn random(count: usize, seed: u64) -> Vec<f32> {
    let mut rng = StdRng::seed_from_u64(seed);
    (0..count).map(|_| rng.random_range(-1.0..1.0)).collect()
}

/// `tolerance` is a share of the largest expected value.
#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    let allowed = tolerance * expected.iter().fold(1e-6_f32, |largest, x| largest.max(x.abs()));
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= allowed, "{what}[{index}] is {actual}, not {expected} ± {allowed}");
    }
}

pub(super) fn plain_product(left: Matrix, right: Matrix, bias: &[f32]) -> Vec<f32> {
    let at =
        |matrix: Matrix, row: usize, column: usize| matrix.values[row * matrix.row_step + column * matrix.column_step];
    let dot = |row, column| (0..left.columns).map(|k| at(left, row, k) * at(right, k, column)).sum::<f32>();
    (0..left.rows).flat_map(|row| (0..right.columns).map(move |column| dot(row, column) + bias[column])).collect()
}
