//! Where to start an input for which the group has no offset: after the last record that the pipeline has dealt with.
//!
//! Results, dead letters and the archive each name the input that they came from. Such a trace counts only if the input
//! still has that very record, since the topic may have been created again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tracing::{info, warn};

use super::input::Decoder;
use crate::archive::{Archive, LastInput};
use crate::kafka::{self, CommitMode, Consumer, Denied, GroupOffset, GroupOffsets, Offsets, Partition, Record};
use crate::pipeline::dead_letters::{ErrorHeaders, LEFT_OUT};
use crate::pipeline::ownership::{self, Access};
use crate::pipeline::parse::parse_result;
use crate::pipeline::{Role, RoleContext};
use crate::records::{self, IdHash};
use crate::runtime::UsageError;
use crate::runtime::clock::{self, Timer};

const METADATA_PREFIX: &str = "found/1:";
/// How many offsets of a topic are searched when the whole group is gone, and when it lacks only some partitions.
const WHOLE_SEARCH: i64 = 20_000_000;
const BRIEF_SEARCH: i64 = 50_000;
/// Of each partition. Every later step goes back twice as far.
const FIRST_STEP: i64 = 64;
/// How far a producer's clock may be ahead of a tagger's.
const CLOCK_SKEW_MS: i64 = 3_600_000;
/// Enough for a killed tagger's transaction to time out.
const TRANSACTION_WAIT: Duration = Duration::from_secs(30);
const TRANSACTION_POLL: Duration = Duration::from_millis(50);

/// Commits a starting point for all inputs, if the group has none. So a group that has any offset has lost none, and a
/// restart before the first result moves nothing. With `may_skip`, inputs that have never been tagged start at their end.
pub fn restore_group(context: &RoleContext, may_skip: bool) -> Result<()> {
    let consumer = Consumer::standalone(&context.kafka)?;
    let inputs = context.config.topics.input_partitions(consumer.metadata())?;
    let is_intact = || anyhow::Ok(inputs.is_empty() || !consumer.committed(&inputs)?.is_empty());
    if is_intact()? {
        return Ok(());
    }
    let written = output_length(context)?;
    let mut search = Search::new(context, &consumer, &inputs)?;
    search.run(WHOLE_SEARCH).context("the group has no offsets, and how far it had come cannot be read")?;
    // Another tagger may have done the same meanwhile, and gone on from there.
    if is_intact()? {
        return Ok(());
    }
    let skips = may_skip && !search.has_found_any && !search.lacks_old_results;
    if search.lacks_old_results && !search.has_found_any {
        warn!(
            "the group has no offsets, old results have expired, and no archive shows how far they went: all is tagged"
        );
    }
    let start = |untagged: Range<i64>| found_at(if skips { untagged.end } else { untagged.start }, written);
    let starts = search.untagged.into_iter().map(|(partition, untagged)| (partition, start(untagged))).collect();
    // The broker refuses it while the group has members, and each that finds no offsets leaves.
    if let Err(error) = consumer.commit(&starts, CommitMode::Sync) {
        return if is_intact()? { Ok(()) } else { Err(error.context("cannot commit the group's starting point")) };
    }
    if skips {
        info!("a new group: starting at the input's end");
    } else if search.has_found_any {
        info!("the group has no offsets: going on after what has been tagged");
    }
    Ok(())
}

/// The sum of the end offsets of the results and the dead letters.
fn output_length(context: &RoleContext) -> Result<i64> {
    let (observer, topics) = (Consumer::observer(&context.kafka)?, &context.config.topics);
    let length =
        |topic: &str| anyhow::Ok(observer.ends(&observer.metadata().partitions(topic)?)?.values().sum::<i64>());
    Ok(length(&topics.entities)? + length(&topics.dead_letters)?)
}

fn found_at(next: i64, output_length: i64) -> GroupOffset {
    GroupOffset { next, metadata: format!("{METADATA_PREFIX}{next}:{output_length};") }
}

