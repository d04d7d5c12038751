//! The schemas that records name, fetched from the registry once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use quick_cache::sync::Cache;

use crate::kafka::Record;
use crate::records::avro::{RegisteredSchema, Registry, RegistryOptions, SchemaKind};
use crate::records::framing::{Framed, SchemaId, VALUE_HEADER};
use crate::runtime::clock::Timer;

const CACHED_SCHEMAS: usize = 4096;
/// An id never comes to mean another schema, but one that is unknown may be given out later.
const MISS_KEPT: Duration = Duration::from_secs(10);
pub const NOT_FRAMED: &str = "it does not start with a zero byte and a schema's id, nor name one in a header";

/// The error says why no record with this id can be read.
pub type Lookup<S> = Result<Arc<S>, String>;

pub struct Schemas<S> {
    registry: Registry,
    kind: SchemaKind,
    parse: fn(&RegisteredSchema) -> Result<S>,
    /// By topic too, since topics may lie in different contexts.
    cache: Cache<(String, SchemaId), (Lookup<S>, Timer)>,
}

pub fn framed(record: &Record) -> Option<Framed<'_>> {
    Framed::new(record.headers.as_ref().and_then(|headers| headers.get(VALUE_HEADER)), record.value.as_deref()?)
}

impl<S> Schemas<S> {
    pub fn new(options: &RegistryOptions, kind: SchemaKind, parse: fn(&RegisteredSchema) -> Result<S>) -> Result<Self> {
        Ok(Self { registry: Registry::new(options)?, kind, parse, cache: Cache::new(CACHED_SCHEMAS) })
    }

    /// All that these records of one topic name.
    pub fn of(&self, records: &[Record]) -> Result<HashMap<SchemaId, Lookup<S>>> {
        let mut schemas = HashMap::new();
        for record in records {
            if let Some(Framed { id, .. }) = framed(record)
                && let Entry::Vacant(place) = schemas.entry(id)
            {
                place.insert(self.get(&record.partition.topic, id)?);
            }
        }
        Ok(schemas)
    }

    fn get(&self, topic: &str, id: SchemaId) -> Result<Lookup<S>> {
        let key = (topic.to_owned(), id);
        if let Some((known, age)) = self.cache.get(&key)
            && (known.is_ok() || age.elapsed() < MISS_KEPT)
        {
            return Ok(known);
        }
        let lookup = match self.registry.schema(topic, id)? {
            None => Err(format!("the registry has no schema with the id {id}")),
            Some(RegisteredSchema { kind, .. }) if kind != self.kind.as_str() => Err(format!(
                "the schema with the id {id} is {kind}, so input.format would be {:?}",
                kind.to_lowercase()
            )),
            Some(schema) => {
                (self.parse)(&schema).map(Arc::new).map_err(|error| format!("the schema with the id {id}: {error:#}"))
            }
        };
        self.cache.insert(key, (lookup.clone(), Timer::start()));
        Ok(lookup)
    }
}
