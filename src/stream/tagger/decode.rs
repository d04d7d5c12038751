//! From an input record to its text.

use serde_json::Value;

use crate::records::Source;
use crate::settings::{self, InputFormat};
use crate::stream::kafka::{Record, Rejection};
use crate::tag::Input;

pub fn decode(record: &Record, settings: &settings::Input) -> Result<Input, Rejection> {
    let payload = str::from_utf8(record.payload()?).map_err(|error| Rejection::new("invalid_utf8", error))?;
    let (text, id) = match settings.format {
        InputFormat::Text => (payload.into(), None),
        InputFormat::Json => from_json(payload, settings)?,
    };
    if text.len() > settings.max_bytes {
        let message = format!("the text has {} bytes, and input.max_bytes is {}", text.len(), settings.max_bytes);
        return Err(Rejection::new("text_too_long", message));
    }
    let (topic, partition) = (record.partition.topic.clone(), record.partition.number);
    Ok(Input { source: Source { topic, partition, offset: record.offset, id }, time: record.time()?, text })
}

fn from_json(payload: &str, settings: &settings::Input) -> Result<(String, Option<String>), Rejection> {
    let payload = payload.strip_prefix('\u{feff}').unwrap_or(payload);
    let mut json: Value = serde_json::from_str(payload).map_err(|error| Rejection::new("invalid_json", error))?;
    let id = match json.pointer(&settings.id) {
        None | Some(Value::Null) => None,
        Some(Value::String(id)) => Some(id.clone()),
        Some(other) => Some(other.to_string()),
    };
    match json.pointer_mut(&settings.text).map(Value::take) {
        Some(Value::String(text)) => Ok((text, id)),
        Some(_) => Err(Rejection::new("not_a_string", format!("{} (input.text) is not a string", settings.text))),
        None => Err(Rejection::new("missing_field", format!("there is nothing at {} (input.text)", settings.text))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(value: &str) -> Record {
        Record { value: Some(value.into()), ..Record::default() }
    }

    #[test]
    fn follows_both_pointers() {
        let settings = settings::Input { text: "/a~1b/1".into(), id: "/meta/key".into(), ..Default::default() };
        for (key, id) in [("\"k\"", Some("k")), ("17", Some("17")), ("null", None)] {
            let json = format!(r#"{{"a/b": [0, "Paris"], "meta": {{"key": {key}}}}}"#);
            let input = decode(&record(&json), &settings).unwrap();
            assert_eq!((input.text.as_str(), input.source.id.as_deref()), ("Paris", id));
        }
    }

    #[test]
    fn a_missing_timestamp_is_the_epoch_and_a_wild_one_is_refused() {
        let time = |timestamp| decode(&Record { timestamp, ..record(r#"{"text": ""}"#) }, &Default::default());
        assert_eq!(time(None).unwrap().time.timestamp(), 0);
        assert_eq!(time(Some(i64::MAX)).err().unwrap().code, "invalid_timestamp");
        assert_eq!(time(Some(1_700_000_000_000_000)).err().unwrap().code, "invalid_timestamp");
    }
}
