//! A linear layer in int8, for inference.
//!
//! Inputs and weights both become bytes, with a scale for each group of a row, so that no row depends on the rest of
//! its batch. The integer sums are exact, and the same on every tile.

#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod arm;
mod quantise;
#[cfg(test)]
mod tests;
mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
use arm::prefetch;
pub use quantise::GROUP;
use tile::{Inputs, Outputs, ROWS, WEIGHT_CELLS};
pub use tile::{Int8Tile, detected};
#[cfg(target_arch = "x86_64")]
use x86::prefetch;

use super::aligned::Aligned;
use super::rowwise::sum_of;

#[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little"))))]
fn prefetch(_: &[u32]) {}

/// Bytes of weights that stay in the first cache while every row passes by.
const PANEL_BYTES: usize = 16 << 10;

/// What a layer's input channels usually hold.
pub struct InputProfile<'a> {
    pub mean: &'a [f32],
    pub deviation: &'a [f32],
}

pub struct Int8Linear {
    tile: Int8Tile,
    outputs: usize,
    /// Panel after panel, in the order of their use.
    weights: Aligned<u32>,
    bias: Vec<[f32; GROUP]>,
    means: Vec<[f32; GROUP]>,
    gains: Vec<[f32; GROUP]>,
}

/// A layer's inputs as bytes, and room for its sums. It grows to the largest batch and is then reused.
#[derive(Default)]
pub struct Int8Rows {
    count: usize,
    inputs: Vec<Inputs>,
    sums: Aligned<f32>,
}

impl Int8Rows {
    pub fn count(&self) -> usize {
        self.count
    }
}

fn in_groups(values: &[f32]) -> Vec<[f32; GROUP]> {
    values.chunks(GROUP).map(padded).collect()
}

fn padded(values: &[f32]) -> [f32; GROUP] {
    let mut group = [0.0; GROUP];
    group[..values.len()].copy_from_slice(values);
    group
}

/// Rounding costs least when each channel is as large in the inputs as in the weights. This also scales down the few
/// channels of a transformer that are far larger than the rest.
fn balancing_gains(weight: &[f32], deviation: &[f32]) -> Vec<f32> {
    let inputs = deviation.len();
    let mut squares = vec![0.0; inputs];
    for row in weight.chunks_exact(inputs) {
        squares.iter_mut().zip(row).for_each(|(sum, weight)| *sum += weight * weight);
    }
    // A channel that was quiet while it was measured may not stay so.
    let median = deviation.to_vec().select_nth_unstable_by(inputs / 2, f32::total_cmp).1.max(1e-6);
    let gain = |(square, deviation): (&f32, &f32)| (square.sqrt().max(1e-9) / deviation.max(median)).sqrt();
    squares.iter().zip(deviation).map(gain).collect()
}

impl Int8Linear {
    /// Packs `weight`, which has a row for each output. The inputs' mean moves into the bias.
    pub fn new(tile: Int8Tile, weight: &[f32], bias: &[f32], profile: &InputProfile) -> Self {
        let inputs = profile.mean.len();
        let outputs = bias.len();
        let gains = balancing_gains(weight, profile.deviation);
        let centred = |(row, bias): (&[f32], &f32)| bias + sum_of(row, profile.mean, |weight, mean| weight * mean);
        let bias: Vec<f32> = weight.chunks_exact(inputs).zip(bias).map(centred).collect();
        let mut layer = Self {
            tile,
            outputs,
            weights: Aligned::default(),
            bias: in_groups(&bias),
            means: in_groups(profile.mean),
            gains: in_groups(&gains),
        };
        layer.weights = layer.pack(weight, inputs);
        layer
    }

    pub fn outputs(&self) -> usize {
        self.outputs
    }

    pub fn tile(&self) -> Int8Tile {
        self.tile
    }

    fn pack(&self, weight: &[f32], inputs: usize) -> Aligned<u32> {
        let columns = self.tile.columns;
        let mut packed = Aligned::default();
        let cells = packed.sized(self.bias.len() * GROUP * self.gains.len() * WEIGHT_CELLS);
        let mut places = cells.chunks_exact_mut(WEIGHT_CELLS * columns);
        for first_output in (0..self.outputs).step_by(GROUP) {
            for (groups, first_column) in self.panels() {
                for (group, place) in groups.zip(&mut places) {
                    let rows = weight.chunks_exact(inputs).skip(first_output + first_column).take(columns);
                    for (column, row) in rows.enumerate() {
                        self.tile.pack(quantise::weights(&self.balanced_group(row, group)), column, place);
                    }
                }
            }
        }
        packed
    }

