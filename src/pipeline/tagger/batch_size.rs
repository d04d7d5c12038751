//! Sizes batches by how long they take, which suits one core and a GPU alike.

use std::time::Duration;

use crate::tag::Quality;

/// Of a full batch, which only a backlog gives. A shutdown waits about this long.
const BATCH_TIME: Duration = Duration::from_secs(1);
const MIN_BATCH_BYTES: usize = 4 << 10;
const MAX_BATCH_BYTES: usize = 1 << 20;
/// From one batch to the next, at most: a small batch says little of a very large one.
const MAX_GROWTH: usize = 8;

pub struct BatchSizer {
    quality: Quality,
    model_version: Option<String>,
    batch_bytes: usize,
}

impl BatchSizer {
    pub fn new() -> Self {
        Self { quality: Quality::List, model_version: None, batch_bytes: MIN_BATCH_BYTES }
    }

    /// Batches start small again for each model: one sized for the list alone would keep a model busy for minutes.
    pub fn batch_bytes(&mut self, quality: Quality, model_version: Option<&str>) -> usize {
        if (self.quality, self.model_version.as_deref()) != (quality, model_version) {
            *self = Self { quality, model_version: model_version.map(Into::into), ..Self::new() };
        }
        self.batch_bytes
    }

    /// `scored_bytes` leaves out dead letters and repeats: they are quick, and say nothing of the next batch.
    pub fn observe(&mut self, scored_bytes: usize, took: Duration) {
        if scored_bytes > 0 {
            let fitting = scored_bytes as f64 * BATCH_TIME.div_duration_f64(took);
            self.batch_bytes =
                (fitting as usize).min(MAX_GROWTH * self.batch_bytes).clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(seconds: impl Fn(f64) -> f64) -> BatchSizer {
        let mut sizer = BatchSizer::new();
        for _ in 0..12 {
            let bytes = sizer.batch_bytes(Quality::Transformer, Some("v1"));
            sizer.observe(bytes, Duration::from_secs_f64(seconds(bytes as f64)));
        }
        sizer
    }

    #[test]
    fn batches_settle_on_what_fits_the_time() {
        assert_eq!(settled(|bytes| bytes / 100.0).batch_bytes, MIN_BATCH_BYTES);
        assert!(settled(|bytes| bytes / 4e4).batch_bytes.abs_diff(40_000) <= 1);
        // As on a GPU, where a call costs much however small it is.
        assert_eq!(settled(|bytes| 0.005 + bytes / 5e6).batch_bytes, MAX_BATCH_BYTES);
    }

    #[test]
    fn repeats_change_nothing_and_another_model_starts_small() {
        let mut sizer = settled(|bytes| bytes / 4e4);
        let before = sizer.batch_bytes(Quality::Transformer, Some("v1"));
        sizer.observe(0, Duration::from_micros(50));
        assert_eq!(sizer.batch_bytes(Quality::Transformer, Some("v1")), before);
        assert_eq!(sizer.batch_bytes(Quality::Transformer, Some("v2")), MIN_BATCH_BYTES);
    }
}
