//! Keeps the subscription up with the topics that come and go.

use std::collections::BTreeSet;

use anyhow::Result;
use tracing::{info, warn};

use crate::kafka::{Consumer, Partition};
use crate::pipeline::Topics;
use crate::runtime::clock::Throttle;

pub struct Subscription<'a> {
    topics: &'a Topics,
    subscribed: BTreeSet<String>,
    check: Throttle,
}

impl<'a> Subscription<'a> {
    pub fn new(topics: &'a Topics, found: &[Partition], consumer: &mut Consumer) -> Result<Self> {
        let mut subscription = Self { topics, subscribed: BTreeSet::new(), check: Throttle::seconds(5) };
        subscription.update(found, consumer)?;
        for name in subscription.missing() {
            warn!("the topic {name} does not exist, and is read once it does");
        }
        Ok(subscription)
    }

    fn missing(&self) -> impl Iterator<Item = &String> {
        self.topics.input.names.iter().filter(|&name| !self.subscribed.contains(name))
    }

    pub fn refresh(&mut self, consumer: &mut Consumer) -> Result<()> {
        let may_change = self.topics.input.has_patterns() || self.missing().next().is_some();
        if !may_change || !self.check.due() {
            return Ok(());
        }
        match self.topics.input_partitions(consumer.metadata()) {
            Ok(found) if !found.is_empty() => self.update(&found, consumer),
            // A broker that is away has not deleted anything.
            _ => Ok(()),
        }
    }

    fn update(&mut self, found: &[Partition], consumer: &mut Consumer) -> Result<()> {
        let mut wanted = BTreeSet::from_iter(found.iter().map(|partition| partition.topic.clone()));
        // One that is named stays, so that it is read as soon as it is created again.
        wanted.extend(self.subscribed.iter().filter(|name| self.topics.input.names.contains(name)).cloned());
        if wanted != self.subscribed {
            let names = Vec::from_iter(wanted.iter().map(String::as_str));
            info!("reading {}", names.join(", "));
            consumer.subscribe(&names)?;
            self.subscribed = wanted;
        }
        Ok(())
    }
}
