//! Matrix products and fused operations on plain slices, chosen by CPU at run time. Knows nothing of text.
//!
//! This is the only module with `unsafe`. Each kernel is tested against a plain version.

pub mod adam;
mod aligned;
pub mod attention;
mod block;
pub mod dropout;
pub mod environment;
// It works on candle's tensors, which `scripts/test-arm` does without.
#[cfg(not(feature = "kernels-alone"))]
pub mod gpu;
mod int8;
pub mod lstm;
mod matmul;
mod matrix;
pub mod rowwise;
#[cfg(test)]
pub mod testing;

use serde::Deserialize;

pub use int8::{InputProfile, Int8Linear, Int8Rows, Int8Tile};
pub use matmul::Products;
pub use matrix::{Matrix, multiply_f32};

/// A family of vector instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kernels {
    #[default]
    Auto,
    Avx512,
    Avx2,
    Ssse3,
    Neon,
    Portable,
}

impl Kernels {
    /// The tile for int8 inference, or `None` if this CPU lacks the family.
    pub fn for_inference(self) -> Option<Int8Tile> {
        int8::detected().iter().copied().find(|tile| self.allows(tile.family))
    }

    /// The narrowest products that keep enough precision for gradients.
    pub fn for_training(self) -> Products {
        Products::best(self)
    }

    fn allows(self, family: Self) -> bool {
        self == Self::Auto || self == family
    }
}

/// Those of `tiles` that agree with the plain product. No one machine can test them all, so each is checked here.
fn verified<T>(tiles: Vec<T>, agrees: fn(&T) -> bool, name: fn(&T) -> &'static str) -> Vec<T> {
    let (correct, faulty): (Vec<_>, Vec<_>) = tiles.into_iter().partition(agrees);
    for tile in &faulty {
        tracing::warn!("the {} kernel gives wrong sums on this CPU, so a slower one is used", name(tile));
    }
    correct
}
