//! Tags the queue's batches, on threads of their own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rayon::prelude::*;

use super::RECORDS_PER_TASK;
use super::batch_size::BatchSizer;
use super::input::{Decoded, Decoder, Details, tag_in_groups};
use super::load::{Limit, LoadMeter, OVERLOADED_HEADER};
use super::output::ResultSerializer;
use super::queue::{Batch, BatchQueue};
use crate::kafka::Record;
use crate::pipeline::RoleContext;
use crate::pipeline::dead_letters::Rejection;
use crate::pipeline::writer::{EncodedResult, Outgoing};
use crate::records::TagResult;
use crate::runtime::clock::Timer;
use crate::runtime::health::Health;
use crate::runtime::metrics::METRICS;
use crate::runtime::{Task, cores, spawn};
use crate::tag::{Input, Quality, ServedModel, Tagger, Weight};

/// The second takes the cores that the first leaves idle, so a short text need not wait for a long one to finish
/// before it starts.
const THREADS: usize = 2;
/// A batch may be silent for the usual limit for each so many bytes of its longest record.
const BYTES_PER_LIMIT: usize = 32 << 10;
const LIST_RECORDS_PER_TASK: usize = 48;

type Encoded = Result<Result<EncodedResult>, Rejection>;

pub struct Workers {
    pub queue: Arc<BatchQueue>,
    tasks: Vec<Task<Result<()>>>,
}

impl Workers {
    pub fn start(context: &RoleContext, tagger: Arc<Tagger>, meter: Arc<LoadMeter>) -> Result<Self> {
        let processor = Arc::new(BatchProcessor {
            decoder: Decoder::new(&context.config)?,
            tagger,
            meter,
            serializer: ResultSerializer::new(&context.config)?,
            health: context.health.clone(),
        });
        let mut workers = Self { queue: Arc::default(), tasks: Vec::new() };
        for _ in 0..THREADS {
            let (queue, processor) = (workers.queue.clone(), processor.clone());
            workers.tasks.push(spawn("tagging", move || processor.serve(&queue))?);
        }
        Ok(workers)
    }

    /// The error that has ended a thread, if one has.
    pub fn check(&mut self) -> Result<()> {
        for task in self.tasks.extract_if(.., |task| task.is_finished()) {
            task.join().map_err(|_| anyhow!("a tagging thread crashed"))??;
        }
        Ok(())
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.queue.abandon();
    }
}

struct BatchProcessor {
    decoder: Decoder,
    tagger: Arc<Tagger>,
    meter: Arc<LoadMeter>,
    serializer: ResultSerializer,
    health: Arc<Health>,
}

impl BatchProcessor {
    fn serve(&self, queue: &BatchQueue) -> Result<()> {
        let mut sizer = BatchSizer::new();
        loop {
            cores::give_way();
            let plan = || {
                let Limit { ceiling, is_overloaded } = self.meter.limit();
                let model = self.tagger.model_within(ceiling);
                let quality = model.as_ref().map_or(Quality::List, |model| model.quality);
                let bytes = sizer.batch_bytes(quality, model.as_deref().map(ServedModel::version));
                (bytes, (model, quality, is_overloaded))
            };
            let Some((batch, (model, quality, is_overloaded))) = queue.take_batch(plan) else { return Ok(()) };
            let (is_full, bytes) = (batch.is_full, batch.records.iter().map(Record::size).sum());
            let seconds =
                self.tag_batch(queue, batch, model.as_deref(), is_overloaded.then_some(quality), &mut sizer)?;
            if is_full {
                self.meter.observe_speed(quality, bytes, seconds);
            }
        }
    }

    /// In parts, since results can be far larger than their texts. Returns for how many seconds it had the cores.
    fn tag_batch(
        &self,
        queue: &BatchQueue,
        batch: Batch,
        model: Option<&ServedModel>,
        overloaded_at: Option<Quality>,
        sizer: &mut BatchSizer,
    ) -> Result<f64> {
        let Batch { id, mut records, waiting_since, .. } = batch;
        let (count, bytes) = (records.len(), records.iter().map(Record::size).sum::<usize>());
        let longest = records.iter().map(Record::size).max().unwrap_or_default();
        let watch = || {
            let heartbeat = self.health.watch("a batch");
            heartbeat.allow(u32::try_from(longest.div_ceil(BYTES_PER_LIMIT)).unwrap_or(u32::MAX));
            (heartbeat, Timer::start())
        };
        let (mut heartbeat, mut timer) = watch();
        let mut decoded = cores::tagging(|| self.decoder.decode(&records))?;
        let mut weights = cores::tagging(|| self.weigh(&mut decoded));
        let (mut scored, mut took, mut seconds) = (0, Duration::ZERO, 0.0);
        loop {
            let tag_a_part = || {
                let length = Weight::part_length(&weights);
                weights.drain(..length);
                self.process(model, records.drain(..length).collect(), decoded.drain(..length).collect(), waiting_since)
            };
            let (outcome, seconds_now) = self.meter.time(|| cores::tagging(tag_a_part));
            let (mut output, scored_now) = outcome?;
            if let Some(quality) = overloaded_at {
                output.iter_mut().for_each(|outgoing| outgoing.label_result(OVERLOADED_HEADER, quality.name()));
            }
            seconds += seconds_now;
            scored += scored_now;
            took += timer.elapsed();
            // Waiting for the broker is no sign of a hang.
            drop(heartbeat);
            if !queue.add_output(&id, output, &records) {
                break;
            }
            (heartbeat, timer) = watch();
        }
        sizer.observe(bytes * scored / count, took);
        METRICS.batch_time.observe(took.as_secs_f64());
        Ok(seconds)
    }