    /// One group of a row of weights, divided by the gains that the inputs are multiplied by.
    fn balanced_group(&self, row: &[f32], group: usize) -> [f32; GROUP] {
        let mut values = [0.0; GROUP];
        for ((value, weight), gain) in values.iter_mut().zip(&row[group * GROUP..]).zip(&self.gains[group]) {
            *value = weight / gain;
        }
        values
    }

    /// The input groups and the first column of each panel that one group of outputs needs.
    fn panels(&self) -> impl Iterator<Item = (Range<usize>, usize)> + use<> {
        let groups = self.gains.len();
        let columns = self.tile.columns;
        let depth = groups.div_ceil(groups.div_ceil(PANEL_BYTES / (GROUP * columns)));
        let panels = move |first| (0..GROUP).step_by(columns).map(move |at| (first..groups.min(first + depth), at));
        (0..groups).step_by(depth).flat_map(panels)
    }

    /// Makes room for `count` inputs of this layer, which [`Self::quantise`] must then fill.
    pub fn begin(&self, rows: &mut Int8Rows, count: usize) {
        rows.count = count;
        let needed = count.div_ceil(ROWS) * self.gains.len();
        rows.inputs.resize(needed.max(rows.inputs.len()), Inputs::EMPTY);
    }

    /// Sets part or all of an input, from a channel that is a multiple of [`GROUP`].
    #[inline]
    pub fn quantise(&self, rows: &mut Int8Rows, row: usize, first_channel: usize, values: &[f32]) {
        let mut write = |group: usize, values: &[f32; GROUP]| {
            let inputs = &mut rows.inputs[row / ROWS * self.gains.len() + group];
            let bytes = bytemuck::cast_mut(&mut inputs.levels[row % ROWS]);
            inputs.scales[row % ROWS] =
                quantise::inputs(values, &self.means[group], &self.gains[group], self.tile.zero_point(), bytes);
        };
        let first = first_channel / GROUP;
        let (whole, rest) = values.as_chunks();
        for (values, group) in whole.iter().zip(first..) {
            write(group, values);
        }
        if !rest.is_empty() {
            write(first + whole.len(), &padded(rest));
        }
    }

    /// Hands each group of each row's outputs to `finish(row, first_output, values)` while it is still in the cache.
    /// Runs on this thread.
    pub fn apply(&self, rows: &mut Int8Rows, finish: impl FnMut(usize, usize, &mut [f32])) {
        self.apply_from(0, rows, finish);
    }

    /// The same, without the groups that end before `output`.
    pub fn apply_from(&self, output: usize, rows: &mut Int8Rows, mut finish: impl FnMut(usize, usize, &mut [f32])) {
        let sums = rows.sums.sized(rows.count.next_multiple_of(ROWS) * GROUP).as_chunks_mut::<GROUP>().0;
        let skipped = output / GROUP;
        let mut weights = &self.weights.as_slice()[skipped * GROUP * self.gains.len() * WEIGHT_CELLS..];
        for (bias, first_output) in self.bias.iter().zip((0..).step_by(GROUP)).skip(skipped) {
            sums.fill(*bias);
            weights = self.add_products(&rows.inputs, weights, sums.as_chunks_mut().0);
            for (row, sums) in sums[..rows.count].iter_mut().enumerate() {
                finish(row, first_output, &mut sums[..GROUP.min(self.outputs - first_output)]);
            }
        }
    }

    /// Completes one group of outputs, and returns the weights of the later ones.
    fn add_products<'a>(&self, inputs: &[Inputs], mut weights: &'a [u32], sums: &mut [Outputs]) -> &'a [u32] {
        for (groups, first_column) in self.panels() {
            let panel;
            (panel, weights) = weights.split_at(groups.len() * WEIGHT_CELLS * self.tile.columns);
            // Weights come from main memory, so each tile fetches its share of the next panel.
            let share = panel.len().div_ceil(sums.len().max(1)).next_multiple_of(16);
            let mut next = weights[..panel.len().min(weights.len())].chunks(share);
            for (inputs, sums) in inputs.chunks_exact(self.gains.len()).zip(&mut *sums) {
                prefetch(next.next().unwrap_or_default());
                self.tile.multiply(&inputs[groups.clone()], panel, sums, first_column);
            }
        }
        weights
    }
}