/// The partitions whose starting points were sought before the latest output. Any time may pass between a search and
/// its commit, enough for another tagger to go on and for the group to be lost again.
pub fn outdated(context: &RoleContext, member: &Consumer, committed: &GroupOffsets) -> Result<Vec<Partition>> {
    let is_start = |offset: &GroupOffset| offset.metadata.starts_with(&format!("{METADATA_PREFIX}{}:", offset.next));
    let mut partitions = Vec::from_iter(committed.keys().filter(|one| is_start(&committed[one])).cloned());
    if !partitions.is_empty() {
        let (ends, written) = (member.ends(&partitions)?, output_length(context)?);
        partitions.retain(|partition| {
            let GroupOffset { next, metadata } = &committed[partition];
            *next < ends[partition] && !metadata.starts_with(&found_at(*next, written).metadata)
        });
    }
    Ok(partitions)
}

/// For `partitions` that a member has been given, and that have no sure offset. Most are new, and have no traces.
pub fn starts_of(context: &RoleContext, member: &Consumer, partitions: &[Partition]) -> Result<Offsets> {
    let inputs = context.config.topics.input_partitions(member.metadata())?;
    ensure!(!member.committed(&inputs)?.is_empty(), "the group's offsets are gone");
    let mut search = Search::new(context, member, partitions)?;
    match search.run(BRIEF_SEARCH) {
        Err(error) if Denied::is_cause_of(&error) => warn!("{error:#}"),
        outcome => outcome?,
    }
    Ok(search.untagged.into_iter().map(|(partition, untagged)| (partition, untagged.start)).collect())
}

struct Trace {
    input: Partition,
    offset: i64,
    /// The input record's.
    time_ms: i64,
    proof: Proof,
}

enum Proof {
    ResultId(IdHash),
    /// Of the record that a dead letter holds, unless it was left out.
    RecordHash(Option<u64>),
}

impl From<LastInput> for Trace {
    fn from(LastInput { topic, partition, offset, time_ms, result }: LastInput) -> Self {
        Self { input: Partition { topic, number: partition }, offset, time_ms, proof: Proof::ResultId(result) }
    }
}

struct Search<'a> {
    context: &'a RoleContext,
    /// For each input, the offsets that are not known to have been dealt with.
    untagged: BTreeMap<Partition, Range<i64>>,
    /// The timestamp of the first of those, where there is one.
    first_times: BTreeMap<Partition, i64>,
    /// Whether any of these inputs has ever been tagged.
    has_found_any: bool,
    lacks_old_results: bool,
}

impl<'a> Search<'a> {
    fn new(context: &'a RoleContext, consumer: &Consumer, inputs: &[Partition]) -> Result<Self> {
        let (beginnings, ends) = (consumer.beginnings(inputs)?, consumer.ends(inputs)?);
        let untagged = inputs.iter().map(|input| (input.clone(), beginnings[input]..ends[input])).collect();
        Ok(Self { context, untagged, first_times: BTreeMap::new(), has_found_any: false, lacks_old_results: false })
    }

    fn run(&mut self, most_offsets: i64) -> Result<()> {
        if self.untagged.values().all(Range::is_empty) {
            return Ok(());
        }
        let config = &self.context.config;
        let results = self.ranges_of(&config.topics.entities)?;
        self.lacks_old_results = results.values().any(|range| range.start > 0);
        match self.archived_inputs() {
            Ok(inputs) => self.accept(inputs.into_iter().map(Trace::from).collect())?,
            Err(error) if self.lacks_old_results && most_offsets == WHOLE_SEARCH => return Err(error),
            // The topic still has every result.
            Err(_) => {}
        }
        let of_result = |record: &Record| Some(LastInput::of(&parse_result(record).ok()?).into());
        self.search(results, most_offsets, of_result)?;
        let dead_letters = self.ranges_of(&config.topics.dead_letters)?;
        let mut groups = ownership::claim_topics(self.context)?;
        groups.insert(config.kafka.group.clone());
        self.search(dead_letters, most_offsets, |letter| trace_of_dead_letter(letter, &groups))
    }

