//! From an input record to its text: `formats` reads its value as JSON, and `fields` follows the pointers.

mod changes;
mod details;
mod fields;
mod formats;
mod options;
mod sample;
#[cfg(test)]
mod tests;
mod topics;

use anyhow::Result;

use crate::kafka::Record;
use crate::pipeline::Config;
use crate::pipeline::dead_letters::Rejection;
use crate::pipeline::parse::event_time;
use crate::records::Source;
use crate::records::avro::RegistryOptions;
use crate::tag::Input;
use changes::ChangeMarks;
pub use details::{Details, tag_in_groups};
use fields::Content;
pub use formats::FormatGuess;
use formats::{Format, Read};
pub use options::{InputFormat, InputOptions};
pub use sample::{Sample, Suggestion, Trial};

pub type Decoded = Result<(Input, Details), Rejection>;

pub struct Decoder {
    shared: TopicDecoder,
    /// For each section of `input.topics`.
    of_topics: Vec<TopicDecoder>,
}

impl Decoder {
    pub fn new(Config { input, registry, .. }: &Config) -> Result<Self> {
        let of_topics =
            input.of_topics().map(|(_, options)| TopicDecoder::new(options, registry)).collect::<Result<_>>()?;
        Ok(Self { shared: TopicDecoder::new(input.clone(), registry)?, of_topics })
    }

    /// One for each record, in order.
    pub fn decode(&self, records: &[Record]) -> Result<Vec<Decoded>> {
        let mut decoded = Vec::new();
        for run in records.chunk_by(|one, next| one.partition.topic == next.partition.topic) {
            let section = self.shared.options.topics.position(&run[0].partition.topic);
            let mut more = section.map_or(&self.shared, |place| &self.of_topics[place]).decode(run)?;
            // Most batches have one topic, and need no copy.
            if decoded.is_empty() { decoded = more } else { decoded.append(&mut more) }
        }
        Ok(decoded)
    }
}

struct TopicDecoder {
    options: InputOptions,
    format: Format,
    marks: ChangeMarks,
}

impl TopicDecoder {
    fn new(options: InputOptions, registry: &RegistryOptions) -> Result<Self> {
        Ok(Self { format: Format::new(&options, registry)?, marks: ChangeMarks::new(&options), options })
    }

    /// `records` are of one topic.
    fn decode(&self, records: &[Record]) -> Result<Vec<Decoded>> {
        self.format.read_each(records, |record, json| self.finish(record, json))
    }

    fn finish(&self, record: &Record, json: Read) -> Decoded {
        let Content { text, id, time, mut details } = fields::extract(&self.options, &self.marks, json?)?;
        self.options.check_length(&text).map_err(|message| Rejection::new("text_too_long", message))?;
        let arrival_time = event_time(record)?;
        details.arrival_time = (!self.options.time.is_empty()).then_some(arrival_time);
        let (topic, partition) = (record.partition.topic.clone(), record.partition.number);
        let source = Source { topic, partition, offset: record.offset, id };
        Ok((Input { source, time: time.unwrap_or(arrival_time), text }, details))
    }
}
