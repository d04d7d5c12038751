//! Small tensor steps that the losses share.

use candle_core::{Result, Tensor};

/// Added to a logit to take its class out of a softmax.
pub const EXCLUDED: f32 = -1e4;

pub fn log_sum_exp(logits: &Tensor) -> Result<Tensor> {
    let largest = logits.detach().max_keepdim(1)?;
    logits.broadcast_sub(&largest)?.exp()?.sum_keepdim(1)?.log()? + largest
}

pub fn log_softmax(logits: &Tensor) -> Result<Tensor> {
    logits.broadcast_sub(&log_sum_exp(logits)?)
}

pub fn rows(tensor: &Tensor, rows: impl IntoIterator<Item = usize>) -> Result<Tensor> {
    tensor.index_select(&Tensor::from_iter(rows.into_iter().map(|row| row as u32), tensor.device())?, 0)
}

/// A constant of the same shape as the matrix `like`.
pub fn table(like: &Tensor, value: impl Fn(usize, usize) -> f32) -> Result<Tensor> {
    let (rows, columns) = like.dims2()?;
    Tensor::from_vec(
        (0..rows * columns).map(|at| value(at / columns, at % columns)).collect(),
        (rows, columns),
        like.device(),
    )
}

/// `−Σ target · log softmax(logits)` for each row.
pub fn cross_entropy(logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
    (log_softmax(logits)? * targets)?.sum(1)?.neg()
}

pub fn probabilities(logits: &Tensor) -> Result<Vec<Vec<f32>>> {
    log_softmax(&logits.detach())?.exp()?.to_vec2()
}

/// The one of `classes` with the highest probability.
pub fn likeliest(probabilities: &[f32], classes: impl IntoIterator<Item = usize>) -> Option<usize> {
    classes.into_iter().max_by(|&a, &b| probabilities[a].total_cmp(&probabilities[b]))
}
