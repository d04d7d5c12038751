//! Small tensor steps that the losses share.

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, CudaStorage, CustomOp2, Layout, Result, Shape, Tensor};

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
    let rows: Vec<u32> = rows.into_iter().map(|row| row as u32).collect();
    let indices = Tensor::new(&rows[..], tensor.device())?;
    if tensor.device().is_cuda()
        && let Some(distinct) = DistinctRows::new(&rows, tensor.dim(0)?)
    {
        return tensor.contiguous()?.apply_op2(&indices, distinct);
    }
    tensor.index_select(&indices, 0)
}

/// `index_select` of rows that all differ, whose backward pass is then one too. On a GPU, candle's own backward pass
/// has a thread for each column, which takes the rows one by one.
struct DistinctRows {
    /// Where each row of the source went.
    places: Vec<u32>,
}

impl DistinctRows {
    /// `index_select` gives zeros for this index.
    const NOWHERE: u32 = u32::MAX;

    fn new(rows: &[u32], count: usize) -> Option<Self> {
        let mut places = vec![Self::NOWHERE; count];
        for (place, &row) in (0..).zip(rows) {
            *places.get_mut(row as usize).filter(|earlier| **earlier == Self::NOWHERE)? = place;
        }
        Some(Self { places })
    }
}

fn select<S: BackendStorage>(source: &S, layout: &Layout, indices: &S, of_indices: &Layout) -> Result<(S, Shape)> {
    let mut dimensions = layout.dims().to_vec();
    dimensions[0] = of_indices.shape().elem_count();
    Ok((source.index_select(indices, layout, of_indices, 0)?, dimensions.into()))
}

impl CustomOp2 for DistinctRows {
    fn name(&self) -> &'static str {
        "distinct_rows"
    }

    fn cpu_fwd(&self, a: &CpuStorage, of_a: &Layout, b: &CpuStorage, of_b: &Layout) -> Result<(CpuStorage, Shape)> {
        select(a, of_a, b, of_b)
    }

    fn cuda_fwd(&self, a: &CudaStorage, of_a: &Layout, b: &CudaStorage, of_b: &Layout) -> Result<(CudaStorage, Shape)> {
        select(a, of_a, b, of_b)
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, _: &Tensor, grad: &Tensor) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let places = Tensor::new(&self.places[..], grad.device())?;
        Ok((Some(grad.contiguous()?.index_select(&places, 0)?), None))
    }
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

#[cfg(test)]
mod tests {
    use candle_core::{Device, Var};

    use super::*;

    #[test]
    fn distinct_rows_have_the_values_and_the_gradient_of_index_select() -> Result<()> {
        let source = Var::from_tensor(&Tensor::arange(0.0_f32, 10.0, &Device::Cpu)?.reshape((5, 2))?)?;
        let picked = [3_u32, 0, 4];
        let ours = source.apply_op2(&Tensor::new(&picked, &Device::Cpu)?, DistinctRows::new(&picked, 5).unwrap())?;
        let candles = rows(&source, picked.map(|row| row as usize))?;
        let gradient = |rows: &Tensor| rows.sqr()?.sum_all()?.backward()?.get(&source).unwrap().to_vec2::<f32>();
        assert_eq!((ours.to_vec2::<f32>()?, gradient(&ours)?), (candles.to_vec2()?, gradient(&candles)?));
        assert!(DistinctRows::new(&[1, 2, 1], 5).is_none() && DistinctRows::new(&[5], 5).is_none());
        Ok(())
    }
}
