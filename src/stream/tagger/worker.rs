//! Tags one batch at a time on its own thread, and sizes batches by how long they take.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};

use super::decode::decode;
use crate::model::Scorer;
use crate::records::TagResult;
use crate::settings::{self, Settings};
use crate::stream::kafka::{Outgoing, Record, Rejection};
use crate::stream::spawn;
use crate::tag::{Input, Tagger};

const BATCH_TIME: Duration = Duration::from_millis(300);
const SMALLEST_BATCH_BYTES: usize = 4 << 10;
const LARGEST_BATCH_BYTES: usize = 2 << 20;

pub struct Worker {
    tagger: Arc<Tagger>,
    batches: Sender<Vec<Record>>,
    finished: Receiver<(Result<Vec<Outgoing>>, Duration)>,
    /// The size of the batch being tagged.
    busy_bytes: Option<usize>,
    batch_bytes: usize,
}

impl Worker {
    pub fn start(tagger: Arc<Tagger>, settings: Arc<Settings>) -> Result<Self> {
        let (batches, inbox) = mpsc::channel();
        let (outbox, finished) = mpsc::channel();
        let shared = tagger.clone();
        spawn("tagging", move || {
            inbox.into_iter().try_for_each(|batch| {
                let began = Instant::now();
                outbox.send((tag_batch(&shared, &settings.input, batch), began.elapsed())).ok()
            })
        })?;
        Ok(Self { tagger, batches, finished, busy_bytes: None, batch_bytes: SMALLEST_BATCH_BYTES })
    }

    pub fn is_busy(&self) -> bool {
        self.busy_bytes.is_some()
    }

    pub fn batch_bytes(&self) -> usize {
        self.batch_bytes
    }

    /// Batches start small again: one sized for the list alone would keep a model busy for minutes.
    pub fn set_model(&mut self, model: Arc<dyn Scorer>) {
        self.tagger.set_model(model);
        self.batch_bytes = SMALLEST_BATCH_BYTES;
    }

    pub fn submit(&mut self, batch: Vec<Record>) -> Result<()> {
        self.busy_bytes = Some(batch.iter().map(Record::size).sum());
        self.batches.send(batch).map_err(|_| anyhow!("the tagging thread has ended"))
    }

    pub fn collect(&mut self, wait: Duration) -> Result<Option<Vec<Outgoing>>> {
        let Some(bytes) = self.busy_bytes else { return Ok(None) };
        match self.finished.recv_timeout(wait) {
            Ok((tagged, took)) => {
                self.busy_bytes = None;
                self.batch_bytes = next_batch_bytes(self.batch_bytes, bytes, took);
                tagged.map(Some)
            }
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => bail!("the tagging thread has ended"),
        }
    }
}

/// Shrinks at once but grows by steps, since a run of dead letters is quick and says nothing of the model.
fn next_batch_bytes(current: usize, bytes: usize, took: Duration) -> usize {
    let fitting = bytes as f64 * BATCH_TIME.div_duration_f64(took);
    (fitting as usize).min(2 * current).clamp(SMALLEST_BATCH_BYTES, LARGEST_BATCH_BYTES)
}

fn tag_batch(tagger: &Tagger, settings: &settings::Input, records: Vec<Record>) -> Result<Vec<Outgoing>> {
    let mut inputs = Vec::new();
    let decoded: Vec<_> =
        records.iter().map(|record| decode(record, settings).map(|input| inputs.push(input))).collect();
    let mut results = tag_each(tagger, &inputs)?.into_iter();
    let outgoing = records.into_iter().zip(decoded).map(|(record, decoded)| {
        Ok(match decoded.and_then(|()| results.next().expect("one for each input")) {
            Ok(result) => Outgoing::result(record, serde_json::to_vec(&result)?),
            Err(rejection) => Outgoing::dead_letter(record, rejection),
        })
    });
    outgoing.collect()
}

/// A text that makes the tagger fail would do so after every restart, so it is singled out and turned away.
fn tag_each(tagger: &Tagger, inputs: &[Input]) -> Result<Vec<Result<TagResult, Rejection>>> {
    let tag = |inputs: &[Input]| match catch_unwind(AssertUnwindSafe(|| tagger.tag(inputs))) {
        Ok(tagged) => tagged.map(|tagged| tagged.results),
        Err(_) => Err(anyhow!("the tagger panicked")),
    };
    if let Ok(results) = tag(inputs) {
        return Ok(results.into_iter().map(Ok).collect());
    }
    let harmless = Input { source: Default::default(), time: Default::default(), text: "It works in Paris.".into() };
    tag(&[harmless]).context("the model fails whatever the text")?;
    let alone = |input| tag(slice::from_ref(input))?.pop().context("the tagger gave no result");
    Ok(inputs
        .iter()
        .map(|input| alone(input).map_err(|error| Rejection::new("tagging_failed", format!("{error:#}"))))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kb::KnowledgeBase;
    use crate::model::{Query, Scored};

    /// Panics on any text that holds its string.
    struct Allergic(&'static str);

    impl Scorer for Allergic {
        fn version(&self) -> &str {
            "allergic"
        }

        fn types(&self) -> &[String] {
            &[]
        }

        fn score(&self, queries: &[Query]) -> Result<Vec<Scored>> {
            assert!(queries.iter().all(|query| !query.text.contains(self.0)));
            Ok(queries.iter().map(|_| Scored::default()).collect())
        }
    }

    fn tag_with(model: Allergic, texts: &[&str]) -> Result<Vec<Result<TagResult, Rejection>>> {
        let tagger = Tagger::new(Arc::new(KnowledgeBase::load(&[], false)?), Default::default());
        tagger.set_model(Arc::new(model));
        let input =
            |text: &&str| Input { source: Default::default(), time: Default::default(), text: text.to_string() };
        tag_each(&tagger, &texts.iter().map(input).collect::<Vec<_>>())
    }

    #[test]
    fn only_the_text_that_breaks_the_model_is_turned_away() {
        let outcomes = tag_with(Allergic("nuts"), &["bread", "nuts", "milk"]).unwrap();
        let outcomes: Vec<_> =
            outcomes.into_iter().map(|outcome| outcome.map(|r| r.text.unwrap()).map_err(|r| r.code)).collect();
        assert_eq!(outcomes, [Ok("bread".into()), Err("tagging_failed"), Ok("milk".into())]);
    }

    #[test]
    fn a_model_that_always_fails_turns_nothing_away() {
        assert!(tag_with(Allergic(""), &["bread"]).is_err());
    }

    #[test]
    fn batches_settle_on_what_fits_the_time() {
        for (bytes_per_second, expected) in [(100.0, SMALLEST_BATCH_BYTES), (4e4, 12_000), (1e8, LARGEST_BATCH_BYTES)] {
            let next = |size, _| next_batch_bytes(size, size, Duration::from_secs_f64(size as f64 / bytes_per_second));
            assert!((0..12).fold(SMALLEST_BATCH_BYTES, next).abs_diff(expected) <= 1);
        }
    }
}
