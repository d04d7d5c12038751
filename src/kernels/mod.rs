//! Matrix products and fused steps on plain slices, chosen by CPU at run time. Knows nothing of text.
//!
//! This is the only module with `unsafe`. Each kernel is tested against a plain version.

pub mod adam;
mod aligned;
#[cfg(target_arch = "x86_64")]
mod amx;
mod attend;
pub mod attention;
mod block;
pub mod dropout;
pub mod environment;
mod float;
mod int8;
pub mod lstm;
mod patch;
mod product;
pub mod steps;
mod strip;
#[cfg(test)]
pub mod testing;
mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

use serde::Deserialize;

pub use float::{Matrix, multiply as multiply_f32};
pub use int8::{ByteTile, InputProfile, Int8Linear, Int8Rows};
pub use product::Products;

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
    pub fn for_inference(self) -> Option<ByteTile> {
        int8::detected().iter().copied().find(|tile| self.allows(tile.family))
    }

    /// The narrowest products that keep enough precision for gradients.
    pub fn for_training(self) -> Products {
        #[cfg(target_arch = "x86_64")]
        if let Some(unit) = (self == Self::Auto).then(amx::Amx::detected).flatten() {
            return Products::Amx(unit);
        }
        tile::detected().iter().copied().find(|tile| self.allows(tile.family)).map_or(Products::F32, Products::Narrow)
    }

    fn allows(self, family: Self) -> bool {
        self == Self::Auto || self == family
    }
}

/// Those of `tiles` that agree with the plain product. No one machine can test them all, so each proves itself here.
fn proven<T>(tiles: Vec<T>, agrees: fn(&T) -> bool, name: fn(&T) -> &'static str) -> Vec<T> {
    let (sound, faulty): (Vec<_>, Vec<_>) = tiles.into_iter().partition(agrees);
    for tile in &faulty {
        tracing::warn!("the {} kernel gives wrong sums on this CPU, so a slower one is used", name(tile));
    }
    sound
}
