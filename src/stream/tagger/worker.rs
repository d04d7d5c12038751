//! Tags the batches on the desk, on threads of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use rayon::prelude::*;

use super::decode::decode;
use super::desk::Desk;
use super::pace::Pace;
use crate::cores;
use crate::records::TagResult;
use crate::settings::{self, Settings};
use crate::stream::kafka::{Outgoing, Record, Rejection};
use crate::stream::spawn;
use crate::tag::{Input, Served, Tagger};

/// Batches in hand at once. The second takes the cores that the first leaves idle, so a short text need not wait
/// for a long one to finish before it starts.
const LANES: usize = 2;
/// With fewer records than this, handing them to another core costs more than it saves.
const RECORDS_PER_TASK: usize = 128;

pub struct Worker {
    pub desk: Arc<Desk>,
    lanes: Vec<JoinHandle<Result<()>>>,
}

impl Worker {
    pub fn start(tagger: Arc<Tagger>, settings: Arc<Settings>) -> Result<Self> {
        let mut worker = Self { desk: Arc::default(), lanes: Vec::new() };
        for _ in 0..LANES {
            let (desk, tagger, settings) = (worker.desk.clone(), tagger.clone(), settings.clone());
            worker.lanes.push(spawn("tagging", move || work(&desk, &tagger, &settings.input))?);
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

fn work(desk: &Desk, tagger: &Tagger, settings: &settings::Input) -> Result<()> {
    let mut pace = Pace::new();
    while let Some((ticket, batch, model)) = desk.take_batch(|| {
        let model = tagger.model();
        (pace.batch_bytes(model.as_deref().map(Served::version)), model)
    }) {
        let waiting_since = Some(ticket.waiting_since);
        let (began, count, bytes) = (Instant::now(), batch.len(), batch.iter().map(Record::size).sum::<usize>());
        let (outgoing, worked) =
            cores::tagging(|| tag_batch(tagger, model.as_deref(), settings, batch, waiting_since))?;
        pace.note(bytes * worked / count, began.elapsed());
        desk.hand_back(ticket, outgoing);
    }
    Ok(())
}

/// What to write for each record, and how many of them were neither dead letters nor repeats.
fn tag_batch(
    tagger: &Tagger,
    model: Option<&Served>,
    settings: &settings::Input,
    records: Vec<Record>,
    waiting_since: Option<Instant>,
) -> Result<(Vec<Outgoing>, usize)> {
    let decoded: Vec<_> =
        records.par_iter().with_min_len(RECORDS_PER_TASK).map(|record| decode(record, settings)).collect();
    let mut inputs = Vec::with_capacity(records.len());
    let accepted: Vec<_> = decoded.into_iter().map(|decoded| decoded.map(|input| inputs.push(input))).collect();
    let (results, worked) = tag_each(tagger, model, &inputs, waiting_since)?;
    let written = results.into_par_iter().with_min_len(RECORDS_PER_TASK).map(|result| result.map(|r| to_json(&r)));
    let mut written = written.collect::<Vec<_>>().into_iter();
    let outgoing = records.into_iter().zip(accepted).map(|(record, accepted)| {
        Ok(match accepted.and_then(|()| written.next().expect("one for each input")) {
            Ok(json) => Outgoing::result(record, json?),
            Err(rejection) => Outgoing::dead_letter(record, rejection),
        })
    });
    Ok((outgoing.collect::<Result<_>>()?, worked))
}

fn to_json(result: &TagResult) -> serde_json::Result<Vec<u8>> {
    // A close guess spares growing the buffer by steps.
    let mut json = Vec::with_capacity(400 * (1 + result.entities.len()) + result.text.as_ref().map_or(0, String::len));
    serde_json::to_writer(&mut json, result).map(|()| json)
}

/// A text that makes the tagger fail would do so after every restart, so it is singled out and turned away.
fn tag_each(
    tagger: &Tagger,
    model: Option<&Served>,
    inputs: &[Input],
    waiting_since: Option<Instant>,
) -> Result<(Vec<Result<TagResult, Rejection>>, usize)> {
    let tag = |inputs: &[Input]| {
        catch_unwind(AssertUnwindSafe(|| tagger.tag_by(model, inputs, waiting_since)))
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

    fn tag_with(model: Allergic, texts: &[&str]) -> Result<Vec<Result<TagResult, Rejection>>> {
        let tagger = Tagger::new(Arc::new(KnowledgeBase::load(&[], false)?), Default::default());
        tagger.set_model(Arc::new(model));
        let input =
            |text: &&str| Input { source: Default::default(), time: Default::default(), text: text.to_string() };
        Ok(tag_each(&tagger, tagger.model().as_deref(), &texts.iter().map(input).collect::<Vec<_>>(), None)?.0)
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
}
