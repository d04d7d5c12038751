//! Tags the batches on the desk, on threads of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use rayon::prelude::*;

use super::RECORDS_PER_TASK;
use super::decode::Decoder;
use super::desk::Desk;
use super::encode::Encoder;
use super::pace::Pace;
use crate::kafka::{Outgoing, Record, Rejection};
use crate::pipeline::{RoleContext, spawn};
use crate::records::TagResult;
use crate::runtime::cores;
use crate::runtime::health::Health;
use crate::runtime::metrics::METRICS;
use crate::tag::{Input, ServedModel, Tagger};

/// Batches in hand at once. The second takes the cores that the first leaves idle, so a short text need not wait
/// for a long one to finish before it starts.
const LANES: usize = 2;

pub struct Worker {
    pub desk: Arc<Desk>,
    lanes: Vec<JoinHandle<Result<()>>>,
}

impl Worker {
    pub fn start(duty: &RoleContext, tagger: Arc<Tagger>) -> Result<Self> {
        let (decoder, encoder) = (Decoder::new(duty.settings.clone())?, Encoder::new(&duty.settings)?);
        let bench = Arc::new(Bench { tagger, decoder, encoder, health: duty.health.clone() });
        let mut worker = Self { desk: Arc::default(), lanes: Vec::new() };
        for _ in 0..LANES {
            let (desk, bench) = (worker.desk.clone(), bench.clone());
            worker.lanes.push(spawn("tagging", move || bench.work(&desk))?);
        }
        Ok(worker)
    }

    /// The error that has ended a thread, if one has.
    pub fn check(&mut self) -> Result<()> {
        let mut ended = self.lanes.extract_if(.., |lane| lane.is_finished());
        ended.try_for_each(|lane| lane.join().map_err(|_| anyhow!("a tagging thread crashed"))?)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.desk.close();
    }
}

/// What the lanes share.
struct Bench {
    tagger: Arc<Tagger>,
    decoder: Decoder,
    encoder: Encoder,
    health: Arc<Health>,
}

impl Bench {
    fn work(&self, desk: &Desk) -> Result<()> {
        let mut pace = Pace::new();
        while let Some((ticket, batch, model)) = desk.take_batch(|| {
            let model = self.tagger.model();
            (pace.batch_bytes(model.as_deref().map(ServedModel::version)), model)
        }) {
            let _while_it_lasts = self.health.watch("a batch");
            let (began, count, bytes) = (Instant::now(), batch.len(), batch.iter().map(Record::size).sum::<usize>());
            let (outgoing, worked) = cores::tagging(|| self.tag_batch(model.as_deref(), batch, ticket.waiting_since))?;
            pace.note(bytes * worked / count, began.elapsed());
            METRICS.batch_time.observe(began.elapsed().as_secs_f64());
            desk.hand_back(ticket, outgoing);
        }
        Ok(())
    }

    /// What to write for each record, and how many of them were neither dead letters nor repeats.
    fn tag_batch(
        &self,
        model: Option<&ServedModel>,
        records: Vec<Record>,
        waiting_since: Instant,
    ) -> Result<(Vec<Outgoing>, usize)> {
        let mut parts = (Vec::with_capacity(records.len()), Vec::with_capacity(records.len()));
        let decoded = self.decoder.decode(&records)?.into_iter();
        let accepted = Vec::from_iter(decoded.map(|decoded| decoded.map(|both| parts.extend([both]))));
        let (inputs, fields) = parts;
        let (results, worked) = tag_each(&self.tagger, model, &inputs, Some(waiting_since))?;
        let written = (results, fields)
            .into_par_iter()
            .with_min_len(RECORDS_PER_TASK)
            .map(|(result, fields)| result.map(|result| self.encoder.encode(TagResult { fields, ..result })));
        let mut written = written.collect::<Vec<_>>().into_iter();
        let outgoing = records.into_iter().zip(accepted).map(|(record, accepted)| {
            Ok(match accepted.and_then(|()| written.next().expect("one for each input")) {
                Ok(written) => Outgoing::result(record, written?),
                Err(rejection) => Outgoing::dead_letter(record, rejection),
            })
        });
        Ok((outgoing.collect::<Result<_>>()?, worked))
    }
}

/// A text that makes the tagger fail would do so after every restart, so it is singled out and turned away.
fn tag_each(
    tagger: &Tagger,
    model: Option<&ServedModel>,
    inputs: &[Input],
    waiting_since: Option<Instant>,
) -> Result<(Vec<Result<TagResult, Rejection>>, usize)> {
    let tag = |inputs: &[Input]| {
        catch_unwind(AssertUnwindSafe(|| tagger.tag_with(model, inputs, waiting_since)))
            .unwrap_or_else(|_| Err(anyhow!("the tagger panicked")))
    };
    if let Ok(tagged) = tag(inputs) {
        return Ok((tagged.results.into_iter().map(Ok).collect(), inputs.len() - tagged.repeats));
    }
    // A new text each time, or the cache would answer for a model that has broken down since.
    let text = format!("It works in Paris {} times.", rand::random::<u64>());
    let harmless = Input { source: Default::default(), time: Default::default(), text };
    tag(&[harmless]).context("the model fails whatever the text")?;
    let alone = |input| tag(slice::from_ref(input))?.results.pop().context("the tagger gave no result");
    let results =
        inputs.iter().map(|input| alone(input).map_err(|error| Rejection::new("tagging_failed", format!("{error:#}"))));
    Ok((results.collect(), inputs.len()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kb::KnowledgeBase;
    use crate::model::{Query, Scored, Scorer};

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

    fn tag_scored(model: Allergic, texts: &[&str]) -> Result<Vec<Result<TagResult, Rejection>>> {
        let tagger = Tagger::new(Arc::new(KnowledgeBase::load(&[], false)?), Default::default());
        tagger.set_model(Arc::new(model));
        let input =
            |text: &&str| Input { source: Default::default(), time: Default::default(), text: text.to_string() };
        Ok(tag_each(&tagger, tagger.model().as_deref(), &texts.iter().map(input).collect::<Vec<_>>(), None)?.0)
    }

    #[test]
    fn only_the_text_that_breaks_the_model_is_turned_away() {
        let outcomes = tag_scored(Allergic("nuts"), &["bread", "nuts", "milk"]).unwrap();
        let outcomes: Vec<_> =
            outcomes.into_iter().map(|outcome| outcome.map(|r| r.text.unwrap()).map_err(|r| r.code)).collect();
        assert_eq!(outcomes, [Ok("bread".into()), Err("tagging_failed"), Ok("milk".into())]);
    }

    #[test]
    fn a_model_that_always_fails_turns_nothing_away() {
        assert!(tag_scored(Allergic(""), &["bread"]).is_err());
    }
}
