//! The two linear fits of an exit: a probe by logistic regression, and a bypass by ridge regression.

use crate::kernels::{Matrix, multiply_f32, rowwise};
use crate::learn::logistic::{Logistic, Rows};
use crate::model::Bypass;
use crate::runtime::cores;

const PROBE_PENALTY: f32 = 0.04;
const PROBE_STEPS: usize = 25;
/// As a share of the median channel's variance.
const RIDGE: f32 = 0.3;
const LEAST_DEVIATION: f32 = 1e-3;

/// Takes each column's mean out of `rows`, and returns the means.
fn centre(rows: &mut [f32], width: usize) -> Vec<f32> {
    let count = (rows.len() / width) as f32;
    let negated = Vec::from_iter(rowwise::column_sums(rows, width).iter().map(|sum| -sum / count));
    rows.chunks_exact_mut(width).for_each(|row| rowwise::add(row, &negated));
    negated.iter().map(|negated| -negated).collect()
}

fn deviations(centred: &[f32], width: usize) -> Vec<f32> {
    let mut squares = vec![0.0; width];
    for row in centred.chunks_exact(width) {
        squares.iter_mut().zip(row).for_each(|(sum, x)| *sum += x * x);
    }
    let count = (centred.len() / width) as f32;
    squares.iter().map(|sum| (sum / count).sqrt().max(LEAST_DEVIATION)).collect()
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    rowwise::sum_of(a, b, |a, b| a * b)
}

/// The weights and the bias of the log odds that a row of `features` is positive.
pub fn probe(mut features: Vec<f32>, is_positive: &[bool]) -> (Vec<f32>, f32) {
    let width = features.len() / is_positive.len();
    let means = centre(&mut features, width);
    let deviations = deviations(&features, width);
    let standardise = |row: &mut [f32]| row.iter_mut().zip(&deviations).for_each(|(x, deviation)| *x /= deviation);
    features.chunks_exact_mut(width).for_each(standardise);

    let classes = is_positive.iter().map(|&is_positive| usize::from(is_positive)).collect();
    let mut model = Logistic::new(width, 2);
    model.fit(&Rows { features, classes, weights: vec![1.0; is_positive.len()] }, PROBE_PENALTY, PROBE_STEPS);
    let (mut weights, bias) = model.log_odds(1, 0);
    standardise(&mut weights);
    let bias = bias - dot(&weights, &means);
    (weights, bias)
}

/// The linear map from each row of `inputs` to what must be added to it to give that of `outputs`.
pub fn bypass(mut inputs: Vec<f32>, mut outputs: Vec<f32>, width: usize) -> Bypass {
    outputs.iter_mut().zip(&inputs).for_each(|(output, input)| *output -= input);
    let (input_mean, mut bias) = (centre(&mut inputs, width), centre(&mut outputs, width));
    let input_deviation = deviations(&inputs, width);

    // The normal equations: the inputs' covariance, and beside it that with the outputs.
    let mut equations = vec![0.0; 2 * width * width];
    let (transposed, scale) = (Matrix::new(&inputs, width).transposed(), width as f32 / inputs.len() as f32);
    for (right, column) in [(&inputs, 0), (&outputs, width)] {
        cores::give_way();
        multiply_f32(transposed, Matrix::new(right, width), scale, &mut equations[column..], 2 * width);
    }
    let median = *input_deviation.clone().select_nth_unstable_by(width / 2, f32::total_cmp).1;
    equations.iter_mut().step_by(2 * width + 1).for_each(|diagonal| *diagonal += RIDGE * median * median);
    let solved = solve(equations.into_iter().map(f64::from).collect(), width);

    let column = |output: usize| solved[width + output..].iter().step_by(2 * width).map(|&x| x as f32);
    let weight = Vec::from_iter((0..width).flat_map(column));
    bias.iter_mut().zip(weight.chunks_exact(width)).for_each(|(bias, row)| *bias -= dot(row, &input_mean));
    Bypass { weight, bias, input_mean, input_deviation }
}

/// Gauss-Jordan elimination, which turns `[A B]` into `[I A⁻¹B]`. `A` is positive definite, so it needs no pivoting.
fn solve(mut equations: Vec<f64>, size: usize) -> Vec<f64> {
    let step = equations.len() / size;
    for index in 0..size {
        cores::give_way();
        let diagonal = equations[index * step + index];
        let pivot = Vec::from_iter(equations[index * step..][index..step].iter().map(|x| x / diagonal));
        for row in equations.chunks_exact_mut(step) {
            let factor = row[index];
            row[index..].iter_mut().zip(&pivot).for_each(|(x, pivot)| *x -= factor * pivot);
        }
        equations[index * step..][index..step].copy_from_slice(&pivot);
    }
    equations
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::{assert_close, random};

    #[test]
    fn a_bypass_finds_a_linear_layer_shrunk_by_the_ridge() {
        // Two channels of variance 1 that vary apart, about means of 5 and 0.
        let inputs = [[4.0, -1.0], [4.0, 1.0], [6.0, -1.0], [6.0, 1.0]];
        let outputs = inputs.map(|[a, b]| [a + (2.0 * b + 7.0), b + (a - 5.0) - b]);
        let found = bypass(inputs.concat(), outputs.concat(), 2);
        let shrunk = 1.0 / (1.0 + RIDGE);
        assert_close(&found.weight, &[0.0, 2.0 * shrunk, shrunk, -shrunk], 1e-5, "weight");
        assert_close(&found.bias, &[7.0, -5.0 * shrunk], 1e-5, "bias");
    }

    #[test]
    fn elimination_solves_equations_that_depend_on_each_other() {
        let solved = solve(vec![4.0, 2.0, 8.0, 2.0, 3.0, 8.0], 2);
        assert_eq!(solved, [1.0, 0.0, 1.0, 0.0, 1.0, 2.0]);
    }

    #[test]
    fn a_probe_reads_features_as_they_are_whatever_their_scale() {
        let noise = random(400, 1);
        let features = Vec::from_iter(noise.chunks(2).flat_map(|row| [300.0 * row[0], 9.0 + 0.1 * row[1]]));
        let is_positive = Vec::from_iter(noise.chunks(2).map(|row| row[1] > 0.0));
        let (weights, bias) = probe(features, &is_positive);
        assert!(dot(&weights, &[250.0, 9.08]) + bias > 2.0 && dot(&weights, &[250.0, 8.92]) + bias < -2.0);
    }
}
