//! What format a record looks like, from its bytes alone.

use std::fmt;

use super::schemas::framed;
use super::{InputFormat, json};
use crate::kafka::Record;
use crate::pipeline::dead_letters::Rejection;
use crate::records::protobuf::{is_well_formed, split_indexes};

/// How some formats start that are not read.
const SIGNATURES: [(&[u8], &str); 8] = [
    (b"\x1f\x8b", "gzip"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"Obj\x01", "an Avro file"),
    (b"\xc3\x01", "Avro's single-object encoding"),
    (b"\x03\x00", "AWS Glue's framing"),
    (b"\x03\x05", "AWS Glue's framing"),
    (b"\xff\xfe", "UTF-16"),
    (b"\xfe\xff", "UTF-16"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FormatGuess {
    Plain(InputFormat),
    /// In Confluent's framing. Only the registry knows for sure whether it is Avro or Protobuf.
    Framed(InputFormat),
    Unsupported(&'static str),
    Unknown,
}

impl FormatGuess {
    /// `None` for a tombstone.
    pub fn of(record: &Record) -> Option<Self> {
        let value = record.value.as_deref()?;
        let is_json = json::read(value).is_ok_and(|json| json.value.is_object() || json.value.is_array());
        if let Some(framed) = framed(record) {
            return Some(Self::Framed(match split_indexes(framed) {
                _ if is_json => InputFormat::Json,
                Ok((_, message)) if is_well_formed(message) => InputFormat::Protobuf,
                _ => InputFormat::Avro,
            }));
        }
        if let Some((_, name)) = SIGNATURES.into_iter().find(|(start, _)| value.starts_with(start)) {
            return Some(Self::Unsupported(name));
        }
        let is_text =
            str::from_utf8(value).is_ok_and(|text| !text.contains(|c: char| c.is_control() && !c.is_whitespace()));
        // A message whose first field is a string starts with a line feed.
        let is_protobuf = is_well_formed(value) && (!is_text || value.starts_with(b"\n"));
        Some(match () {
            _ if is_json || (is_text && value.starts_with(b"{\"")) => Self::Plain(InputFormat::Json),
            _ if is_protobuf => Self::Plain(InputFormat::Protobuf),
            _ if is_text && !value.is_empty() => Self::Plain(InputFormat::Text),
            _ => Self::Unknown,
        })
    }

    pub fn format(self) -> Option<InputFormat> {
        match self {
            Self::Plain(format) | Self::Framed(format) => Some(format),
            Self::Unsupported(_) | Self::Unknown => None,
        }
    }
}

impl fmt::Display for FormatGuess {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name = |format| match format {
            InputFormat::Json => "JSON",
            InputFormat::Text => "plain text",
            InputFormat::Avro => "Avro",
            InputFormat::Protobuf => "Protobuf",
        };
        match *self {
            Self::Plain(format) => out.write_str(name(format)),
            Self::Framed(format) => write!(out, "{} in Confluent's framing", name(format)),
            Self::Unsupported(name) => out.write_str(name),
            Self::Unknown => out.write_str("bytes of no known format"),
        }
    }
}

/// Says first what a record looks like, if that is not what it was read as.
pub fn explain(rejection: Rejection, record: &Record, format: InputFormat) -> Rejection {
    let has_schemas = matches!(format, InputFormat::Avro | InputFormat::Protobuf);
    match FormatGuess::of(record) {
        None | Some(FormatGuess::Unknown) => rejection,
        Some(FormatGuess::Framed(InputFormat::Avro | InputFormat::Protobuf)) if has_schemas => rejection,
        Some(guess) if guess.format() == Some(format) => rejection,
        Some(guess) => {
            let message =
                format!("it looks like {guess}, and input.format is {:?}: {}", format.as_str(), rejection.message);
            Rejection::new(rejection.code, message)
        }
    }
}
