//! Softmax regression with weighted rows and an L2 penalty, fitted by L-BFGS.

use std::collections::VecDeque;

use rayon::prelude::*;

use crate::kernels::{Matrix, multiply_f32, rowwise};
use crate::runtime::cores;

/// The steps that L-BFGS remembers.
const HISTORY: usize = 10;
/// Rows in one task. The tasks' sums are added in order, so that the number of cores changes nothing.
const TASK_ROWS: usize = 512;
const MOST_HALVINGS: usize = 12;

/// `features` has a row for each class in `classes`, and for each of the `weights`.
#[derive(Default)]
pub struct Rows {
    pub features: Vec<f32>,
    pub classes: Vec<usize>,
    pub weights: Vec<f32>,
}

#[derive(Clone)]
pub struct Logistic {
    width: usize,
    classes: usize,
    /// A row of weights for each class, and then the biases.
    parameters: Vec<f32>,
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add_scaled(sum: &mut [f32], scale: f32, added: &[f32]) {
    sum.iter_mut().zip(added).for_each(|(sum, added)| *sum += scale * added);
}

impl Logistic {
    pub fn new(width: usize, classes: usize) -> Self {
        Self { width, classes, parameters: vec![0.0; (width + 1) * classes] }
    }

    /// A row of logits for each row of `features`.
    pub fn logits(&self, features: &[f32]) -> Vec<f32> {
        let (weights, biases) = self.parameters.split_at(self.width * self.classes);
        let mut logits = vec![0.0; features.len() / self.width * self.classes];
        if !logits.is_empty() {
            let weights = Matrix::new(weights, self.width).transposed();
            multiply_f32(Matrix::new(features, self.width), weights, 1.0, &mut logits, self.classes);
        }
        logits.chunks_exact_mut(self.classes).for_each(|row| rowwise::add(row, biases));
        logits
    }

    /// The weights and the bias of the log odds of `class` against `other`.
    pub fn log_odds(&self, class: usize, other: usize) -> (Vec<f32>, f32) {
        let (weights, biases) = self.parameters.split_at(self.width * self.classes);
        let mut difference = weights[class * self.width..][..self.width].to_vec();
        add_scaled(&mut difference, -1.0, &weights[other * self.width..]);
        (difference, biases[class] - biases[other])
    }

    /// The weighted mean of the cross-entropy, with the penalty, and its gradient.
    fn loss(&self, rows: &Rows, penalty: f32) -> (f32, Vec<f32>) {
        let (total, size) = (rows.weights.iter().sum::<f32>(), self.width * self.classes);
        let of_task = |(features, classes, weights): (&[f32], &[usize], &[f32])| {
            cores::give_way();
            let (mut loss, mut gradient) = (0.0, vec![0.0; self.parameters.len()]);
            let mut slopes = self.logits(features);
            rowwise::softmax(&mut slopes, self.classes);
            for ((row, &class), weight) in slopes.chunks_exact_mut(self.classes).zip(classes).zip(weights) {
                loss -= weight / total * row[class].max(f32::MIN_POSITIVE).ln();
                row[class] -= 1.0;
                row.iter_mut().for_each(|slope| *slope *= weight / total);
                rowwise::add(&mut gradient[size..], row);
            }
            let slopes = Matrix::new(&slopes, self.classes).transposed();
            multiply_f32(slopes, Matrix::new(features, self.width), 1.0, &mut gradient[..size], self.width);
            (loss, gradient)
        };
        let features = rows.features.par_chunks(TASK_ROWS * self.width);
        let tasks = (features, rows.classes.par_chunks(TASK_ROWS), rows.weights.par_chunks(TASK_ROWS));

        let weights = &self.parameters[..size];
        let (mut loss, mut gradient) = (penalty / 2.0 * dot(weights, weights), vec![0.0; self.parameters.len()]);
        add_scaled(&mut gradient, penalty, weights);
        for (task_loss, task_gradient) in tasks.into_par_iter().map(of_task).collect::<Vec<_>>() {
            loss += task_loss;
            rowwise::add(&mut gradient, &task_gradient);
        }
        (loss, gradient)
    }

    /// Goes on from the present parameters.
    pub fn fit(&mut self, rows: &Rows, penalty: f32, steps: usize) {
        let (mut loss, mut gradient) = self.loss(rows, penalty);
        let mut history = VecDeque::new();
        for _ in 0..steps {
            let mut step = direction(&gradient, &history);
            let mut tries = (0..MOST_HALVINGS).map(|_| {
                let mut moved = self.clone();
                rowwise::add(&mut moved.parameters, &step);
                step.iter_mut().for_each(|part| *part /= 2.0);
                (moved.loss(rows, penalty), moved)
            });
            let Some(((next_loss, next_gradient), moved)) = tries.find(|((next, _), _)| *next < loss) else { return };
            let (mut taken, mut change) = (moved.parameters.clone(), next_gradient.clone());
            add_scaled(&mut taken, -1.0, &self.parameters);
            add_scaled(&mut change, -1.0, &gradient);
            if dot(&taken, &change) > 0.0 {
                history.push_front((taken, change));
                history.truncate(HISTORY);
            }
            (*self, loss, gradient) = (moved, next_loss, next_gradient);
        }
    }
}

/// `history` has the latest steps first, each with the change of the gradient.
fn direction(gradient: &[f32], history: &VecDeque<(Vec<f32>, Vec<f32>)>) -> Vec<f32> {
    let mut direction = Vec::from_iter(gradient.iter().map(|slope| -slope));
    let mut shares = Vec::new();
    for (step, change) in history {
        let share = dot(step, &direction) / dot(step, change);
        add_scaled(&mut direction, -share, change);
        shares.push(share);
    }
    let scale = history.front().map_or(1.0, |(step, change)| dot(step, change) / dot(change, change));
    direction.iter_mut().for_each(|part| *part *= scale);
    for ((step, change), share) in history.iter().zip(shares).rev() {
        let correction = share - dot(change, &direction) / dot(step, change);
        add_scaled(&mut direction, correction, step);
    }
    direction
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::assert_close;

    #[test]
    fn without_a_penalty_it_gives_each_kind_of_row_its_weighted_shares() {
        let (left, right) = ([1.0, 0.0], [0.0, 2.0]);
        let rows = Rows {
            features: [left, left, right, right].concat().repeat(300),
            classes: [0, 1, 0, 1].repeat(300),
            weights: [3.0, 1.0, 1.0, 9.0].repeat(300),
        };
        let shares = |penalty| {
            let mut model = Logistic::new(2, 2);
            model.fit(&rows, penalty, 30);
            let mut shares = model.logits(&[left, right].concat());
            rowwise::softmax(&mut shares, 2);
            shares
        };
        assert_close(&shares(0.0), &[0.75, 0.25, 0.1, 0.9], 5e-3, "free");
        assert_close(&shares(100.0), &[4.0, 10.0, 4.0, 10.0].map(|weight| weight / 14.0), 2e-2, "penalised");
    }
}
