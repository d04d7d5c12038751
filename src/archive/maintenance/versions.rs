//! The other versions of a row that must go with a forgotten one, so that no older text becomes current again.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, RecordBatch};
use tracing::warn;

use crate::archive::scan::{self, ResultTimes, Scan, newer_string, string};
use crate::archive::{Archive, Days, tables};

const COLUMNS: &[&str] = &[
    "id",
    "event_time",
    "source_topic",
    "source_partition",
    "source_offset",
    "source_id",
    "arrival_time",
    "tagged_at",
    "source_key",
    "op",
    "original_offset",
];
/// As in `current_messages.sql`.
const CLOCKS_DIFFER_MS: i64 = 2000;

/// A topic, and a key or an id in it.
type Name = (String, String);

struct Version {
    id: String,
    topic: String,
    key: Option<String>,
    source_id: Option<String>,
    op: String,
    partition: i32,
    offset: i64,
    /// Before any replay.
    first_offset: i64,
    arrival_ms: i64,
    tagged_ms: i64,
}

impl Version {
    fn read(batch: &RecordBatch, row: usize) -> Result<Self> {
        let has = |name| batch.column_by_name(name).is_some_and(|column| column.is_valid(row));
        let milliseconds = |name| scan::time(batch, name, row).map(|time| time.timestamp_millis());
        let partitions = scan::column(batch, "source_partition")?.as_primitive_opt::<Int32Type>();
        let offset = scan::integer(batch, "source_offset", row)?;
        Ok(Self {
            id: scan::owned_string(batch, "id", row)?.unwrap_or_default(),
            topic: scan::owned_string(batch, "source_topic", row)?.unwrap_or_default(),
            key: newer_string(batch, "source_key", row)?.map(Into::into),
            source_id: scan::owned_string(batch, "source_id", row)?,
            op: newer_string(batch, "op", row)?.unwrap_or_default().into(),
            partition: partitions.context("`source_partition` is not a column of integers")?.value(row),
            offset,
            first_offset: if has("original_offset") { scan::integer(batch, "original_offset", row)? } else { offset },
            arrival_ms: milliseconds(if has("arrival_time") { "arrival_time" } else { "event_time" })?,
            tagged_ms: if has("tagged_at") { milliseconds("tagged_at")? } else { 0 },
        })
    }

    fn replaces(&self) -> bool {
        self.op == "upsert" || self.op == "delete"
    }

    fn name(&self, part: Option<&String>) -> Option<Name> {
        Some((self.topic.clone(), part?.clone()))
    }
}

impl Archive {
    /// `results`, and the messages that they have replaced. Of those that `source_ids` name, also the deletes that
    /// would be all that is left of their key.
    pub fn with_versions(&self, mut results: BTreeSet<String>, source_ids: &[String]) -> Result<BTreeSet<String>> {
        let is_named = |version: &Version| version.source_id.as_ref().is_some_and(|id| source_ids.contains(id));
        let mut chosen = self.versions_with_ids(&results)?;
        for truncate in chosen.iter().filter(|version| version.op == "truncate") {
            warn!("message {} stays: it is a truncate, which has no text and keeps older rows out", truncate.id);
            results.remove(&truncate.id);
        }
        chosen.retain(|version| version.replaces() || (version.key.is_some() && is_named(version)));
        for versions in self.histories_of(&chosen)? {
            let last = versions.iter().rposition(|version| version.replaces() && results.contains(&version.id));
            results.extend(versions[..last.unwrap_or(0)].iter().map(|version| version.id.clone()));
            let is_spent = versions.iter().all(|version| version.op == "delete" || results.contains(&version.id));
            if is_spent && versions.iter().any(is_named) {
                results.extend(versions.into_iter().map(|version| version.id));
            }
        }
        Ok(results)
    }

