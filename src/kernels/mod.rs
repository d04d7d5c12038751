//! Matrix products and fused steps on plain slices, chosen by CPU at run time. Knows nothing of text.
//!
//! This is the only module with `unsafe`. Each kernel is tested against a plain version.

pub mod adam;
pub mod attention;
mod float;
mod int8;
mod product;
pub mod steps;
#[cfg(test)]
pub mod testing;
mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

use serde::Deserialize;

pub use float::{Matrix, multiply as multiply_f32};
pub use int8::{InputProfile, Int8Linear, Int8Scratch};
pub use product::Products;
pub use tile::Tile;

/// A family of vector instructions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kernels {
    #[default]
    Auto,
    Avx512,
    Avx2,
    Portable,
}

impl Kernels {
    /// The tile for int8 inference, or `None` if this CPU lacks the family.
    pub fn for_inference(self) -> Option<Tile> {
        let portable = matches!(self, Self::Auto | Self::Portable).then(Tile::portable);
        self.tiles().find(|tile| tile.cell != tile::Cell::Bf16).or(portable)
    }

    /// The narrowest products that keep enough precision for gradients.
    pub fn for_training(self) -> Products {
        self.tiles().find(|tile| tile.cell != tile::Cell::Bytes).map_or(Products::F32, Products::Narrow)
    }

    /// The vector tiles of this family that work on this CPU, best first.
    fn tiles(self) -> impl Iterator<Item = Tile> {
        tile::detected().iter().copied().filter(move |tile| self == Self::Auto || self == tile.family)
    }
}
