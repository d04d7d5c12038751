//! Tags the queue's batches, on threads of their own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use rayon::prelude::*;

use super::RECORDS_PER_TASK;
use super::batch_size::BatchSizer;
use super::input::Decoder;
use super::output::ResultSerializer;
use super::queue::{Batch, BatchQueue};
use crate::kafka::Record;
use crate::pipeline::RoleContext;
use crate::pipeline::dead_letters::Rejection;
use crate::pipeline::writer::Outgoing;
use crate::records::TagResult;
use crate::runtime::clock::Timer;
use crate::runtime::health::Health;
use crate::runtime::metrics::METRICS;
use crate::runtime::{Task, cores, spawn};
use crate::tag::{Input, ServedModel, Tagger};

/// The second takes the cores that the first leaves idle, so a short text need not wait for a long one to finish
/// before it starts.
const THREADS: usize = 2;

pub struct Workers {
    pub queue: Arc<BatchQueue>,
    tasks: Vec<Task<Result<()>>>,
}

impl Workers {
    pub fn start(context: &RoleContext, tagger: Arc<Tagger>) -> Result<Self> {
        let processor = Arc::new(BatchProcessor {
            decoder: Decoder::new(&context.config)?,
            tagger,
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
        self.queue.close();
    }
}

struct BatchProcessor {
    decoder: Decoder,
    tagger: Arc<Tagger>,
    serializer: ResultSerializer,
    health: Arc<Health>,
}

impl BatchProcessor {
    fn serve(&self, queue: &BatchQueue) -> Result<()> {
        let mut sizer = BatchSizer::new();
        loop {
            let plan = || {
                let model = self.tagger.model();
                (sizer.batch_bytes(model.as_deref().map(ServedModel::version)), model)
            };
            let Some((Batch { id, records, waiting_since }, model)) = queue.take_batch(plan) else { return Ok(()) };
            let _heartbeat = self.health.watch("a batch");
            let timer = Timer::start();
            let count = records.len();
            let bytes: usize = records.iter().map(Record::size).sum();
            let (output, scored) = cores::tagging(|| self.process(model.as_deref(), records, waiting_since))?;
            sizer.observe(bytes * scored / count, timer.elapsed());
            METRICS.batch_time.observe(timer.elapsed().as_secs_f64());
            queue.finish_batch(id, output);
        }
    }

    /// What to write for each record, and how many of them were neither dead letters nor repeats.
    fn process(
        &self,
        model: Option<&ServedModel>,
        records: Vec<Record>,
        waiting_since: Instant,
    ) -> Result<(Vec<Outgoing>, usize)> {
        let mut inputs = Vec::with_capacity(records.len());
        let mut fields = Vec::with_capacity(records.len());
        let mut undecodable = Vec::with_capacity(records.len());
        for decoded in self.decoder.decode(&records)? {
            match decoded {
                Ok((input, carried)) => {
                    inputs.push(input);
                    fields.push(carried);
                    undecodable.push(None);
                }
                Err(rejection) => undecodable.push(Some(rejection)),
            }
        }
        let (results, scored) = tag_each(&self.tagger, model, &inputs, Some(waiting_since))?;
        let encoded: Vec<_> = (results, fields)
            .into_par_iter()
            .with_min_len(RECORDS_PER_TASK)
            .map(|(result, fields)| result.map(|result| self.serializer.encode(TagResult { fields, ..result })))
            .collect();
        let mut encoded = encoded.into_iter();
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
        Ok((output, scored))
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
