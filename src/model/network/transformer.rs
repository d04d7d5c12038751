//! A transformer, forward and backward.

use anyhow::{Result, bail};

use super::pass::{Pass, affine};
use crate::kernels::attention::Heads;
use crate::kernels::dropout::Mask;
use crate::model::Batch;
use crate::model::backend::{AddNorm, Operations};
use crate::model::shape::{Encoder, Transformer};

const DROPOUT: f32 = 0.1;

/// What the backward pass needs of the layers that learn, which are the top ones.
pub struct Tape<O: Operations> {
    sequences: O::Sequences,
    layers: Vec<Layer<O>>,
}

struct Layer<O: Operations> {
    number: usize,
    input: O::Rows,
    attention: O::Attention,
    attended: O::Rows,
    mix: Added<O>,
    mixed: O::Rows,
    raised: O::Rows,
    activated: O::Rows,
    down: Added<O>,
}

/// A layer norm's input, and the mask of the update in it.
struct Added<O: Operations> {
    sum: O::Rows,
    mask: Option<Mask>,
}

impl<'a, O: Operations> Pass<'a, O> {
    fn add_norm(&self, name: &str, mask: Option<Mask>) -> Result<AddNorm<'a>> {
        let Encoder::Transformer(sizes) = self.shape.encoder else { bail!("only a transformer has layer norms") };
        Ok(AddNorm { mask, norm: affine(self.weights, name)?, epsilon: sizes.norm_epsilon })
    }

    /// A state for each word, which is that of its first token.
    pub fn encode(&self, sizes: Transformer, batch: &Batch) -> Result<(O::Rows, Tape<O>)> {
        let ops = self.ops;
        let mut tape = Tape {
            sequences: ops.sequences(&batch.sequences, Heads { count: sizes.heads, width: self.shape.width })?,
            layers: Vec::new(),
        };
        let positions: Vec<u32> = batch.sequences.iter().flat_map(|tokens| 0..tokens.len() as u32).collect();
        let [_, embedded] = ops.add_norm(
            ops.look_up(self.weights.get("embeddings.words")?, &batch.tokens)?,
            &ops.look_up(self.weights.get("embeddings.positions")?, &positions)?,
            self.add_norm("embeddings.norm", None)?,
        )?;
        let mut x = ops.dropout(embedded, self.mask_of(DROPOUT))?;
        for number in 0..sizes.layers {
            let (output, layer) = self.layer(number, x, &tape.sequences, batch)?;
            tape.layers.extend(self.learns(&format!("layers.{number}.qkv")).then_some(layer));
            x = output;
        }
        Ok((x, tape))
    }

    pub fn encode_backward(&self, mut above: O::Rows, mut tape: Tape<O>, batch: &Batch) -> Result<()> {
        while let Some(layer) = tape.layers.pop() {
            let (name, is_lowest) = (format!("layers.{}.qkv", layer.number), tape.layers.is_empty());
            let [of_qkv, of_residual, x] = self.layer_backward(above, layer, &tape.sequences, batch)?;
            if is_lowest {
                return self.teach(&name, &of_qkv, &x);
            }
            above = self.ops.add(self.linear_backward(&name, &of_qkv, &x)?, &of_residual)?;
        }
        Ok(())
    }

    /// After the top layer's attention, only the words' first tokens matter.
    fn is_top(&self, number: usize) -> bool {
        number + 1 == self.shape.layers()
    }

    fn layer(&self, number: usize, input: O::Rows, all: &O::Sequences, batch: &Batch) -> Result<(O::Rows, Layer<O>)> {
        let (ops, name) = (self.ops, |part: &str| format!("layers.{number}.{part}"));
        let add_norm = |part, update, residual: &O::Rows| {
            let mask = self.mask_of(DROPOUT);
            let [sum, normed] = ops.add_norm(update, residual, self.add_norm(&name(part), mask)?)?;
            anyhow::Ok((normed, Added { sum, mask }))
        };
        let (mut attended, attention) = ops.attention(self.linear(&name("qkv"), &input)?, all)?;
        let mut of_words = None;
        if self.is_top(number) {
            (attended, of_words) = (ops.pick(&attended, &batch.starts)?, Some(ops.pick(&input, &batch.starts)?));
        }
        let residual = of_words.as_ref().unwrap_or(&input);
        let (mixed, mix) = add_norm("mix_norm", self.linear(&name("mix"), &attended)?, residual)?;
        let raised = self.linear(&name("up"), &mixed)?;
        let activated = ops.gelu(&raised)?;
        let (output, down) = add_norm("down_norm", self.linear(&name("down"), &activated)?, &mixed)?;
        Ok((output, Layer { number, input, attention, attended, mix, mixed, raised, activated, down }))
    }

    /// Goes back as far as the layer's first product. Returns the gradients of that product and of the residual
    /// around it, and the layer's input.
    fn layer_backward(
        &self,
        above: O::Rows,
        kept: Layer<O>,
        all: &O::Sequences,
        batch: &Batch,
    ) -> Result<[O::Rows; 3]> {
        let (ops, name) = (self.ops, |part: &str| format!("layers.{}.{part}", kept.number));
        let add_norm = |part, above, Added { sum, mask }: Added<O>| {
            let (step, into) = (self.add_norm(&name(part), mask)?, affine(self.gradients()?, &name(part))?);
            anyhow::Ok(ops.add_norm_backward(above, sum, step, into)?)
        };
        let [of_down, of_mixed] = add_norm("down_norm", above, kept.down)?;
        let of_activated = self.linear_backward(&name("down"), &of_down, &kept.activated)?;
        let of_raised = ops.gelu_backward(of_activated, &kept.raised)?;
        let of_mixed = ops.add(self.linear_backward(&name("up"), &of_raised, &kept.mixed)?, &of_mixed)?;
        let [of_mix, mut of_residual] = add_norm("mix_norm", of_mixed, kept.mix)?;
        let mut of_attended = self.linear_backward(&name("mix"), &of_mix, &kept.attended)?;
        if self.is_top(kept.number) {
            let to_tokens = |of_words| ops.pick_backward(of_words, &batch.starts, batch.tokens.len());
            (of_attended, of_residual) = (to_tokens(&of_attended)?, to_tokens(&of_residual)?);
        }
        Ok([ops.attention_backward(&of_attended, kept.attention, all)?, of_residual, kept.input])
    }
}
