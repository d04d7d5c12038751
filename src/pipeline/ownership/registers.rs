//! Where claims are kept: in a topic for the whole cluster, and in each store.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::claim::{self, Claim, FORMAT, Scope};
use crate::kafka::{self, CompactedReader, CompactedWriter, Consumer, Denied};
use crate::pipeline::parse::parse_result;
use crate::pipeline::{Role, RoleContext};
use crate::store::{OWNERS, Series, Store, durable};

pub trait Register {
    const SCOPE: Scope;

    /// The claims that hold.
    fn read(&mut self) -> Result<Vec<Claim>>;
    /// It may lose a race, which the next read shows. Whether it can be recorded here at all.
    fn append(&mut self, claim: &Claim) -> Result<bool>;
    fn is_in_use_by(&self, claim: &Claim) -> Result<bool>;
    /// What it is that both claim.
    fn contested(&self, ours: &Claim, theirs: &Claim) -> String;
}

pub struct ClusterRegister<'a> {
    context: &'a RoleContext,
    /// Whether the topic of owners could be read.
    pub is_available: bool,
}

impl<'a> ClusterRegister<'a> {
    pub fn new(context: &'a RoleContext) -> Self {
        Self { context, is_available: false }
    }

    fn read_topic(&self, topic: &str) -> Result<Option<Vec<Claim>>> {
        let mut reader = CompactedReader::open(&self.context.kafka, topic)?;
        let mut claims = Vec::new();
        reader.read_to_end(|record| {
            claims.extend(record.value.and_then(|json| durable::parse_versioned::<Claim>(&json, FORMAT).ok()));
        })?;
        Ok(reader.topic_exists().then_some(claims))
    }

    /// For a pipeline that has recorded no claim, its latest results say what it reads.
    fn implied_claim(&self) -> Result<Option<Claim>> {
        let (config, mut inputs) = (&self.context.config, BTreeSet::new());
        let entities = &config.topics.entities;
        kafka::latest_records(&self.context.kafka, entities, 20, |record| {
            inputs.extend(parse_result(&record).map(|result| result.source.topic));
        })?;
        let (group, topics) = (config.kafka.group.clone(), [entities.clone()].into());
        Ok((!inputs.is_empty()).then(|| Claim { group, inputs, entities: entities.clone(), topics, takes_over: false }))
    }
}

/// A cluster that keeps pipelines apart by ACLs need not allow any of this.
pub fn unless_denied<T: Default>(outcome: Result<T>) -> Result<T> {
    match outcome {
        Err(error) if Denied::is_cause_of(&error) => Ok(T::default()),
        outcome => outcome,
    }
}

impl Register for ClusterRegister<'_> {
    const SCOPE: Scope = Scope::Cluster;

    fn read(&mut self) -> Result<Vec<Claim>> {
        let topics = &self.context.config.topics;
        let written = if topics.owners.is_empty() { None } else { unless_denied(self.read_topic(&topics.owners))? };
        self.is_available = written.is_some();
        let mut claims = claim::standing(written.unwrap_or_default(), Self::SCOPE);
        if claims.iter().all(|claim| claim.entities != topics.entities) {
            claims.extend(unless_denied(self.implied_claim())?);
        }
        Ok(claims)
    }

    fn append(&mut self, claim: &Claim) -> Result<bool> {
        if !self.is_available {
            return Ok(false);
        }
        // A key of its own, so that compaction keeps every claim, and their order.
        let row = (format!("{}/{:016x}", claim.group, rand::random::<u64>()), Some(durable::versioned(FORMAT, claim)?));
        let writer = CompactedWriter::open(&self.context.kafka, &self.context.config.topics.owners)?;
        unless_denied(writer.write_now(row).map(|()| true))
    }

    fn is_in_use_by(&self, claim: &Claim) -> Result<bool> {
        let (kafka, archivers) = (&self.context.kafka, format!("{}.{}", claim.group, Role::Archiver.name()));
        let consumer = Consumer::observer(kafka)?;
        let has_results =
            consumer.ends(&consumer.metadata().partitions(&claim.entities)?)?.values().any(|&end| end > 0);
        // It may be running, and waiting for its input.
        Ok(has_results || kafka.with_group(archivers).has_members()?)
    }

    fn contested(&self, ours: &Claim, theirs: &Claim) -> String {
        ours.shared_with(theirs).unwrap_or_default()
    }
}

pub struct StoreRegister {
    /// Never pruned.
    series: Series,
    written: Vec<Claim>,
}

impl StoreRegister {
    pub fn new(store: &Store) -> Self {
        Self { series: Series::new(store, OWNERS), written: Vec::new() }
    }

    fn next_key(&self) -> String {
        self.series.key(self.written.len() as u64)
    }
}

impl Register for StoreRegister {
    const SCOPE: Scope = Scope::Store;

    fn read(&mut self) -> Result<Vec<Claim>> {
        while let Some(claim) = self.series.store.read_versioned(&self.next_key(), FORMAT)? {
            self.written.push(claim);
        }
        Ok(claim::standing(self.written.clone(), Self::SCOPE))
    }

    fn append(&mut self, claim: &Claim) -> Result<bool> {
        let created = self.series.store.create(&self.next_key(), &durable::versioned(FORMAT, claim)?);
        created.map(|_| true).context("cannot record whose the store is")
    }

    fn is_in_use_by(&self, _: &Claim) -> Result<bool> {
        Ok(self.series.store.folders("")?.iter().any(|name| name == crate::archive::JOURNALS))
    }

    fn contested(&self, _: &Claim, _: &Claim) -> String {
        format!("the store {}", self.series.store)
    }
}