    /// Those whose results would be too large are turned away.
    fn weigh(&self, decoded: &mut [Decoded]) -> Vec<Weight> {
        let weights = self.tagger.weigh(decoded, |one| one.as_ref().map_or("", |(input, _)| &input.text));
        let or_reject = |(weight, one): (Result<Weight>, &mut Decoded)| {
            weight.map_err(|error| *one = Err(Rejection::new("result_too_large", error))).unwrap_or_default()
        };
        weights.into_iter().zip(decoded).map(or_reject).collect()
    }

    /// What to write for each record, and how many of them were neither dead letters nor repeats.
    fn process(
        &self,
        model: Option<&ServedModel>,
        records: Vec<Record>,
        decoded: Vec<Decoded>,
        waiting_since: Instant,
    ) -> Result<(Vec<Outgoing>, usize)> {
        let mut inputs = Vec::with_capacity(records.len());
        let mut details = Vec::with_capacity(records.len());
        let mut undecodable = Vec::with_capacity(records.len());
        for decoded in decoded {
            match decoded {
                Ok((input, of_input)) => {
                    inputs.push(input);
                    details.push(of_input);
                    undecodable.push(None);
                }
                Err(rejection) => undecodable.push(Some(rejection)),
            }
        }
        // A model needs large batches. Without one, results are encoded and freed while they are still in the cache.
        let task_records = if model.is_some() { inputs.len().max(1) } else { LIST_RECORDS_PER_TASK };
        let tasks = (inputs, details).into_par_iter().chunks(task_records);
        let done = tasks.map(|task| self.tag_and_encode(model, task.into_iter().unzip(), waiting_since));
        let (encoded, scored): (Vec<_>, Vec<_>) = done.collect::<Result<_>>()?;
        let mut encoded = encoded.into_iter().flatten();
        let mut output = Vec::with_capacity(records.len());
        for (record, rejection) in records.into_iter().zip(undecodable) {
            let outcome = match rejection {
                Some(rejection) => Err(rejection),
                None => encoded.next().expect("one for each input"),
            };
            output.push(match outcome {
                Ok(result) => Outgoing::result(record, result?),
                Err(rejection) => Outgoing::dead_letter(record, rejection),
            });
        }
        Ok((output, scored.iter().sum()))
    }

    fn tag_and_encode(
        &self,
        model: Option<&ServedModel>,
        (inputs, details): (Vec<Input>, Vec<Details>),
        waiting_since: Instant,
    ) -> Result<(Vec<Encoded>, usize)> {
        let (results, scored) = tag_in_groups(inputs, &details, |uses_model, inputs| {
            tag_each(&self.tagger, model.filter(|_| uses_model), inputs, Some(waiting_since))
        })?;
        let encoded = (results, details)
            .into_par_iter()
            .with_min_len(RECORDS_PER_TASK)
            .map(|(result, details)| result.map(|result| self.serializer.encode(details.add_to(result))));
        Ok((encoded.collect(), scored))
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
    let tag_alone = |input| tag(slice::from_ref(input))?.results.pop().context("the tagger gave no result");
    let mut results = Vec::new();
    for input in inputs {
        results.push(tag_alone(input).map_err(|error| Rejection::new("tagging_failed", format!("{error:#}"))));
    }
    Ok((results, inputs.len()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kb::KnowledgeBase;
    use crate::model::{Query, Scored, Scorer};

    /// Panics on any text that holds its string.
    struct PanicsOn(&'static str);

    impl Scorer for PanicsOn {
        fn version(&self) -> &str {
            "panics"
        }

        fn types(&self) -> &[String] {
            &[]
        }

        fn score(&self, queries: &[Query]) -> Result<Vec<Scored>> {
            assert!(queries.iter().all(|query| !query.text.contains(self.0)));
            Ok(queries.iter().map(|_| Scored::default()).collect())
        }
    }

    fn tag(model: PanicsOn, texts: &[&str]) -> Result<Vec<Result<TagResult, Rejection>>> {
        let tagger = Tagger::new(Arc::new(KnowledgeBase::default()), Default::default());
        tagger.set_model(Arc::new(model));
        let input =
            |text: &&str| Input { source: Default::default(), time: Default::default(), text: text.to_string() };
        Ok(tag_each(&tagger, tagger.model().as_deref(), &texts.iter().map(input).collect::<Vec<_>>(), None)?.0)
    }

    #[test]
    fn only_the_text_that_breaks_the_model_is_turned_away() {
        let outcomes = tag(PanicsOn("nuts"), &["bread", "nuts", "milk"]).unwrap();
        let outcomes: Vec<_> =
            outcomes.into_iter().map(|outcome| outcome.map(|r| r.text.unwrap()).map_err(|r| r.code)).collect();
        assert_eq!(outcomes, [Ok("bread".into()), Err("tagging_failed"), Ok("milk".into())]);
    }

    #[test]
    fn a_model_that_always_fails_turns_nothing_away() {
        assert!(tag(PanicsOn(""), &["bread"]).is_err());
    }
}
