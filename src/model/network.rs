//! The model's definition in candle. Training and the GPU run this; [`super::fast`] is tested against it.

use std::cell::RefCell;

use anyhow::Result;
use candle_core::Tensor;
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};

use super::shape::Shape;
use super::{Batch, CLASS_LAYERS, Ops, Weights, WordSpan};

pub struct Dropout {
    pub encoder: f32,
    pub span: f32,
    pub seed: u64,
}

pub struct Network<'a> {
    shape: &'a Shape,
    weights: &'a Weights,
    ops: Ops,
    dropout: Option<(Dropout, RefCell<SmallRng>)>,
    /// Where present, collects the mean and deviation of each linear layer's inputs.
    profile: Option<RefCell<Weights>>,
}

impl<'a> Network<'a> {
    pub fn new(shape: &'a Shape, weights: &'a Weights, ops: Ops) -> Self {
        Self { shape, weights, ops, dropout: None, profile: None }
    }

    pub fn with_dropout(self, dropout: Dropout) -> Self {
        let rng = RefCell::new(SmallRng::seed_from_u64(dropout.seed));
        Self { dropout: Some((dropout, rng)), ..self }
    }

    /// What the int8 layers need to know of their inputs, measured on `batch`.
    pub fn profile(self, batch: &Batch) -> Result<Weights> {
        let network = Self { profile: Some(RefCell::default()), ..self };
        network.spans(batch)?;
        Ok(network.profile.unwrap_or_default().into_inner())
    }

    /// A state for each token.
    pub(super) fn encode(&self, batch: &Batch) -> Result<Tensor> {
        let positions = batch.sequences.iter().flat_map(|tokens| 0..tokens.len() as u32);
        let words = pick(self.weights.get("embeddings.words")?, batch.tokens.iter().copied())?;
        let embedded = (words + pick(self.weights.get("embeddings.positions")?, positions)?)?;
        let drop = |x| self.drop(x, |dropout| dropout.encoder);
        let mut x = drop(self.norm("embeddings.norm", &embedded)?)?;
        for layer in 0..self.shape.layers {
            let name = |part: &str| format!("layers.{layer}.{part}");
            let attended = self.ops.attention(&self.linear(&name("qkv"), &x)?, &batch.sequences, self.shape.heads())?;
            x = self.norm(&name("mix_norm"), &(drop(self.linear(&name("mix"), &attended)?)? + x)?)?;
            let inner = self.ops.gelu(&self.linear(&name("up"), &x)?)?;
            x = self.norm(&name("down_norm"), &(drop(self.linear(&name("down"), &inner)?)? + x)?)?;
        }
        Ok(x)
    }

    /// A state for each span. `W·[a, b, a−b, a⊙b]` is learned as three matrices, so only `a⊙b` costs per span.
    pub fn spans(&self, batch: &Batch) -> Result<Tensor> {
        let words = pick(&self.encode(batch)?, batch.starts.iter().copied())?;
        let each =
            |rows: &Tensor, row: fn(&WordSpan) -> usize| pick(rows, batch.spans.iter().map(|span| row(span) as u32));
        let start = each(&self.linear("head.start", &words)?, |span| span.first)?;
        let end = each(&self.linear("head.end", &words)?, |span| span.last)?;
        let product =
            self.linear("head.product", &(each(&words, |span| span.first)? * each(&words, |span| span.last)?)?)?;
        let length = each(self.weights.get("head.lengths")?, |span| span.last - span.first)?;
        Ok((((start + end)? + product)? + length)?.tanh()?)
    }

    pub fn logits(&self, spans: &Tensor) -> Result<Tensor> {
        self.classify(CLASS_LAYERS[0], &self.drop(spans.clone(), |dropout| dropout.span)?)
    }

    /// The imputation model reads the span states without teaching them.
    pub fn imputation_logits(&self, spans: &Tensor) -> Result<Tensor> {
        self.classify(CLASS_LAYERS[1], &spans.detach())
    }

    fn classify(&self, name: &str, spans: &Tensor) -> Result<Tensor> {
        let (weight, bias) = self.parts(name)?;
        Ok(Ops::Plain.linear(spans, weight, bias)?)
    }

    fn parts(&self, name: &str) -> Result<(&Tensor, &Tensor)> {
        Ok((self.weights.get(&format!("{name}.weight"))?, self.weights.get(&format!("{name}.bias"))?))
    }

    fn linear(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        if let Some(profile) = &self.profile {
            let (mut profile, mean) = (profile.borrow_mut(), x.mean(0)?);
            profile.insert(format!("{name}.input_deviation"), x.broadcast_sub(&mean)?.sqr()?.mean(0)?.sqrt()?);
            profile.insert(format!("{name}.input_mean"), mean);
        }
        let (weight, bias) = self.parts(name)?;
        Ok(self.ops.linear(x, weight, bias)?)
    }

    fn norm(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        let (weight, bias) = self.parts(name)?;
        Ok(self.ops.norm(x, weight, bias, self.shape.norm_epsilon)?)
    }

    /// The mask is drawn here because candle's generator on the CPU takes no seed.
    fn drop(&self, x: Tensor, share: fn(&Dropout) -> f32) -> Result<Tensor> {
        let Some((dropout, rng)) = &self.dropout else { return Ok(x) };
        let (threshold, kept) = ((share(dropout) * 65_536.0) as u16, 1.0 / (1.0 - share(dropout)));
        let mut draws = vec![0_u16; x.elem_count()];
        rng.borrow_mut().fill_bytes(bytemuck::cast_slice_mut(&mut draws));
        let mask = draws.iter().map(|&draw| if draw < threshold { 0.0 } else { kept }).collect();
        Ok((Tensor::from_vec(mask, x.shape(), x.device())? * x)?)
    }
}

fn pick(rows: &Tensor, indices: impl Iterator<Item = u32>) -> Result<Tensor> {
    Ok(rows.index_select(&Tensor::from_iter(indices, rows.device())?, 0)?)
}
