use super::tile::all_for_tests;
use super::*;
use crate::kernels::Matrix;
use crate::kernels::testing::{assert_close, plain_product, random};

fn apply(layer: &Int8Linear, x: &[f32], inputs: usize, rows: &mut Int8Rows) -> Vec<f32> {
    layer.begin(rows, x.len() / inputs);
    x.chunks(inputs).enumerate().for_each(|(row, values)| layer.quantise(rows, row, 0, values));
    let mut out = vec![f32::NAN; x.len() / inputs * layer.outputs];
    layer.apply(rows, |row, first, values| out[row * layer.outputs + first..][..values.len()].copy_from_slice(values));
    out
}

#[test]
fn every_tile_gives_the_same_results_and_is_close_to_f32() {
    let mut scratch = Int8Rows::default();
    for (rows, inputs, outputs) in [(13, 1290, 167), (1, 5, 9), (7, 256, 128)] {
        let x = random(rows * inputs, 1);
        let weight = random(inputs * outputs, 2);
        let bias = random(outputs, 3);
        let profile = InputProfile { mean: &vec![0.1; inputs], deviation: &vec![0.5; inputs] };
        let expected = plain_product(Matrix::new(&x, inputs), Matrix::new(&weight, inputs).transposed(), &bias);
        let mut first = None;
        for tile in all_for_tests() {
            let layer = Int8Linear::new(tile, &weight, &bias, &profile);
            let out = apply(&layer, &x, inputs, &mut scratch);
            assert_close(&out, &expected, 0.04, tile.name);
            assert_close(&out, first.get_or_insert_with(|| out.clone()), 1e-6, tile.name);
            assert_eq!(apply(&layer, &x[..inputs], inputs, &mut scratch), out[..outputs], "a row alone, {tile:?}");
            let mut later = Vec::new();
            layer.apply_from(outputs - 1, &mut scratch, |_, _, values| later.extend_from_slice(values));
            assert_eq!(later, out[(outputs - 1) / GROUP * GROUP..outputs], "the last group alone, {tile:?}");
            assert!(apply(&layer, &[], inputs, &mut scratch).is_empty());
        }
    }
}

#[test]
fn a_very_large_channel_does_not_drown_the_rest() {
    let mut x = random(8 * 64, 1);
    let mut weight = random(64 * 16, 2);
    x.iter_mut().step_by(64).for_each(|x| *x = 200.0 + 30.0 * *x);
    weight.iter_mut().step_by(64).for_each(|weight| *weight = 0.0);
    let mut mean = [0.0; 64];
    let mut deviation = [0.5; 64];
    (mean[0], deviation[0]) = (200.0, 15.0);
    let layer =
        Int8Linear::new(detected()[0], &weight, &[0.0; 16], &InputProfile { mean: &mean, deviation: &deviation });
    let expected = plain_product(Matrix::new(&x, 64), Matrix::new(&weight, 64).transposed(), &[0.0; 16]);
    assert_close(&apply(&layer, &x, 64, &mut Int8Rows::default()), &expected, 0.02, "outlier");
}

#[test]
fn a_nan_is_not_rounded_away_and_stays_in_its_row() {
    for tile in all_for_tests() {
        let layer = Int8Linear::new(tile, &[1.0; 2], &[0.0], &InputProfile { mean: &[0.0; 2], deviation: &[1.0; 2] });
        let out = apply(&layer, &[1.0, f32::NAN, 1.0, 1.0], 2, &mut Int8Rows::default());
        assert!(out[0].is_nan() && (out[1] - 2.0).abs() < 0.02, "{out:?} on {}", tile.name);
    }
}