    /// Another pipeline's archive says nothing about this one.
    fn archived_inputs(&self) -> Result<Vec<LastInput>> {
        let archive = Archive::open(&self.context.config.store.archive)?;
        match ownership::settle_store(self.context, archive.store(), Access::Check) {
            Err(error) if error.is::<UsageError>() => Ok(Vec::new()),
            outcome => outcome.and_then(|()| archive.last_inputs()),
        }
    }

    /// What a topic holds, once the transactions that are open have ended.
    fn ranges_of(&self, topic: &str) -> Result<BTreeMap<Partition, Range<i64>>> {
        let (observer, reader) = (Consumer::observer(&self.context.kafka)?, Consumer::standalone(&self.context.kafka)?);
        let partitions = observer.metadata().partitions(topic)?;
        let (beginnings, ends, timer) =
            (observer.beginnings(&partitions)?, observer.ends(&partitions)?, Timer::start());
        while reader.ends(&partitions)?.iter().any(|(partition, readable)| *readable < ends[partition]) {
            ensure!(timer.elapsed() < TRANSACTION_WAIT, "a transaction on {topic} does not end");
            clock::sleep(TRANSACTION_POLL);
        }
        Ok(partitions.into_iter().map(|one| (one.clone(), beginnings[&one]..ends[&one])).collect())
    }

    /// Reads a topic backwards, until each input's latest trace is found or the records are too old to hold one.
    fn search(
        &mut self,
        mut unread: BTreeMap<Partition, Range<i64>>,
        most_offsets: i64,
        trace_of: impl Fn(&Record) -> Option<Trace>,
    ) -> Result<()> {
        let partition_count = unread.len().max(1) as i32;
        unread.retain(|_, range| !range.is_empty());
        let Some(topic) = unread.keys().next().map(|partition| partition.topic.clone()) else { return Ok(()) };
        self.read_first_times()?;
        let mut wanted = BTreeSet::from_iter(self.first_times.keys().cloned());
        let mut consumer = Consumer::standalone(&self.context.kafka)?;
        let (mut traces, mut step, mut searched) = (Vec::new(), FIRST_STEP, 0);
        while let Some(oldest_wanted) = wanted.iter().map(|input| self.first_times[input]).min()
            && !unread.is_empty()
            && searched < most_offsets
        {
            let mut ranges = BTreeMap::new();
            for (partition, range) in &mut unread {
                let start = range.start.max(range.end - step);
                searched += range.end - start;
                ranges.insert(partition.clone(), start..std::mem::replace(&mut range.end, start));
            }
            let (mut latest, mut too_old) = (BTreeMap::new(), BTreeSet::new());
            let read = kafka::read_ranges(&mut consumer, ranges, |record| {
                if record.timestamp.is_some_and(|time| time < oldest_wanted.saturating_sub(CLOCK_SKEW_MS)) {
                    too_old.insert(record.partition.number);
                }
                if let Some(trace) = trace_of(&record).filter(|trace| self.untagged.contains_key(&trace.input)) {
                    latest.insert((record.partition.number, trace.input.clone()), trace);
                }
            });
            read.with_context(|| format!("cannot read {topic}"))?;
            for ((number, input), trace) in latest {
                // Elsewhere it is from before partitions were added, and a later one may be yet to be found.
                if input.number % partition_count == number {
                    wanted.remove(&input);
                }
                traces.push(trace);
            }
            unread.retain(|partition, range| !range.is_empty() && !too_old.contains(&partition.number));
            step *= 2;
            if searched > BRIEF_SEARCH && !wanted.is_empty() {
                info!("searched {searched} records of {topic}; {} input partitions have no trace yet", wanted.len());
            }
        }
        if searched >= WHOLE_SEARCH {
            warn!("{} input partitions have no trace in the last {searched} records of {topic}", wanted.len());
        }
        self.accept(traces)
    }

