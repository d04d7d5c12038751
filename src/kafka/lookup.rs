//! Reads a few records, with a consumer made for the purpose.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Client, Consumer, Event, Offsets, Partition, REQUEST_TIMEOUT, Record, StartAt};
use crate::runtime::clock::Timer;

const POLL: Duration = Duration::from_millis(100);
const SAMPLED_OFFSETS: i64 = 20;
const SAMPLED_PARTITIONS: usize = 4;

/// The hashes of the records at these offsets, where there are any.
pub fn hashes_at(client: &Client, mut offsets: Offsets) -> Result<BTreeMap<Partition, u64>> {
    let mut hashes = BTreeMap::new();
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
            let Some(offset) = pending.remove(&partition) else { continue };
            consumer.pause(std::slice::from_ref(&partition))?;
            if let Some(record) = record.filter(|record| record.offset == offset) {
                hashes.insert(partition, record.hash());
            }
            silence = Timer::start();
        }
    }
    Ok(hashes)
}

/// The last few records of a few partitions.
pub fn latest_records(client: &Client, topic: &str) -> Result<Vec<Record>> {
    let mut consumer = Consumer::standalone(client)?;
    let partitions = consumer.metadata().partitions(topic)?;
    let beginnings = consumer.beginnings(&partitions)?;
    let mut ends = consumer.ends(&partitions)?;
    ends.retain(|partition, end| beginnings[partition] < *end);
    let timer = Timer::start();
    let mut records = Vec::new();
    for (partition, &end) in ends.iter().take(SAMPLED_PARTITIONS) {
        let start = beginnings[partition].max(end - SAMPLED_OFFSETS);
        consumer.assign([(partition.clone(), StartAt::Offset(start))])?;
        loop {
            ensure!(timer.elapsed() < REQUEST_TIMEOUT, "the broker sends no records of {partition}");
            match consumer.poll(POLL)? {
                Some(Event::Record(record)) if record.offset < end => records.push(record),
                Some(_) => break,
                None => {}
            }
        }
        consumer.unassign_all()?;
    }
    Ok(records)
}
