//! Keeps a tagger up with its input, by lowering the quality of its results while it must.
//!
//! A thread of its own asks the brokers how fast the input grows, so that a slow answer holds up no record.

mod governor;
mod meter;
mod speeds;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tracing::{debug, info, warn};

use crate::kafka::{Consumer, Offsets};
use crate::pipeline::RoleContext;
use crate::runtime::clock::Timer;
use crate::runtime::metrics::{self, METRICS};
use crate::runtime::spawn;
use crate::tag::{Quality, Tagger};
use governor::{AFFORDABLE_LOAD, Decision, Governor, Sample};
pub use meter::{Limit, LoadMeter};

/// On the results of a tagger that cannot afford its best. The value is their quality.
pub const OVERLOADED_HEADER: &str = "spanstream.overloaded";
const INTERVAL: Duration = Duration::from_secs(1);

pub fn watch(context: &RoleContext, tagger: Arc<Tagger>) -> Result<Arc<LoadMeter>> {
    let meter = Arc::new(LoadMeter::new(context.config.tagger.cascade_share));
    let (context, shared) = (context.clone(), meter.clone());
    spawn("load", move || {
        let mut watcher = LoadWatcher {
            context,
            tagger,
            meter: shared,
            governor: Governor::new(),
            consumer: None,
            ends: Offsets::new(),
            last_sample: Timer::start(),
            reported: None,
        };
        while !watcher.context.stop.is_requested() {
            watcher.step().unwrap_or_else(|error| debug!("the load is not measured: {error:#}"));
            watcher.context.stop.sleep(INTERVAL);
        }
    })?;
    Ok(meter)
}

struct LoadWatcher {
    context: RoleContext,
    tagger: Arc<Tagger>,
    meter: Arc<LoadMeter>,
    governor: Governor,
    /// From the first model on.
    consumer: Option<Consumer>,
    ends: Offsets,
    last_sample: Timer,
    reported: Option<Decision>,
}

impl LoadWatcher {
    fn step(&mut self) -> Result<()> {
        let usable = self.tagger.qualities();
        let decision = if usable == [Quality::List] {
            Decision { quality: Quality::List, best: Quality::List, is_overloaded: false, load: None, probed: None }
        } else {
            let sample = self.sample()?;
            self.governor.observe(sample, &usable, &self.meter.speeds())
        };
        if let Some(quality) = decision.probed {
            self.meter.forget_speed(quality);
        }
        self.meter.set_limit(Limit { ceiling: self.governor.ceiling(), is_overloaded: decision.is_overloaded });
        self.report(decision);
        Ok(())
    }

    fn sample(&mut self) -> Result<Sample> {
        // After an error the next try has a new one.
        let mut consumer = self.consumer.take().map_or_else(|| Consumer::observer(&self.context.kafka), Ok)?;
        // librdkafka's reports pile up unless they are collected.
        consumer.poll(Duration::from_millis(10))?;
        let ends = consumer.ends(&self.meter.partitions());
        self.consumer = Some(consumer);
        let ends = ends?;

        let intake = self.meter.take_intake();
        if intake.has_rebalanced {
            self.governor.forget_backlog();
        }
        let growth = ends.iter().filter_map(|(partition, end)| Some((end - self.ends.get(partition)?).max(0)));
        let seconds = self.last_sample.elapsed().as_secs_f64().max(f64::EPSILON);
        let busy_seconds = self.meter.take_busy_seconds();
        let sample =
            Sample { seconds, busy_seconds, arrived: growth.sum(), read: intake.offsets, read_bytes: intake.bytes };
        (self.ends, self.last_sample) = (ends, Timer::start());
        Ok(sample)
    }

    fn report(&mut self, decision: Decision) {
        let Decision { quality, best, is_overloaded, load, .. } = decision;
        let cores = rayon::current_num_threads();
        let needed = load.map_or(0.0, |load| cores as f64 * load / AFFORDABLE_LOAD);
        // It is unknown for a moment during a probe.
        if load.is_some() {
            METRICS.cores_needed.set(needed);
        }
        METRICS.overloaded.set(is_overloaded.into());
        let before = self.reported.replace(decision);
        if before.is_some_and(|before| (before.quality, before.is_overloaded) == (quality, is_overloaded)) {
            return;
        }
        metrics::set_version(&METRICS.quality, Some(quality.name()));
        let remedy = format!("About {} cores would keep up with {best}, and this tagger has {cores}", needed.ceil());
        if quality < best {
            warn!("the input is too fast for {best}: tagging with {quality}. {remedy}");
        } else if is_overloaded {
            warn!("the input is too fast for {best}, and lag grows: it has nothing cheaper that it may use. {remedy}");
        } else if before.is_some_and(|before| before.is_overloaded) {
            info!("the load has fallen: tagging with {best} again");
        }
    }
}
