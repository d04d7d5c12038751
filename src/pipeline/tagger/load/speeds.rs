//! How many bytes a second each quality tags, with all the cores.

use crate::tag::Quality;

/// A measurement fades over this much further work at the same quality.
const MEMORY_SECONDS: f64 = 5.0;
/// Until it is measured, a student is taken to be this many times as fast as the transformer.
const STUDENTS_SPEED_UP: f64 = 20.0;

#[derive(Clone, Copy)]
pub struct Speeds {
    /// The teacher's in a cascade.
    cascade_share: f64,
    measured: [Work; Quality::ALL.len()],
}

#[derive(Clone, Copy, Default)]
struct Work {
    bytes: f64,
    seconds: f64,
}

impl Speeds {
    pub fn new(cascade_share: f32) -> Self {
        Self { cascade_share: cascade_share.into(), measured: Default::default() }
    }

    pub fn observe(&mut self, quality: Quality, bytes: usize, seconds: f64) {
        let (work, kept) = (&mut self.measured[quality as usize], (-seconds / MEMORY_SECONDS).exp());
        *work = Work { bytes: kept * work.bytes + bytes as f64, seconds: kept * work.seconds + seconds };
    }

    pub fn forget(&mut self, quality: Quality) {
        self.measured[quality as usize] = Work::default();
    }

    pub fn of(&self, quality: Quality) -> Option<f64> {
        let transformer = self.measured(Quality::Transformer);
        let student = self.measured(Quality::Student).or(transformer.map(|speed| STUDENTS_SPEED_UP * speed));
        match (quality, transformer, student) {
            (Quality::Student, ..) => student,
            // Under a backlog, which is when speeds are measured, a cascade leaves out its teacher.
            (Quality::Cascade, Some(transformer), Some(student)) => {
                Some(1.0 / (1.0 / student + self.cascade_share / transformer))
            }
            _ => self.measured(quality),
        }
    }

    fn measured(&self, quality: Quality) -> Option<f64> {
        let Work { bytes, seconds } = self.measured[quality as usize];
        (seconds > 0.0).then(|| bytes / seconds)
    }
}
