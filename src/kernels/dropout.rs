//! Dropout masks, as slices of one fixed pseudo-random sequence. A mask is never stored: its offset names it.

use multiversion::multiversion;
use rand::Rng;

/// Offsets stay below this, so that a GPU can hold a table of all the draws that are ever needed.
pub const MAX_OFFSET: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Mask {
    /// The share of the values that are dropped.
    pub rate: f32,
    pub offset: usize,
}

impl Mask {
    pub fn draw(rate: f32, rng: &mut impl Rng) -> Self {
        // A GPU reads eight values at a time, if they are aligned.
        Self { rate, offset: 8 * rng.random_range(0..MAX_OFFSET / 8) }
    }

    /// Drops or scales `values`, which lie `skipped` values into the masked matrix.
    pub fn apply(self, skipped: usize, values: &mut [f32]) {
        apply(self.threshold(), self.scale(), (self.offset + skipped) as u32, values);
    }

    /// A value is dropped if its draw is below this.
    pub fn threshold(self) -> u32 {
        (f64::from(self.rate) * f64::from(u32::MAX)) as u32
    }

    /// What the others are multiplied by.
    pub fn scale(self) -> f32 {
        1.0 / (1.0 - self.rate)
    }

    /// What each of the first `count` values is multiplied by.
    pub fn factors(self, count: usize) -> Vec<f32> {
        let mut factors = vec![1.0; count];
        self.apply(0, &mut factors);
        factors
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
fn apply(threshold: u32, scale: f32, offset: u32, values: &mut [f32]) {
    for (index, value) in values.iter_mut().enumerate() {
        let mut draw = offset.wrapping_add(index as u32).wrapping_mul(0x9e37_79b1);
        draw = (draw ^ draw >> 16).wrapping_mul(0x85eb_ca6b);
        draw = (draw ^ draw >> 13).wrapping_mul(0xc2b2_ae35);
        *value *= if draw < threshold { 0.0 } else { scale };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_drops_its_share_keeps_the_mean_and_has_no_pattern() {
        let factors = Mask { rate: 0.2, offset: 24 }.factors(100_000);
        assert!(factors.iter().all(|&factor| factor == 0.0 || factor == 1.25));
        assert!((factors.iter().sum::<f32>() / 1e5 - 1.0).abs() < 0.01);
        for distance in [1, 8, 256, 768] {
            let both = factors.iter().zip(&factors[distance..]).filter(|&(a, b)| a + b == 0.0).count();
            assert!((3700..4300).contains(&both), "{both} pairs are dropped {distance} apart");
        }
    }
}
