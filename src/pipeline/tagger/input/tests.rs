use serde_json::{Value, json};

use super::*;
use crate::kafka::Partition;
use crate::records::avro::results::tests::result;
use crate::records::{Entity, Op, TagResult};

fn decode(settings: &str, value: impl AsRef<[u8]>, timestamp: Option<i64>) -> Decoded {
    let config = Config { input: toml::from_str(settings).unwrap(), ..Config::default() };
    let record = Record { value: Some(value.as_ref().into()), timestamp, ..Record::default() };
    Decoder::new(&config).unwrap().decode(&[record]).unwrap().remove(0)
}

#[test]
fn follows_both_pointers() {
    for (key, id) in [("\"k\"", Some("k")), ("17", Some("17")), ("null", None)] {
        let json = format!(r#"{{"a/b": [0, "Paris"], "meta": {{"key": {key}}}}}"#);
        let (input, Details { fields, .. }) = decode("text = '/a~1b/1'\nid = '/meta/key'", &json, None).unwrap();
        assert_eq!((input.text.as_str(), input.source.id.as_deref(), fields), ("Paris", id, None));
    }
}

#[test]
fn fields_are_carried_as_they_were_written() {
    let json = "{\"text\": \"a\", \"x\": [{\"a/b\": 1.10, \"n\": [98765432109876543210987,\n\"\\n\"]}]}";
    let (_, Details { fields, .. }) =
        decode("carry = ['/x/0/a~1b', '/x/0/n', '/x/1/gone', '/text']", json, None).unwrap();
    assert_eq!(fields.unwrap().0.get(), r#"{"a/b":1.10,"gone":null,"n":[98765432109876543210987,"\n"],"text":"a"}"#);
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
    let (input, Details { fields, .. }) = decode(settings, json, None).unwrap();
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

fn event(settings: &str, value: &Value) -> Decoded {
    decode(settings, value.to_string(), Some(5_000))
}

#[test]
fn an_events_time_is_read_in_any_usual_form() {
    let time = |written: Value| {
        let (input, details) = event("time = '/at'", &json!({"text": "", "at": written})).map_err(|why| why.code)?;
        assert_eq!(details.arrival_time.unwrap().timestamp(), 5);
        Ok(input.time.timestamp())
    };
    // In milliseconds it could pass for the 20th of July, 9783.
    let seconds = 978_307_200_i64;
    let numbers = [1, 1_000, 1_000_000, 1_000_000_000].map(|unit| json!(seconds * unit));
    let strings = ["2001-01-01T02:00:00+02:00", "2001-01-01T00:00:00", "2001-01-01", "978307200"].map(Value::from);
    for written in numbers.into_iter().chain(strings).chain([json!(978_307_200.25), json!(11_323)]) {
        assert_eq!(time(written.clone()), Ok(seconds), "{written}");
    }
    assert_eq!(time(json!("1912-04-15")), Ok(-21_080 * 86_400));
    assert_eq!([json!(null), json!(""), json!(0), json!(-1)].map(time), [Ok(5); 4]);
    for zero in ["1970-01-01T00:00:00.000Z", "0001-01-01T00:00:00Z", "-62135596800", "-62135596800000"] {
        assert_eq!(time(json!(zero)), Ok(5), "{zero}");
    }
    // In 1972 and 1968.
    for days in [882_i64, -500] {
        for unit in [1, 86_400_000, 86_400_000_000, 86_400_000_000_000] {
            assert_eq!(time(json!(days * unit)), Ok(days * 86_400), "{days} × {unit}");
        }
    }
    assert_eq!([json!("soon"), json!(2001), json!({}), json!("01/02/2001")].map(time), [Err("invalid_timestamp"); 4]);
}

#[test]
fn several_fields_make_one_text_and_an_entity_lies_in_one_of_them() {
    let settings = "text = ['/a', '/b', '/c']";
    let (input, details) = event(settings, &json!({"a": "🙂é", "b": null, "c": "Zoë"})).unwrap();
    assert_eq!(input.text, "🙂é\n\nZoë");
    let across = Entity { start: 1, end: 7, utf8: [4, 12], utf16: [2, 8], ..result(1).entities.remove(0) };
    let within = Entity { start: 4, utf8: [8, 12], utf16: [5, 8], ..across.clone() };
    let written = json!(details.add_to(TagResult { entities: vec![across, within], ..result(1) }));
    assert_eq!(written["entities"].as_array().unwrap().len(), 1);
    assert_eq!(
        written["entities"][0]["field"],
        json!({"pointer": "/c", "start": 0, "end": 3, "utf8": [0, 4], "utf16": [0, 3]})
    );
    assert_eq!(
        written["text_fields"],
        json!([{"pointer": "/a", "start": 0, "end": 2}, {"pointer": "/c", "start": 4, "end": 7}])
    );
    for (value, code) in
        [(json!({}), "missing_field"), (json!({"a": null}), "not_a_string"), (json!({"a": "", "b": 1}), "not_a_string")]
    {
        assert_eq!(event(settings, &value).err().unwrap().code, code);
    }
}

#[test]
fn the_filter_lets_through_what_meets_all_of_it() {
    let settings = "model_filter = { '/lang' = ['en', ''], '/public' = true }";
    for (lang, public, list_only) in
        [(json!("en"), true, false), (json!(null), true, false), (json!("fi"), true, true), (json!("en"), false, true)]
    {
        assert_eq!(
            event(settings, &json!({"text": "", "lang": lang, "public": public})).unwrap().1.list_only,
            list_only
        );
    }
}

#[test]
fn a_topic_has_its_own_section_or_else_that_of_the_longest_pattern() {
    let settings =
        "id = '/n'\n[topics.'^news']\ntext = '/a'\n[topics.'^news-f']\ntext = '/b'\n[topics.news]\nformat = 'text'";
    let config = Config { input: toml::from_str(settings).unwrap(), ..Config::default() };
    let value = r#"{"n": 1, "text": "shared", "a": "a", "b": "b"}"#;
    let record = |topic| Record { partition: Partition::new(topic, 0), value: Some(value.into()), ..Record::default() };
    let decoded = Decoder::new(&config).unwrap().decode(&["news-de", "posts", "news-fi", "news"].map(record)).unwrap();
    let read =
        Vec::from_iter(decoded.iter().flatten().map(|(input, _)| (input.text.as_str(), input.source.id.is_some())));
    assert_eq!(read, [("a", true), ("shared", true), ("b", true), (value, false)]);
}

#[test]
fn updates_and_deletes_are_events() {
    let (upsert, delete, gone) = (Some(Op::Upsert), Some(Op::Delete), changes::UNAVAILABLE);
    let (envelope, mongo) = ("text = '/after/body'\nid = '/after/id'", "text = '/payload/after/body'");
    for (settings, value, op, text, id, unchanged) in [
        (envelope, json!({"op": "r", "after": {"id": 1, "body": "Ada"}}), &upsert, "Ada", true, 0),
        (envelope, json!({"op": "u", "after": {"id": 1, "body": null}}), &upsert, "", true, 0),
        (envelope, json!({"op": "u", "after": {"id": 1, "body": gone}}), &upsert, "", true, 1),
        (envelope, json!({"op": "d", "after": null, "before": {"id": 1, "body": "Ada"}}), &delete, "", true, 0),
        (envelope, json!({"op": "t"}), &Some(Op::Truncate), "", false, 0),
        (envelope, json!({"after": {"body": "Ada"}}), &None, "Ada", false, 0),
        (mongo, json!({"payload": {"op": "c", "after": r#"{"body": "Ada"}"#}}), &upsert, "Ada", false, 0),
        ("text = '/after/doc/body'", json!({"op": "u", "after": {"doc": gone}}), &upsert, "", false, 1),
        ("text = ['/a', '/b']", json!({"a": "Ada", "b": gone}), &upsert, "Ada", false, 1),
        ("", json!({"id": 1, "text": "Ada", "__deleted": "true"}), &delete, "", true, 0),
        ("", json!({"text": "Ada", "__deleted": "false"}), &upsert, "Ada", false, 0),
        ("text = '/payload/text'", json!({"payload": {"text": "Ada", "__op": "d"}}), &delete, "", false, 0),
        ("upsert = true", json!({"text": "Ada"}), &upsert, "Ada", false, 0),
        ("", json!({"text": "Ada", "op": "d"}), &None, "Ada", false, 0),
    ] {
        let (input, details) = event(settings, &value).unwrap();
        let found = (&details.op, input.text.as_str(), input.source.id.is_some(), details.unchanged.len());
        assert_eq!(found, (op, text, id, unchanged), "{value}");
    }
}
