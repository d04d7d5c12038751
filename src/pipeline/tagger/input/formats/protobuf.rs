//! `input.format = "protobuf"`: in Confluent's framing, or as the one message that a descriptor file gives.

use anyhow::{Context, Result};

use super::schemas::{NOT_FRAMED, Schemas, framed};
use super::{Batch, InputOptions};
use crate::pipeline::dead_letters::Rejection;
use crate::records::avro::{RegisteredSchema, RegistryOptions, SchemaKind};
use crate::records::protobuf::{self, MessageDescriptor, ProtoFile, split_indexes};

pub enum ProtobufFormat {
    Registry(Box<Schemas<ProtoFile>>),
    File(MessageDescriptor),
}

impl ProtobufFormat {
    pub fn new(options: &InputOptions, registry: &RegistryOptions) -> Result<Self> {
        let parse = |schema: &RegisteredSchema| ProtoFile::parse(&schema.text, &schema.references);
        Ok(match &options.descriptor_file {
            Some(path) => {
                Self::File(protobuf::from_descriptor_file(path, &options.message).context("input.descriptor_file")?)
            }
            None => Self::Registry(Schemas::new(registry, SchemaKind::Protobuf, parse)?.into()),
        })
    }

    pub(super) fn read<T: Send>(&self, batch: Batch<T>) -> Result<Vec<T>> {
        let invalid = |message: String| Rejection::new("invalid_protobuf", message);
        match self {
            Self::File(descriptor) => Ok(batch.read_each(|record, value| {
                // No message starts as the framing does.
                let message = framed(record).map_or(Ok(value), |framed| split_indexes(framed).map(|(_, rest)| rest));
                let json = message.and_then(|message| protobuf::read(descriptor, message));
                Ok(json.map_err(|error| invalid(format!("{error:#}")))?.into())
            })),
            Self::Registry(schemas) => {
                let schemas = schemas.of(batch.records)?;
                Ok(batch.read_each(|record, _| {
                    let unframed = || invalid(format!("{NOT_FRAMED}; bare messages need input.descriptor_file"));
                    let framed = framed(record).ok_or_else(unframed)?;
                    let id = framed.id;
                    let file = schemas[&id].as_ref().map_err(|reason| Rejection::new("unknown_schema", reason))?;
                    let json = split_indexes(framed)
                        .and_then(|(indexes, message)| protobuf::read(file.message(&indexes)?, message));
                    Ok(json.map_err(|error| invalid(format!("under schema {id}: {error:#}")))?.into())
                }))
            }
        }
    }
}
