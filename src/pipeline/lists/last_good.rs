//! Copies of the lists' last good content in the model store, for a process that starts while they are broken.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use parking_lot::Mutex;
use tracing::info;
use xxhash_rust::xxh3::xxh3_128;

use crate::pipeline::Config;
use crate::runtime::Stop;
use crate::runtime::clock::Timer;
use crate::store::Store;

/// It ends in the format's version.
const FOLDER: &str = "lists/1";
const POLL: Duration = Duration::from_millis(100);
/// After a write, rest this many times as long as it took.
const REST_FACTOR: u32 = 10;
const RETRY_DELAY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct LastGood {
    store: Store,
    unsaved: Arc<Mutex<BTreeMap<String, Bytes>>>,
}

impl LastGood {
    pub fn open(config: &Config) -> Result<Self> {
        Ok(Self { store: Store::open(&config.store.models)?, unsaved: Arc::default() })
    }

    /// `source` is a file's full path, or a topic.
    pub fn read(&self, source: &str) -> Result<Option<Bytes>> {
        self.store.read(&key_of(source))
    }

    /// Does not wait, so that a slow store holds up no edit.
    pub fn save(&self, source: &str, content: Bytes) {
        self.unsaved.lock().insert(key_of(source), content);
    }

    pub fn keep_saving(&self, stop: &Stop) {
        let mut has_said_so = false;
        while !stop.is_requested() {
            let Some((key, content)) = self.unsaved.lock().pop_first() else {
                stop.sleep(POLL);
                continue;
            };
            let timer = Timer::start();
            let Err(error) = self.store.write(&key, &content[..]) else {
                stop.sleep(REST_FACTOR * timer.elapsed());
                continue;
            };
            // A tagger need not have the right.
            if !std::mem::replace(&mut has_said_so, true) {
                info!("{error:#}; keeping the lists' last good rows is left to the trainer");
            }
            self.unsaved.lock().entry(key).or_insert(content);
            stop.sleep(RETRY_DELAY);
        }
    }
}

fn key_of(source: &str) -> String {
    format!("{FOLDER}/{:032x}", xxh3_128(source.as_bytes()))
}
