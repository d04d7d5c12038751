//! The light encoder's forward and backward pass.

use anyhow::Result;

use super::{Sizes, names};
use crate::kernels::dropout::Mask;
use crate::model::backend::{LightBackward, LightForward, Loader, WordTables};
use crate::model::encoder::{Encode, EncodeBackward};
use crate::model::{Batch, Dropout, Shape};

const INPUT_DROPOUT: f32 = 0.25;
const CHANNEL_DROPOUT: f32 = 0.125;

pub struct LightEncoder<B: LightForward> {
    tables: WordTables<B>,
    convolution: B::Convolution,
    gates: B::Linear,
    recurrent: B::Table,
}

pub struct Tape<B: LightForward> {
    input_mask: Option<Mask>,
    convolution: B::SavedRelu,
    lstm: B::SavedLstm,
}

impl<B: LightForward> LightEncoder<B> {
    pub fn load(shape: &Shape, sizes: Sizes, loader: &impl Loader<B>) -> Result<Self> {
        let tables = WordTables {
            sizes,
            pieces: if shape.vocabulary > 0 { Some(loader.token_table(names::PIECES)?) } else { None },
            hashed: loader.table(names::HASHED)?,
            characters: loader.table(names::CHARACTERS)?,
        };
        let gates = loader.linear(names::GATES)?;
        let convolution = B::load_convolution(loader, names::CONVOLUTION, &gates)?;
        Ok(Self { tables, convolution, gates, recurrent: loader.table(names::RECURRENT)? })
    }
}

impl<B: LightForward> Encode<B> for LightEncoder<B> {
    type Tape = Tape<B>;

    fn forward(&self, backend: &B, batch: &Batch, dropout: Option<&Dropout>) -> Result<(B::Rows, Tape<B>)> {
        let input_mask = dropout.map(|dropout| dropout.mask(INPUT_DROPOUT));
        let channel_mask = dropout.map(|dropout| dropout.mask(CHANNEL_DROPOUT));
        let masks = [input_mask, channel_mask];
        let (channels, convolution) =
            backend.embed_and_convolve(batch, &self.tables, &self.convolution, masks, &self.gates)?;
        let (states, lstm) = backend.lstm(channels, &self.gates, &self.recurrent, batch)?;
        Ok((states, Tape { input_mask, convolution, lstm }))
    }
}

impl<B: LightBackward> EncodeBackward<B> for LightEncoder<B> {
    fn backward(&self, backend: &B, batch: &Batch, tape: Tape<B>, grad: B::Gradient) -> Result<()> {
        let grad_channels = backend.lstm_backward(grad, tape.lstm, &self.gates, &self.recurrent, batch)?;
        let grad_contexts = backend.linear_relu_backward(grad_channels, tape.convolution, &self.convolution)?;
        backend.embed_contexts_backward(grad_contexts, batch, &self.tables, tape.input_mask)
    }
}
