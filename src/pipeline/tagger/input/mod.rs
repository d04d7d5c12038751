//! From an input record to its text: `formats` reads its value as JSON, and `fields` follows the pointers.

mod fields;
mod formats;
mod options;

use anyhow::Result;

use crate::kafka::Record;
use crate::pipeline::Config;
use crate::pipeline::dead_letters::Rejection;
use crate::pipeline::parse::event_time;
use crate::records::{Fields, Source};
use crate::tag::Input;
use formats::{Format, Read};
pub use options::{InputFormat, InputOptions};

/// With the fields that are carried through, if any are.
pub type Decoded = Result<(Input, Option<Fields>), Rejection>;

struct Content {
    text: String,
    id: Option<String>,
    fields: Option<Fields>,
}

pub struct Decoder {
    options: InputOptions,
    format: Format,
}

impl Decoder {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self { options: config.input.clone(), format: Format::new(&config.input, &config.registry)? })
    }

    /// One for each record, in order.
    pub fn decode(&self, records: &[Record]) -> Result<Vec<Decoded>> {
        let mut decoded = Vec::with_capacity(records.len());
        for run in records.chunk_by(|one, next| one.partition.topic == next.partition.topic) {
            decoded.append(&mut self.format.read_each(run, |record, json| self.finish(record, json))?);
        }
        Ok(decoded)
    }

    fn finish(&self, record: &Record, json: Read) -> Decoded {
        let json = json?.ok_or_else(|| Rejection::new("tombstone", "the record has no value"))?;
        let Content { text, id, fields } = fields::extract(&self.options, json)?;
        self.options.check_length(&text).map_err(|message| Rejection::new("text_too_long", message))?;
        let (topic, partition) = (record.partition.topic.clone(), record.partition.number);
        let source = Source { topic, partition, offset: record.offset, id };
        Ok((Input { source, time: event_time(record)?, text }, fields))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(settings: &str, value: impl AsRef<[u8]>, timestamp: Option<i64>) -> Decoded {
        let config = Config { input: toml::from_str(settings).unwrap(), ..Config::default() };
        let record = Record { value: Some(value.as_ref().into()), timestamp, ..Record::default() };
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
    fn json_is_read_as_producers_write_it() {
        let guid = [&[1; 17][..], br#"{"text": "Ada"}"#].concat();
        for (value, text) in [
            (&b"\0\0\0\0\x07{\"text\": \"Ada\"}"[..], "Ada"),
            (&guid, "Ada"),
            (br#"{"text": "Ada \ud83d", "score": NaN}"#, "Ada \u{fffd}"),
        ] {
            assert_eq!(decode("", value, None).unwrap().0.text, text);
        }
    }

    #[test]
    fn pointers_pass_through_json_in_a_string() {
        let json =
            r#"{"doc": "{\"id\": 12345678901234567890123, \"n\": [NaN, 1.10], \"b\": \"{\\\"c\\\": \\\"Ada\\\"}\"}"}"#;
        let settings = "text = '/doc/b/c'\nid = '/doc/id'\ncarry = { n = '/doc/n', gone = '/doc/b/c/d' }";
        let (input, fields) = decode(settings, json, None).unwrap();
        assert_eq!((input.text.as_str(), input.source.id.as_deref()), ("Ada", Some("12345678901234567890123")));
        assert_eq!(fields.unwrap().0.get(), r#"{"gone":null,"n":[null, 1.10]}"#);
        assert_eq!(decode("text = '/doc/b/c/d'", json, None).err().unwrap().code, "missing_field");
    }

    #[test]
    fn a_reason_says_what_another_format_looks_like() {
        for (format, value, look) in [
            ("json", &b"\0\0\0\0\x07\x06Ada"[..], "Avro in Confluent's framing"),
            ("json", b"\0\0\0\0\x07\0\x0a\x03Ada", "Protobuf in Confluent's framing"),
            ("json", b"\x0a\x03Ada", "Protobuf"),
            ("json", b"Ada flew", "plain text"),
            ("json", b"\x1f\x8b\x08\0", "gzip"),
            ("text", b"\0\0\0\0\x07{}", "JSON in Confluent's framing"),
        ] {
            let message = decode(&format!("format = '{format}'"), value, None).err().unwrap().message;
            assert!(message.starts_with(&format!("it looks like {look}, and input.format is")), "{message}");
        }
        assert!(!decode("", r#"{"text": "Ad"#, None).err().unwrap().message.contains("looks like"));
    }

    #[test]
    fn a_missing_timestamp_is_the_epoch_and_a_wild_one_is_refused() {
        let time = |timestamp| decode("", r#"{"text": ""}"#, timestamp).map(|(input, _)| input.time);
        assert_eq!(time(None).unwrap().timestamp(), 0);
        assert_eq!(time(Some(i64::MAX)).unwrap_err().code, "invalid_timestamp");
        assert_eq!(time(Some(1_700_000_000_000_000)).unwrap_err().code, "invalid_timestamp");
    }
}
