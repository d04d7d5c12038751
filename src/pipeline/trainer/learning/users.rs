//! Follows what the operator decides about users and what they have audited, and shows their trust in the metrics.

use std::collections::BTreeMap;

use anyhow::Result;
use tracing::warn;

use crate::eval::audit::Audits;
use crate::feedback::{Overrides, UserStatus, UserTrust};
use crate::learn::TrainingData;
use crate::model::ModelStore;
use crate::runtime::clock::Throttle;
use crate::runtime::metrics::METRICS;

const LEVELS: [&str; 4] = ["full", "reduced", "none", "set_aside"];

pub struct UserWatch {
    models: ModelStore,
    audits: Audits,
    check: Throttle,
    warning: Throttle,
}

impl UserWatch {
    pub fn new(models: ModelStore) -> Self {
        Self { audits: Audits::new(&models), models, check: Throttle::seconds(3), warning: Throttle::seconds(60) }
    }

    pub fn refresh(&mut self, data: &TrainingData) {
        if !self.check.due() {
            return;
        }
        if let Err(error) = self.follow_the_store(data)
            && self.warning.due()
        {
            warn!("{error:#}; users keep the standing that they had, and the gate its audits");
        }
        data.assess_links();
        data.with_users(show);
    }

    fn follow_the_store(&mut self, data: &TrainingData) -> Result<()> {
        let overrides = Overrides::read(&self.models)?;
        data.set_overrides(overrides.clone());
        self.audits.refresh()?;
        data.set_audits(self.audits.texts(), self.audits.gold(&overrides));
        Ok(())
    }
}

/// Or a trainer that has lost the store would go on reporting them.
impl Drop for UserWatch {
    fn drop(&mut self) {
        show(&BTreeMap::new());
    }
}

fn show(users: &BTreeMap<String, UserTrust>) {
    for name in LEVELS {
        let count = users.values().filter(|user| level(user) == name).count();
        METRICS.users.with_label_values(&[name]).set(count as i64);
    }
    let counted = users.values().filter(|user| user.status != UserStatus::SetAside);
    METRICS.lowest_trust.set(counted.map(|user| user.trust).fold(1.0, f32::min).into());
}

fn level(user: &UserTrust) -> &'static str {
    match user.trust {
        _ if user.status == UserStatus::SetAside => "set_aside",
        0.0 => "none",
        1.0 => "full",
        _ => "reduced",
    }
}
