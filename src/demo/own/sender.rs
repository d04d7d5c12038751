//! Sends texts no faster than the pipeline deals with them. The in-process broker keeps only the last 5 MiB of a
//! partition, and drops the rest whether or not it has been read.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::demo::broker::Broker;
use crate::records::TagResult;
use crate::text::corpus::Text;

/// Of texts that are sent and not yet archived. Their results, compressed, can be several times as large.
pub const UNARCHIVED_BYTES: usize = 512 << 10;
/// A few seconds' work for a model, and so the wait after Ctrl-C.
const BATCH_BYTES: usize = 64 << 10;
/// What a result holds besides its text, at the least.
const RESULT_BYTES: usize = 200;
const POLL_TIMEOUT: Duration = Duration::from_millis(20);
const STALL_LIMIT: Duration = Duration::from_secs(300);

pub struct Sender<'a> {
    broker: &'a Broker,
    /// Of the batch that is being tagged.
    untagged: usize,
    batch_bytes: usize,
    batch_began: Instant,
    /// For each batch that is tagged and not yet archived, the offset after its results, and its bytes.
    unarchived: VecDeque<(i64, usize)>,
    /// The trainer gives way to the tagger, so it needs time between batches.
    rest_until: Instant,
}

impl<'a> Sender<'a> {
    pub fn new(broker: &'a Broker) -> Self {
        let now = Instant::now();
        Self { broker, untagged: 0, batch_bytes: 0, batch_began: now, unarchived: VecDeque::new(), rest_until: now }
    }

    /// If the pipeline has room, sends a batch of what `next` gives.
    pub fn send_batch(&mut self, mut next: impl FnMut() -> Result<Option<Text>>) -> Result<()> {
        if self.untagged > 0 || Instant::now() < self.rest_until || self.unarchived_bytes()? >= UNARCHIVED_BYTES {
            return Ok(());
        }
        (self.batch_bytes, self.batch_began) = (0, Instant::now());
        while self.batch_bytes < BATCH_BYTES
            && let Some(Text { id, text, .. }) = next()?
        {
            let id = id.unwrap_or_default();
            self.broker.send_text(&id, &text)?;
            self.untagged += 1;
            self.batch_bytes += id.len() + text.len() + RESULT_BYTES;
        }
        Ok(())
    }

    /// The results that come within a moment.
    pub fn read_results(&mut self) -> Result<Vec<TagResult>> {
        let mut results = Vec::new();
        while let Some(result) = self.broker.next_result(POLL_TIMEOUT)? {
            let is_of_a_model = result.model_version.is_some();
            results.push(result);
            self.untagged = self.untagged.saturating_sub(1);
            if self.untagged == 0 {
                self.unarchived.push_back((self.broker.results_read(), self.batch_bytes));
                if is_of_a_model {
                    self.rest_until = Instant::now() + self.batch_began.elapsed();
                }
                break;
            }
        }
        Ok(results)
    }

    /// Whether every text that was sent is in the archive.
    pub fn is_done(&mut self) -> Result<bool> {
        Ok(self.untagged == 0 && self.unarchived_bytes()? == 0)
    }

    pub fn check_progress(&self) -> Result<()> {
        let is_waiting = self.untagged > 0 || !self.unarchived.is_empty();
        let limit = STALL_LIMIT.as_secs();
        ensure!(
            !is_waiting || self.batch_began.elapsed() < STALL_LIMIT,
            "the last texts did not reach the archive within {limit} s"
        );
        Ok(())
    }

    fn unarchived_bytes(&mut self) -> Result<usize> {
        if !self.unarchived.is_empty() {
            let archived = self.broker.results_archived()?;
            self.unarchived.retain(|&(end, _)| end > archived);
        }
        Ok(self.unarchived.iter().map(|(_, bytes)| bytes).sum())
    }
}
