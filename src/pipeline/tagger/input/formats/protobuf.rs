//! `input.format = "protobuf"`: in Confluent's framing, or as the one message that a descriptor file gives.

use anyhow::{Context, Result, ensure};

use super::schemas::{NOT_FRAMED, Schemas, framed};
use super::{Batch, InputOptions};
use crate::pipeline::dead_letters::Rejection;
use crate::records::avro::{RegisteredSchema, RegistryOptions, SchemaKind};
use crate::records::protobuf::{self, MessageDescriptor, ProtoFile, split_indexes};

pub enum ProtobufFormat {
    Registry(Box<Schemas<ProtoFile>>),
    /// With the indexes that may stand for it.
    File(MessageDescriptor, Vec<Vec<usize>>),
}

impl ProtobufFormat {
    pub fn new(options: &InputOptions, registry: &RegistryOptions) -> Result<Self> {
        let parse = |schema: &RegisteredSchema| ProtoFile::parse(&schema.text, &schema.references);
        Ok(match &options.descriptor_file {
            Some(path) => {
                let message =
                    protobuf::from_descriptor_file(path, &options.message).context("input.descriptor_file")?;
                let indexes = protobuf::indexes_of(&message);
                Self::File(message, indexes)
            }
            None => Self::Registry(Schemas::new(registry, SchemaKind::Protobuf, parse)?.into()),
        })
    }

    pub(super) fn read<T: Send>(&self, batch: Batch<T>) -> Result<Vec<T>> {
        let invalid = |message: String| Rejection::new("invalid_protobuf", message);
        match self {
            Self::File(descriptor, own) => Ok(batch.read_each(|record, value| {
                // No message starts as the framing does.
                let message = framed(record).map_or(Ok(value), |framed| {
                    let (indexes, message) = split_indexes(framed)?;
                    let name = descriptor.full_name();
                    ensure!(own.contains(&indexes), "its indexes {indexes:?} are not those of {name} (input.message)");
                    Ok(message)
                });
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
