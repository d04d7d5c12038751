//! `input.format = "avro"`, in Confluent's framing.

use std::collections::HashMap;

use anyhow::Result;

use super::Batch;
use super::schemas::{NOT_FRAMED, Schemas, framed};
use crate::pipeline::dead_letters::Rejection;
use crate::records::avro::{RegisteredSchema, RegistryOptions, SchemaKind, WriterSchema};
use crate::records::framing::Framed;

pub struct AvroFormat(Schemas<WriterSchema>);

impl AvroFormat {
    pub fn new(options: &RegistryOptions) -> Result<Self> {
        let parse = |schema: &RegisteredSchema| {
            WriterSchema::parse(&schema.text, schema.references.iter().map(|(_, text)| text.as_str()))
        };
        Schemas::new(options, SchemaKind::Avro, parse).map(Self)
    }

    pub(super) fn read<T: Send>(&self, batch: Batch<T>) -> Result<Vec<T>> {
        let schemas = self.0.of(batch.records)?;
        let mut readers = HashMap::new();
        for (id, schema) in &schemas {
            let reader = match schema {
                Ok(schema) => Ok(schema.reader()?),
                Err(reason) => Err(reason),
            };
            readers.insert(id, reader);
        }
        let invalid = |message: &str| Rejection::new("invalid_avro", message);
        Ok(batch.read_each(|record, _| {
            let Framed { id, payload, .. } = framed(record).ok_or_else(|| invalid(NOT_FRAMED))?;
            let reader = readers[&id].as_ref().map_err(|reason| Rejection::new("unknown_schema", reason))?;
            Ok(reader.read(payload).map_err(|error| invalid(&format!("under schema {id}: {error:#}")))?.into())
        }))
    }
}
