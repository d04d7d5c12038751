//! What the network and the optimiser ask of a GPU.

use std::cell::OnceCell;
use std::ops::Range;

use anyhow::Result;
use candle_core::Tensor;

use super::padded::Padded;
use crate::kernels::adam::Step;
use crate::kernels::attention::Heads;
use crate::kernels::dropout::Mask;

/// Tensors are contiguous, and in the working precision unless `f32` is named. `grad` is the gradient of an
/// operation's output. The gradients of weights overwrite the tensors `into`. Nothing here waits for the device.
pub trait Operations {
    fn linear(&self, x: &Tensor, layer: Affine) -> Result<Tensor>;
    /// In `bf16`, GELU may be its approximation by tanh, which is closer than rounding.
    fn linear_gelu(&self, x: &Tensor, layer: Affine) -> Result<Tensor>;
    /// The gradient of a linear layer's input, `plus` another.
    fn input_gradient(&self, grad: &Tensor, weight: &Tensor, plus: Option<&Tensor>) -> Result<Tensor>;
    fn weight_gradient(&self, grad: &Tensor, x: &Tensor, into: &Tensor) -> Result<()>;
    fn bias_gradient(&self, grad: &Tensor, into: &Tensor) -> Result<()>;

    fn gelu(&self, x: &Tensor) -> Result<Tensor>;
    fn gelu_backward(&self, grad: &Tensor, x: &Tensor) -> Result<Tensor>;
    fn tanh_backward(&self, grad: &Tensor, output: &Tensor) -> Result<Tensor>;
    /// What `mask` multiplies a matrix of this size by, in `f32`.
    fn dropout_factors(&self, mask: Mask, size: (usize, usize)) -> Result<Tensor>;

    /// `dropout(norm(token + position))`.
    fn embed(&self, tokens: Lookup, positions: Lookup, norm: Norm) -> Result<Tensor>;
    /// `norm(dropout(update) + residual)`, and the norm's input if it is to be kept.
    fn add_norm(&self, update: &Tensor, residual: &Tensor, norm: Norm, keeps: bool)
    -> Result<(Tensor, Option<Tensor>)>;
    /// The gradients of the update and of the residual.
    fn add_norm_backward(&self, grad: &Tensor, sum: &Tensor, norm: Norm, into: Affine) -> Result<[Tensor; 2]>;

    fn attend(&self, qkv: &Tensor, sequences: &Sequences) -> Result<Attended>;
    fn attend_backward(&self, grad: &Tensor, attended: &Attended, sequences: &Sequences) -> Result<Tensor>;

    /// The rows of `from`, each times its row of `factors`.
    fn gather(&self, from: Lookup, factors: Option<Lookup>) -> Result<Tensor>;
    /// The gradient of the `count` rows that [`Self::gather`] took `rows` from.
    fn scatter_add(&self, grad: &Tensor, rows: &[u32], factors: Option<Lookup>, count: usize) -> Result<Tensor>;
    /// `tanh(products + terms)`, summed in that order.
    fn span_states(&self, products: &Tensor, terms: [Lookup; 3]) -> Result<Tensor>;
    /// The logits, and each row's probability of the class `chosen`, in `f32`.
    fn classify(&self, states: &Tensor, layer: Affine, chosen: usize) -> Result<[Tensor; 2]>;

    /// Of a flat buffer, as a scalar in `f32`.
    fn sum_of_squares(&self, x: &Tensor) -> Result<Tensor>;
    /// The state after `step`. It may be `state` itself, changed in place; then no memory is needed.
    fn adam_step(&self, gradient: &Tensor, state: &AdamState, step: Step) -> Result<AdamState>;
}

/// What is checked, and used or not, as a whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Linear,
    LinearGelu,
    InputGradient,
    WeightGradient,
    BiasGradient,
    Gelu,
    GeluBackward,
    TanhBackward,
    DropoutFactors,
    Embed,
    AddNorm,
    AddNormBackward,
    /// With its backward pass, which reads what the forward pass has left.
    Attention,
    Gather,
    ScatterAdd,
    SpanStates,
    Classify,
    SumOfSquares,
    AdamStep,
}

impl Operation {
    /// In the order of their numbers.
    pub const NAMED: [(Self, &str); 19] = [
        (Self::Linear, "product with bias"),
        (Self::LinearGelu, "product with GELU"),
        (Self::InputGradient, "input's gradient"),
        (Self::WeightGradient, "weight's gradient"),
        (Self::BiasGradient, "bias's gradient"),
        (Self::Gelu, "GELU"),
        (Self::GeluBackward, "GELU, backward"),
        (Self::TanhBackward, "tanh, backward"),
        (Self::DropoutFactors, "dropout"),
        (Self::Embed, "embedding"),
        (Self::AddNorm, "add and norm"),
        (Self::AddNormBackward, "add and norm, backward"),
        (Self::Attention, "attention, both ways"),
        (Self::Gather, "gather"),
        (Self::ScatterAdd, "gather, backward"),
        (Self::SpanStates, "span states"),
        (Self::Classify, "span classes"),
        (Self::SumOfSquares, "gradient's norm"),
        (Self::AdamStep, "AdamW and average"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].1
    }
}

/// A layer's weight and bias, or their gradients.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    pub weight: &'a Tensor,
    pub bias: &'a Tensor,
}

/// A layer norm, and the dropout beside it.
#[derive(Clone, Copy)]
pub struct Norm<'a> {
    pub layer: Affine<'a>,
    pub epsilon: f32,
    pub mask: Option<Mask>,
}

/// Some rows of a matrix, in any order and with any repeats.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub table: &'a Tensor,
    pub rows: &'a [u32],
}

/// A batch's sequences, which lie end to end. What attention derives from them is made once, and serves every layer.
pub struct Sequences {
    pub(super) tokens: Vec<Range<usize>>,
    pub(super) heads: Heads,
    pub(super) padded: OnceCell<Padded>,
    pub(super) tiles: OnceCell<Tensor>,
}

impl Sequences {
    pub fn new(tokens: &[Range<usize>], heads: Heads) -> Self {
        Self { tokens: tokens.to_vec(), heads, padded: OnceCell::new(), tiles: OnceCell::new() }
    }
}

pub struct Attended {
    pub output: Tensor,
    pub(super) qkv: Tensor,
    /// The softmax's denominators. Only the fused version leaves them, and needs them.
    pub(super) log_sums: Option<Tensor>,
}

/// Flat buffers of one length, in `f32`.
#[derive(Clone)]
pub struct AdamState {
    pub weights: Tensor,
    pub mean: Tensor,
    pub square: Tensor,
    pub average: Tensor,
}

/// `OnceCell::get_or_try_init`, which is not yet stable.
pub(super) fn get_or_make<T, E>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
    if let Some(made) = cell.get() {
        return Ok(made);
    }
    let made = make()?;
    Ok(cell.get_or_init(|| made))
}
