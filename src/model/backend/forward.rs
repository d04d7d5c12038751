//! The forward half of a back end: the blocks that inference needs.

use anyhow::Result;

use crate::kernels::attention::Heads;
use crate::kernels::dropout::Mask;
use crate::model::encoder::light::Sizes;
use crate::model::head::collector::SpanCollector;
use crate::model::{Batch, WordSpan};

/// Each method is one block, which a back end may fuse as far as it can.
///
/// A block whose output only feeds a linear layer is given that layer as `next`, so that it can write the output in
/// the form that the layer multiplies. A dropout mask is only ever given to a back end that can train.
pub trait Forward: Sized {
    /// The span head scores a batch's spans in chunks of this many.
    const SPANS_PER_CHUNK: usize = usize::MAX;

    /// The largest table, which is never trained.
    type TokenTable;
    type Table;
    type Linear;
    type Norm;
    type ClassLayer;

    /// A matrix with a row for each token, word or span.
    type Rows;
    /// The same, as the input of one particular linear layer.
    type Operand;
    /// Each token's queries, keys and values.
    type Qkv;
    /// What attention needs to know of a batch. It is made once for all layers.
    type AttentionPlan;

    // What each block saves for its backward pass: `()` if there is none.
    type SavedQkv;
    type SavedAttention;
    type SavedAddNorm;
    type SavedGelu;
    type SavedSpans;

    /// `dropout(norm(token embedding + position embedding))`.
    fn embed(&self, batch: &Batch, embeddings: &Embeddings<Self>, dropout: Option<Mask>) -> Result<Self::Rows>;

    /// The queries, keys and values, by one joined product.
    fn qkv(&self, input: &Self::Rows, layer: &Self::Linear) -> Result<(Self::Qkv, Self::SavedQkv)>;

    fn plan_attention(&self, batch: &Batch, heads: Heads) -> Result<Self::AttentionPlan>;

    /// Self-attention within each of the batch's sequences, which are packed end to end.
    fn attention(
        &self,
        qkv: Self::Qkv,
        batch: &Batch,
        plan: &Self::AttentionPlan,
        output: OutputRows,
        next: &Self::Linear,
    ) -> Result<(Self::Operand, Self::SavedAttention)>;

    /// Keeps the row of each word's first token.
    fn first_tokens(&self, tokens: Self::Rows, batch: &Batch) -> Result<Self::Rows>;

    /// `norm(dropout(layer(input)) + residual)`.
    fn linear_add_norm(
        &self,
        input: Self::Operand,
        layer: &Self::Linear,
        residual: Self::Rows,
        norm: &Self::Norm,
        dropout: Option<Mask>,
    ) -> Result<(Self::Rows, Self::SavedAddNorm)>;

    /// `gelu(layer(input))`.
    fn linear_gelu(
        &self,
        input: &Self::Rows,
        layer: &Self::Linear,
        next: &Self::Linear,
    ) -> Result<(Self::Operand, Self::SavedGelu)>;

    /// What each word adds to a span that it starts, and to one that it ends.
    fn boundaries(&self, words: &Self::Rows, layers: &[Self::Linear; 2]) -> Result<[Self::Rows; 2]>;

    /// For each span, the elementwise product of its first and its last word.
    fn span_pairs(&self, words: &Self::Rows, spans: &[WordSpan], next: &Self::Linear) -> Result<Self::Operand>;

    /// `tanh(layer(pair) + start + end + length embedding)`, summed in that order.
    fn span_states(
        &self,
        pairs: Self::Operand,
        layer: &Self::Linear,
        boundaries: &[Self::Rows; 2],
        lengths: &Self::Table,
        spans: &[WordSpan],
    ) -> Result<(Self::Rows, Self::SavedSpans)>;

    /// Computes the logits of `spans`, and hands `collector` those of the spans that it keeps, in order.
    fn classify(
        &self,
        states: &Self::Rows,
        layer: &Self::ClassLayer,
        spans: &[WordSpan],
        collector: &mut SpanCollector,
    ) -> Result<()>;
}

/// The light encoder's blocks. Only the back ends on the CPU have them.
pub trait LightForward: Forward {
    type Convolution;
    type SavedRelu;
    type SavedLstm;

    /// `next` is the layer that reads its output.
    fn load_convolution(loader: &impl Loader<Self>, name: &str, next: &Self::Linear) -> Result<Self::Convolution>;

    /// `dropout(relu(layer(contexts)))`. A word's context is its embedding and those of its neighbours side by side,
    /// with zeros past a sequence's ends. The masks are for the embeddings and for the output.
    fn embed_and_convolve(
        &self,
        batch: &Batch,
        tables: &WordTables<Self>,
        layer: &Self::Convolution,
        dropout: [Option<Mask>; 2],
        next: &Self::Linear,
    ) -> Result<(Self::Operand, Self::SavedRelu)>;

    /// A bidirectional LSTM over each of the batch's sequences.
    fn lstm(
        &self,
        input: Self::Operand,
        gates: &Self::Linear,
        recurrent: &Self::Table,
        batch: &Batch,
    ) -> Result<(Self::Rows, Self::SavedLstm)>;
}

/// Reads a model's weights, by name, into the forms that the back end `B` computes with.
pub trait Loader<B: Forward> {
    fn token_table(&self, name: &str) -> Result<B::TokenTable>;
    fn table(&self, name: &str) -> Result<B::Table>;
    fn linear(&self, name: &str) -> Result<B::Linear>;
    fn norm(&self, name: &str, epsilon: f32) -> Result<B::Norm>;
    fn class_layer(&self, name: &str) -> Result<B::ClassLayer>;

    /// Whether the backward pass is to reach this linear layer.
    fn is_trained(&self, _name: &str) -> bool {
        false
    }
}

/// The rows that attention has to compute.
#[derive(Clone, Copy, PartialEq)]
pub enum OutputRows {
    AllTokens,
    /// One for each word.
    FirstTokens,
}

/// A transformer's input layer.
pub struct Embeddings<B: Forward> {
    pub tokens: B::TokenTable,
    pub positions: B::Table,
    pub norm: B::Norm,
}

/// The light encoder's input layer.
pub struct WordTables<B: Forward> {
    pub sizes: Sizes,
    /// The teacher's token embeddings, if it has a teacher.
    pub pieces: Option<B::TokenTable>,
    pub hashed: B::Table,
    pub characters: B::Table,
}