    fn versions_with_ids(&self, ids: &BTreeSet<String>) -> Result<Vec<Version>> {
        let mut found = Vec::new();
        for (date, times) in ResultTimes::by_day(ids.iter().map(String::as_str)) {
            let wanted = &|range: &_| times.overlap(range);
            // A damaged file is reported when its rows are to go.
            self.scan(Scan { table: tables::MESSAGES, date, columns: COLUMNS, wanted }, |batch| {
                for row in 0..batch.num_rows() {
                    if string(batch, "id", row)?.is_some_and(|id| ids.contains(id)) {
                        found.push(Version::read(batch, row)?);
                    }
                }
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// All versions of each of these rows, the oldest first.
    fn histories_of(&self, chosen: &[Version]) -> Result<Vec<Vec<Version>>> {
        let keys = BTreeSet::from_iter(chosen.iter().filter_map(|one| one.name(one.key.as_ref())));
        let mut versions = self.versions_named("source_key", &keys)?;
        // A row without a key has that of a change with its id, or else is known by that id.
        let mut known_keys = BTreeMap::<Name, Option<String>>::new();
        for change in chosen.iter().chain(&versions).filter(|version| version.replaces()) {
            if let Some(name) = change.name(change.source_id.as_ref()) {
                let known = known_keys.entry(name).or_default();
                *known = known.take().max(change.key.clone());
            }
        }
        let with_ids = self.versions_named("source_id", &known_keys.keys().cloned().collect())?;
        versions.extend(with_ids.into_iter().filter(|version| version.key.is_none()));
        let mut by_key = BTreeMap::<Option<Name>, Vec<Version>>::new();
        for version in versions {
            let known = version.name(version.source_id.as_ref()).and_then(|name| known_keys.get(&name)?.as_ref());
            let key = version.key.as_ref().or(known).or(version.source_id.as_ref());
            by_key.entry(version.name(key)).or_default().push(version);
        }
        Ok(by_key.into_values().map(in_order).collect())
    }

    fn versions_named(&self, column: &str, names: &BTreeSet<Name>) -> Result<Vec<Version>> {
        let mut found = Vec::new();
        if names.is_empty() {
            return Ok(found);
        }
        let values = BTreeSet::from_iter(names.iter().map(|(_, value)| value.as_str()));
        for date in self.days(tables::MESSAGES, Days::default())? {
            self.scan_all(Scan { table: tables::MESSAGES, date, columns: COLUMNS, wanted: &|_| true }, |batch| {
                for row in 0..batch.num_rows() {
                    if let Some(value) = newer_string(batch, column, row)?.filter(|value| values.contains(value)) {
                        let version = Version::read(batch, row)?;
                        if names.contains(&(version.topic.clone(), value.into())) {
                            found.push(version);
                        }
                    }
                }
                Ok(())
            })?;
        }
        Ok(found)
    }
}

/// Each once, in the order of `place` in `current_messages.sql`.
fn in_order(mut versions: Vec<Version>) -> Vec<Version> {
    versions.sort_by_key(|version| (version.partition, version.op.is_empty(), version.tagged_ms, version.offset));
    let mut seen = BTreeSet::new();
    versions.retain(|version| seen.insert(version.id.clone()));
    versions.sort_by_key(|version| (version.partition, version.tagged_ms, version.offset));
    let mut places = BTreeMap::new();
    for partition in versions.chunk_by(|one, next| one.partition == next.partition) {
        let mut generations = vec![(0, &partition[0])];
        for (one, next) in partition.iter().zip(&partition[1..]) {
            let starts_anew = next.offset <= one.offset && next.tagged_ms > one.tagged_ms + CLOCKS_DIFFER_MS;
            generations.push((generations[generations.len() - 1].0 + usize::from(starts_anew), next));
        }
        generations.sort_by_key(|(generation, version)| (*generation, version.first_offset, version.offset));
        let mut latest = i64::MIN;
        for (generation, version) in generations {
            latest = latest.max(version.arrival_ms);
            places.insert(version.id.clone(), (latest, generation, version.first_offset, version.offset));
        }
    }
    versions.sort_by_key(|version| places[&version.id]);
    versions
}
