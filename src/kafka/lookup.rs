//! Reads a few records, with a consumer made for the purpose.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Client, Consumer, Event, Offsets, Partition, REQUEST_TIMEOUT, Record, StartAt};
use crate::runtime::clock::Timer;

const POLL: Duration = Duration::from_millis(100);
const SAMPLED_PARTITIONS: usize = 4;

/// The hashes of the records at these offsets, where there are any.
pub fn hashes_at(client: &Client, offsets: Offsets) -> Result<BTreeMap<Partition, u64>> {
    let mut hashes = BTreeMap::new();
    records_from(client, offsets.clone(), |record| {
        if record.offset == offsets[&record.partition] {
            hashes.insert(record.partition.clone(), record.hash());
        }
    })?;
    Ok(hashes)
}

/// Visits each partition's first record from its offset on, where there is one.
pub fn records_from(client: &Client, mut offsets: Offsets, mut visit: impl FnMut(Record)) -> Result<()> {
    while let Some(topic) = offsets.keys().next().map(|partition| partition.topic.clone()) {
        let mut pending = Offsets::from_iter(offsets.extract_if(.., |partition, _| partition.topic == topic));
        let mut consumer = Consumer::standalone(client)?;
        consumer.assign(pending.iter().map(|(partition, &offset)| (partition.clone(), StartAt::Offset(offset))))?;
        let mut silence = Timer::start();
        while let Some((partition, offset)) = pending.first_key_value() {
            ensure!(silence.elapsed() < REQUEST_TIMEOUT, "cannot read offset {offset} of {partition}");
            let (partition, record) = match consumer.poll(POLL)? {
                Some(Event::Record(record)) => (record.partition.clone(), Some(record)),
                Some(Event::End(number)) => (Partition::new(&topic, number), None),
                _ => continue,
            };
            if pending.remove(&partition).is_some() {
                consumer.pause(std::slice::from_ref(&partition))?;
                record.into_iter().for_each(&mut visit);
                silence = Timer::start();
            }
        }
    }
    Ok(())
}

/// Visits these ranges of one topic's partitions, with a standalone `consumer` that has no other.
pub fn read_ranges(
    consumer: &mut Consumer,
    mut ranges: BTreeMap<Partition, Range<i64>>,
    mut visit: impl FnMut(Record),
) -> Result<()> {
    consumer.assign(ranges.iter().map(|(partition, range)| (partition.clone(), StartAt::Offset(range.start))))?;
    let mut silence = Timer::start();
    while let Some(waiting) = ranges.keys().next() {
        ensure!(silence.elapsed() < REQUEST_TIMEOUT, "the broker sends no records of {waiting}");
        match consumer.poll(POLL)? {
            Some(Event::Record(record)) => match ranges.get(&record.partition) {
                Some(range) if range.contains(&record.offset) => visit(record),
                Some(_) => {
                    ranges.remove(&record.partition);
                    consumer.pause(&[record.partition])?;
                }
                None => {}
            },
            Some(Event::End(number)) => ranges.retain(|partition, _| partition.number != number),
            _ => continue,
        }
        silence = Timer::start();
    }
    consumer.unassign_all()?;
    consumer.resume_all()
}

/// Visits the records at the last `offsets` of a few partitions.
pub fn latest_records(client: &Client, topic: &str, offsets: i64, visit: impl FnMut(Record)) -> Result<()> {
    let mut consumer = Consumer::standalone(client)?;
    let partitions = consumer.metadata().partitions(topic)?;
    let beginnings = consumer.beginnings(&partitions)?;
    let mut ends = consumer.ends(&partitions)?;
    ends.retain(|partition, end| beginnings[partition] < *end);
    let latest = |(partition, end): (Partition, i64)| {
        let start = beginnings[&partition].max(end - offsets);
        (partition, start..end)
    };
    read_ranges(&mut consumer, ends.into_iter().take(SAMPLED_PARTITIONS).map(latest).collect(), visit)
}