    fn read_first_times(&mut self) -> Result<()> {
        let firsts = self.untagged.iter().filter(|(_, range)| !range.is_empty());
        let firsts = firsts.map(|(input, range)| (input.clone(), range.start)).collect();
        self.first_times.clear();
        kafka::records_from(&self.context.kafka, firsts, |record| {
            self.first_times.insert(record.partition, record.timestamp.unwrap_or_default());
        })
    }

    /// Moves each input on past the highest of `traces` that it bears out.
    fn accept(&mut self, mut traces: Vec<Trace>) -> Result<()> {
        self.has_found_any |= traces.iter().any(|trace| self.untagged.contains_key(&trace.input));
        traces.sort_by_key(|trace| std::cmp::Reverse(trace.offset));
        loop {
            traces.retain(|trace| self.untagged.get(&trace.input).is_some_and(|range| range.contains(&trace.offset)));
            let mut inputs = BTreeSet::new();
            let highest = Vec::from_iter(traces.extract_if(.., |trace| inputs.insert(trace.input.clone())));
            if highest.is_empty() {
                return Ok(());
            }
            self.read_first_times()?;
            let offsets = highest.iter().map(|trace| (trace.input.clone(), trace.offset)).collect();
            let mut records = BTreeMap::new();
            kafka::records_from(&self.context.kafka, offsets, |record| {
                _ = records.insert(record.partition.clone(), record)
            })?;
            let decoder = Decoder::new(&self.context.config)?;
            for trace in highest {
                let is_borne_out = match records.remove(&trace.input).filter(|record| record.offset == trace.offset) {
                    Some(record) => trace.is_of(record, &decoder)?,
                    None => self.may_be_compacted_away(&trace),
                };
                if is_borne_out {
                    self.untagged.entry(trace.input).and_modify(|range| range.start = trace.offset + 1);
                }
            }
        }
    }

    /// A topic that was created since would have no record as old.
    fn may_be_compacted_away(&self, trace: &Trace) -> bool {
        self.first_times.get(&trace.input).is_some_and(|&first| first <= trace.time_ms)
            && self.context.kafka.is_compacted(&trace.input.topic).unwrap_or(true)
    }
}

impl Trace {
    fn is_of(&self, record: Record, decoder: &Decoder) -> Result<bool> {
        let has_its_time = record.timestamp.unwrap_or_default() == self.time_ms;
        Ok(has_its_time
            && match self.proof {
                Proof::RecordHash(hash) => hash.is_none_or(|hash| hash == record.hash()),
                Proof::ResultId(id) => match decoder.decode(&[record])?.remove(0) {
                    // It may be from before `input.time` was set.
                    Ok((input, details)) => [input.time, details.arrival_time.unwrap_or(input.time)]
                        .into_iter()
                        .any(|time| id == IdHash::of(&records::result_id(&input.source, time, &input.text))),
                    // The settings have changed, so the time must do.
                    Err(_) => true,
                },
            })
    }
}

fn trace_of_dead_letter(letter: &Record, groups: &BTreeSet<String>) -> Option<Trace> {
    let is_ours = |error: &ErrorHeaders| error.stage == Role::Tagger.name() && groups.contains(&error.group);
    let (error, _) = ErrorHeaders::split(letter).filter(|(error, _)| is_ours(error))?;
    let original = Record { timestamp: error.timestamp, value: letter.value.clone(), ..Record::default() };
    let proof = Proof::RecordHash((!error.message.starts_with(LEFT_OUT)).then(|| original.hash()));
    Some(Trace { input: error.partition, offset: error.offset, time_ms: error.timestamp.unwrap_or_default(), proof })
}
