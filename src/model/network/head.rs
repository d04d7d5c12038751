//! The span head, forward and backward. `W·[a, b, a−b, a⊙b]` is learned as three matrices, so only `a⊙b` costs per
//! span.

use anyhow::Result;

use super::pass::{Pass, store};
use crate::model::backend::Operations;
use crate::model::{Batch, WordSpan};

pub struct Head<O: Operations> {
    /// A state for each span.
    pub states: O::Rows,
    words: O::Rows,
    products: O::Rows,
}

/// Each span's first word, last word, and row among the embeddings of lengths.
fn indices(batch: &Batch) -> [Vec<u32>; 3] {
    let each = |index: fn(&WordSpan) -> usize| batch.spans.iter().map(|span| index(span) as u32).collect();
    [each(|span| span.first), each(|span| span.last), each(|span| span.last - span.first)]
}

impl<O: Operations> Pass<'_, O> {
    pub fn span_states(&self, words: O::Rows, batch: &Batch) -> Result<Head<O>> {
        let (ops, [firsts, lasts, lengths]) = (self.ops, indices(batch));
        let products = ops.multiply(ops.pick(&words, &firsts)?, &ops.pick(&words, &lasts)?)?;
        let mut sum = self.linear("head.product", &products)?;
        for (name, ends) in [("head.start", &firsts), ("head.end", &lasts)] {
            sum = ops.add(sum, &ops.pick(&self.linear(name, &words)?, ends)?)?;
        }
        let sum = ops.add(sum, &ops.look_up(self.weights.get("head.lengths")?, &lengths)?)?;
        Ok(Head { states: ops.tanh(sum)?, words, products })
    }

    /// The gradient of the words' states.
    pub fn span_states_backward(&self, above: O::Rows, kept: Head<O>, batch: &Batch) -> Result<O::Rows> {
        let (ops, [firsts, lasts, lengths]) = (self.ops, indices(batch));
        let of_sum = ops.tanh_backward(above, &kept.states)?;
        let of_lengths = ops.pick_backward(&of_sum, &lengths, self.shape.max_span_words)?;
        store(&ops.export(&of_lengths)?, self.gradients()?.get("head.lengths")?)?;

        let of_products = self.linear_backward("head.product", &of_sum, &kept.products)?;
        let through = |name, ends: &[u32], other_ends: &[u32]| {
            let to_words = |of_spans: &O::Rows| ops.pick_backward(of_spans, ends, batch.words());
            let as_factor = to_words(&ops.multiply(ops.pick(&kept.words, other_ends)?, &of_products)?)?;
            anyhow::Ok(ops.add(self.linear_backward(name, &to_words(&of_sum)?, &kept.words)?, &as_factor)?)
        };
        Ok(ops.add(through("head.start", &firsts, &lasts)?, &through("head.end", &lasts, &firsts)?)?)
    }
}
