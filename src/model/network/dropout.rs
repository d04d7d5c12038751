//! The seeded source of one training step's dropout masks.

use std::cell::RefCell;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::kernels::dropout::Mask;

pub struct Dropout(RefCell<SmallRng>);

impl Dropout {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(SmallRng::seed_from_u64(seed)))
    }

    pub(in crate::model) fn mask(&self, rate: f32) -> Mask {
        Mask::draw(rate, &mut self.0.borrow_mut())
    }
}
