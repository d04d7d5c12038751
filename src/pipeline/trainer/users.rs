//! Follows what the operator decides about users, and shows their trust in the metrics.

use tracing::warn;

use crate::feedback::{Overrides, UserStatus, UserTrust};
use crate::learn::TrainingData;
use crate::model::ModelStore;
use crate::pipeline::Every;
use crate::runtime::metrics::METRICS;

const LEVELS: [&str; 4] = ["full", "reduced", "none", "set_aside"];

pub struct UserWatch {
    models: ModelStore,
    look: Every,
    complaint: Every,
}

impl UserWatch {
    pub fn new(models: ModelStore) -> Self {
        Self { models, look: Every::seconds(3), complaint: Every::seconds(60) }
    }

    pub fn refresh(&mut self, intake: &TrainingData) {
        if !self.look.due() {
            return;
        }
        match Overrides::read(&self.models) {
            Ok(overrides) => intake.set_overrides(overrides),
            Err(error) if self.complaint.due() => warn!("{error:#}; users keep the standing that they had"),
            Err(_) => {}
        }
        show(&Vec::from_iter(intake.users().into_values()));
    }
}

/// Or a trainer that has lost the store would go on reporting them.
impl Drop for UserWatch {
    fn drop(&mut self) {
        show(&[]);
    }
}

fn show(users: &[UserTrust]) {
    let level = |user: &UserTrust| match user.trust {
        _ if user.status == UserStatus::SetAside => "set_aside",
        0.0 => "none",
        1.0 => "full",
        _ => "reduced",
    };
    for name in LEVELS {
        METRICS.users.with_label_values(&[name]).set(users.iter().filter(|user| level(user) == name).count() as i64);
    }
    let counted = users.iter().filter(|user| user.status != UserStatus::SetAside);
    METRICS.lowest_trust.set(counted.map(|user| user.trust).fold(1.0, f32::min).into());
}
