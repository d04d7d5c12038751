//! Keeps the subscription up with the topics that come and go.

use std::collections::BTreeSet;

use anyhow::Result;
use tracing::{info, warn};

use crate::kafka::{Partition, Reader};
use crate::pipeline::Every;
use crate::settings::Topics;

const LOOK_SECONDS: u64 = 5;

pub struct Subscription<'a> {
    names: &'a Topics,
    topics: BTreeSet<String>,
    look: Every,
}

impl<'a> Subscription<'a> {
    pub fn new(names: &'a Topics, found: &[Partition], reader: &mut Reader) -> Result<Self> {
        let mut subscription = Self { names, topics: BTreeSet::new(), look: Every::seconds(LOOK_SECONDS) };
        subscription.change(found, reader)?;
        subscription.missing().for_each(|name| warn!("the topic {name} does not exist, and is read once it does"));
        Ok(subscription)
    }

    fn missing(&self) -> impl Iterator<Item = &String> {
        self.names.input.names.iter().filter(|&name| !self.topics.contains(name))
    }

    pub fn refresh(&mut self, reader: &mut Reader) -> Result<()> {
        let may_change = !self.names.input.patterns.is_empty() || self.missing().next().is_some();
        // A broker that is away has not deleted anything.
        match (may_change && self.look.due()).then(|| reader.inputs(self.names)) {
            Some(Ok(found)) if !found.is_empty() => self.change(&found, reader),
            _ => Ok(()),
        }
    }

    fn change(&mut self, found: &[Partition], reader: &mut Reader) -> Result<()> {
        // One that is named stays, so that it is known for another when it is created again.
        let named = self.topics.iter().filter(|topic| self.names.input.names.contains(topic));
        let topics = BTreeSet::from_iter(found.iter().map(|partition| &partition.topic).chain(named).cloned());
        if topics != self.topics {
            let names = Vec::from_iter(topics.iter().map(String::as_str));
            info!("reading {}", names.join(", "));
            reader.subscribe(&names)?;
            self.topics = topics;
        }
        Ok(())
    }
}
