//! A client for metadata alone, which is made again after its login has failed.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::Result;

use super::Unreachable;
use super::admin::NativeConnection;
use crate::kafka::backend::Connection;
use crate::kafka::{ClientConfig, Metadata, Partition};
use crate::runtime::clock;

pub struct LazyConnection {
    client: ClientConfig,
    open: RefCell<Option<NativeConnection>>,
}

impl LazyConnection {
    /// Fails only if the properties do not fit together.
    pub fn new(client: &ClientConfig) -> Result<Self> {
        let open = match NativeConnection::new(client) {
            Err(error) if error.is::<Unreachable>() => None,
            open => Some(open?),
        };
        Ok(Self { client: client.clone(), open: open.into() })
    }

    fn ask<T>(&self, question: impl FnOnce(&NativeConnection) -> Result<T>) -> Result<T> {
        let usable = self.open.take().filter(|open| open.check_login().is_ok());
        let open = usable.map_or_else(|| NativeConnection::new(&self.client), Ok)?;
        question(self.open.borrow_mut().insert(open))
    }
}

impl Metadata for LazyConnection {
    fn partitions(&self, topic: &str) -> Result<Vec<Partition>> {
        self.ask(|open| open.partitions(topic))
    }

    fn topics(&self) -> Result<Vec<(String, usize)>> {
        self.ask(Metadata::topics)
    }

    fn reaches_a_broker(&self) -> bool {
        self.ask(|open| Ok(open.reaches_a_broker())).unwrap_or_default()
    }
}

impl Connection for LazyConnection {
    fn wait(&self, duration: Duration) {
        match &*self.open.borrow() {
            Some(open) => open.wait(duration),
            None => clock::sleep(duration),
        }
    }

    fn diagnose(&self, error: &anyhow::Error) -> Option<Unreachable> {
        error.downcast_ref().cloned().or_else(|| self.open.borrow().as_ref()?.diagnose(error))
    }

    fn has_topic_ids(&self) -> bool {
        self.open.borrow().as_ref().is_none_or(NativeConnection::has_topic_ids)
    }
}
