//! From a record's value to JSON. Each `input.format` is one file here, with its wire form in `records`.

mod avro;
mod guess;
mod json;
mod protobuf;
mod schemas;
mod text;

use anyhow::Result;
use rayon::prelude::*;

use super::{InputFormat, InputOptions};
use crate::kafka::Record;
use crate::pipeline::dead_letters::Rejection;
use crate::pipeline::tagger::RECORDS_PER_TASK;
use crate::records::avro::RegistryOptions;
use crate::text::json::Record as Json;
pub use guess::FormatGuess;

/// `None` for a tombstone.
pub type Read<'a> = Result<Option<Json<'a>>, Rejection>;

pub enum Format {
    Text,
    Json,
    Avro(Box<avro::AvroFormat>),
    Protobuf(protobuf::ProtobufFormat),
}

impl Format {
    pub fn new(options: &InputOptions, registry: &RegistryOptions) -> Result<Self> {
        Ok(match options.format {
            InputFormat::Text => Self::Text,
            InputFormat::Json => Self::Json,
            InputFormat::Avro => Self::Avro(avro::AvroFormat::new(registry)?.into()),
            InputFormat::Protobuf => Self::Protobuf(protobuf::ProtobufFormat::new(options, registry)?),
        })
    }

    /// Gives `finish` each of one topic's `records`, in parallel. It fails only for a fault that is no record's, such
    /// as a registry that does not answer.
    pub fn read_each<T: Send>(&self, records: &[Record], finish: impl Fn(&Record, Read) -> T + Sync) -> Result<Vec<T>> {
        let batch = |format| Batch { format, records, finish: &finish };
        match self {
            Self::Text => Ok(batch(InputFormat::Text).read_each(|_, value| text::read(value))),
            Self::Json => Ok(batch(InputFormat::Json).read_each(|_, value| json::read(value))),
            Self::Avro(avro) => avro.read(batch(InputFormat::Avro)),
            Self::Protobuf(protobuf) => protobuf.read(batch(InputFormat::Protobuf)),
        }
    }
}

struct Batch<'a, T> {
    format: InputFormat,
    records: &'a [Record],
    finish: &'a (dyn Fn(&Record, Read) -> T + Sync),
}

impl<T: Send> Batch<'_, T> {
    fn read_each(self, read: impl for<'r> Fn(&'r Record, &'r [u8]) -> Result<Json<'r>, Rejection> + Sync) -> Vec<T> {
        let one = |record: &Record| {
            let json = record.value.as_deref().map(|value| read(record, value)).transpose();
            (self.finish)(record, json.map_err(|rejection| guess::explain(rejection, record, self.format)))
        };
        self.records.par_iter().with_min_len(RECORDS_PER_TASK).map(one).collect()
    }
}
