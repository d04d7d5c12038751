//! `input.format = "avro"`, in Confluent's framing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use quick_cache::sync::Cache;

use super::{Decoded, Format, RawBatch, fields};
use crate::pipeline::dead_letters::Rejection;
use crate::records::avro::{self, Registry, RegistryOptions, WriterSchema};

const CACHED_SCHEMAS: usize = 1024;

pub struct AvroFormat {
    registry: Registry,
    /// An id never comes to mean another schema. A miss is not kept, since the id may be given out later.
    schemas: Cache<u32, Arc<WriterSchema>>,
}

impl AvroFormat {
    pub fn new(options: &RegistryOptions) -> Result<Self> {
        Ok(Self { registry: Registry::new(options)?, schemas: Cache::new(CACHED_SCHEMAS) })
    }

    /// The outer error may pass. The inner says why no record with this id can be read.
    fn schema(&self, id: u32) -> Result<Result<Arc<WriterSchema>>> {
        if let Some(schema) = self.schemas.get(&id) {
            return Ok(Ok(schema));
        }
        Ok(self.registry.schema(id)?.map(Arc::new).inspect(|schema| self.schemas.insert(id, schema.clone())))
    }
}

impl Format for AvroFormat {
    fn decode(&self, batch: &RawBatch) -> Result<Vec<Decoded>> {
        let mut schemas = BTreeMap::new();
        for id in BTreeSet::from_iter(batch.values().filter_map(avro::unframe).map(|(id, _)| id)) {
            schemas.insert(id, self.schema(id)?);
        }
        let mut readers = BTreeMap::new();
        for (&id, schema) in &schemas {
            let reader = match schema {
                Ok(schema) => Ok(schema.reader()?),
                Err(error) => Err(format!("{error:#}")),
            };
            readers.insert(id, reader);
        }
        let invalid = |message: &str| Rejection::new("invalid_avro", message);
        Ok(batch.decode_each(|value| {
            let (id, datum) =
                avro::unframe(value).ok_or_else(|| invalid("it does not start with a zero byte and a schema's id"))?;
            let reader = readers[&id].as_ref().map_err(|reason| Rejection::new("unknown_schema", reason))?;
            let json = reader.read(datum).map_err(|error| invalid(&format!("under schema {id}: {error:#}")))?;
            fields::extract(batch.options, json.into())
        }))
    }
}
