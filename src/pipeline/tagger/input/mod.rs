//! From an input record to its text. Each `input.format` is one file here.
//!
//! A new format implements [`Format`], and gets a variant of [`InputFormat`] and an arm in [`Decoder::new`]. One whose
//! records have fields turns them into JSON and leaves the pointers to `fields`. Its wire form belongs in `records`.

mod avro;
mod fields;
mod json;
mod options;
mod text;

use anyhow::Result;
use rayon::prelude::*;

use super::RECORDS_PER_TASK;
use crate::kafka::Record;
use crate::pipeline::Config;
use crate::pipeline::dead_letters::Rejection;
use crate::pipeline::parse::{event_time, payload};
use crate::records::{Fields, Source};
use crate::tag::Input;
use options::InputFormat;
pub use options::InputOptions;

/// With the fields that are carried through, if any are.
pub type Decoded = Result<(Input, Option<Fields>), Rejection>;

trait Format: Send + Sync {
    /// Prepares what the batch needs, and then calls [`RawBatch::decode_each`]. It fails only for a fault that is no
    /// record's, such as a registry that does not answer.
    fn decode(&self, batch: &RawBatch) -> Result<Vec<Decoded>>;
}

/// What a format reads from a record's value.
struct Content {
    text: String,
    id: Option<String>,
    fields: Option<Fields>,
}

pub struct Decoder {
    options: InputOptions,
    format: Box<dyn Format>,
}

impl Decoder {
    pub fn new(config: &Config) -> Result<Self> {
        let format: Box<dyn Format> = match config.input.format {
            InputFormat::Text => Box::new(text::TextFormat),
            InputFormat::Json => Box::new(json::JsonFormat),
            InputFormat::Avro => Box::new(avro::AvroFormat::new(&config.registry)?),
        };
        Ok(Self { options: config.input.clone(), format })
    }

    /// One for each record, in order.
    pub fn decode(&self, records: &[Record]) -> Result<Vec<Decoded>> {
        self.format.decode(&RawBatch { records, options: &self.options })
    }
}

struct RawBatch<'a> {
    records: &'a [Record],
    options: &'a InputOptions,
}

impl RawBatch<'_> {
    fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.records.iter().filter_map(|record| record.value.as_deref())
    }

    /// Gives each value to `read`, in parallel, and does the rest of what is the same in every format.
    fn decode_each(&self, read: impl Fn(&[u8]) -> Result<Content, Rejection> + Sync) -> Vec<Decoded> {
        let decode = |record: &Record| {
            let Content { text, id, fields } = read(payload(record)?)?;
            self.options.check_length(&text).map_err(|message| Rejection::new("text_too_long", message))?;
            let (topic, partition) = (record.partition.topic.clone(), record.partition.number);
            let source = Source { topic, partition, offset: record.offset, id };
            Ok((Input { source, time: event_time(record)?, text }, fields))
        };
        self.records.par_iter().with_min_len(RECORDS_PER_TASK).map(decode).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(settings: &str, value: &str, timestamp: Option<i64>) -> Decoded {
        let config = Config { input: toml::from_str(settings).unwrap(), ..Config::default() };
        let record = Record { value: Some(value.into()), timestamp, ..Record::default() };
        Decoder::new(&config).unwrap().decode(&[record]).unwrap().remove(0)
    }

    #[test]
    fn follows_both_pointers() {
        for (key, id) in [("\"k\"", Some("k")), ("17", Some("17")), ("null", None)] {
            let json = format!(r#"{{"a/b": [0, "Paris"], "meta": {{"key": {key}}}}}"#);
            let (input, fields) = decode("text = '/a~1b/1'\nid = '/meta/key'", &json, None).unwrap();
            assert_eq!((input.text.as_str(), input.source.id.as_deref(), fields), ("Paris", id, None));
        }
    }

    #[test]
    fn fields_are_carried_as_they_were_written() {
        let json = "{\"text\": \"a\", \"x\": [{\"a/b\": 1.10, \"n\": [98765432109876543210987,\n\"\\n\"]}]}";
        let (_, fields) = decode("carry = ['/x/0/a~1b', '/x/0/n', '/x/1/gone', '/text']", json, None).unwrap();
        assert_eq!(
            fields.unwrap().0.get(),
            r#"{"a/b":1.10,"gone":null,"n":[98765432109876543210987,"\n"],"text":"a"}"#
        );
    }

    #[test]
    fn a_missing_timestamp_is_the_epoch_and_a_wild_one_is_refused() {
        let time = |timestamp| decode("", r#"{"text": ""}"#, timestamp).map(|(input, _)| input.time);
        assert_eq!(time(None).unwrap().timestamp(), 0);
        assert_eq!(time(Some(i64::MAX)).unwrap_err().code, "invalid_timestamp");
        assert_eq!(time(Some(1_700_000_000_000_000)).unwrap_err().code, "invalid_timestamp");
    }
}
