use prost_reflect::DynamicMessage;
use prost_reflect::prost::Message;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::*;
use crate::records::avro::results::tests::{full_result, result};
use crate::records::{Fields, TagResult};

fn file(body: &str) -> ProtoFile {
    ProtoFile::parse(&format!("syntax = \"proto3\"; package co; {body}"), &[]).unwrap()
}

/// `canonical` is in Protobuf's own JSON mapping.
fn written_and_read(file: &ProtoFile, canonical: Value) -> Value {
    let descriptor = file.message(&[0]).unwrap();
    read(descriptor, &DynamicMessage::deserialize(descriptor.clone(), canonical).unwrap().encode_to_vec()).unwrap()
}

#[test]
fn every_type_is_read_as_json_would_have_it() {
    let file = file(
        r#"import "google/protobuf/any.proto"; import "google/protobuf/struct.proto";
        import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
        import "google/type/date.proto"; import "confluent/type/decimal.proto"; import "confluent/meta.proto";
        message Post {
          string plain_text = 1 [(confluent.field_meta) = { tags: ["PII"] }]; optional string note = 2; uint64 large = 3;
          float single = 4; double nan = 5; bytes raw = 6; Mood mood = 7; map<int32, Mood> moods = 8; Post reply = 9;
          google.protobuf.Timestamp at = 10; google.protobuf.StringValue title = 11; google.protobuf.Struct more = 12;
          google.protobuf.Any any = 13; google.type.Date day = 14; confluent.type.Decimal price = 15; int32 zero = 16;
        }
        message Note { string the_text = 1; }
        enum Mood { GLAD = 0; SAD = 1; }"#,
    );
    let same = json!({
        "plain_text": "Ada", "note": null, "large": u64::MAX, "single": 0.1, "raw": "AP8=", "mood": 7, "reply": null,
        "moods": {"3": "SAD"}, "at": "2026-03-01T09:30:00.123Z", "title": "Oslo", "more": {"a": ["b"]}, "zero": 0,
        "day": {"year": 2026, "month": 3, "day": 1},
    });
    let (mut written, mut expected) = (same.clone(), same);
    for (name, from, to) in [
        ("nan", json!("NaN"), json!(null)),
        ("any", json!({"@type": "type.googleapis.com/co.Note", "theText": "Riga"}), json!({"the_text": "Riga"})),
        ("price", json!({"value": "/w==", "scale": 2}), json!("-0.01")),
    ] {
        (written[name], expected[name]) = (from, to);
    }
    assert_eq!(written_and_read(&file, written), expected);
}

#[test]
fn an_any_of_an_unknown_type_spoils_nothing_and_nesting_has_a_limit() {
    let file =
        file(r#"import "google/protobuf/any.proto"; message Post { google.protobuf.Any any = 1; Post reply = 2; }"#);
    let field = |tag: u8, bytes: &[u8]| {
        let mut field = vec![tag];
        prost_reflect::prost::encode_length_delimiter(bytes.len(), &mut field).unwrap();
        [&field, bytes].concat()
    };
    let post = |url: &str, packed: &[u8]| field(10, &[field(10, url.as_bytes()), field(18, packed)].concat());
    let read = |bytes: &[u8]| read(file.message(&[0]).unwrap(), bytes);
    assert_eq!(
        read(&post("x/Gone", b"a")).unwrap(),
        json!({"any": {"type_url": "x/Gone", "value": "YQ=="}, "reply": null})
    );
    let nested = (0..500).fold(Vec::new(), |inner, _| post("x/co.Post", &inner));
    assert!(read(&nested).unwrap_err().to_string().contains("nests over"));
    let replies = (0..500).fold(Vec::new(), |inner, _| field(18, &inner));
    assert!(read(&replies).unwrap_err().to_string().contains("recursion limit"));
    assert!(read(&field(26, b"a")).unwrap_err().to_string().contains("none of its fields"));
}

#[test]
fn indexes_count_the_messages_that_the_text_declares() {
    let entry = "message MEntry { option map_entry = true; string key = 1; string value = 2; } repeated MEntry m = 1;";
    for (map, index) in [("map<string, string> m = 1;", 0), (entry, 1)] {
        let file = file(&format!("message A {{}} message B {{ {map} message C {{}} }}"));
        assert_eq!(file.message(&[1, index]).unwrap().full_name(), "co.B.C");
        assert!(file.message(&[1]).unwrap().get_field(1).unwrap().is_map());
        assert!(file.message(&[2]).is_err());
    }
    let split =
        |header: Option<&'static [u8]>, value: &'static [u8]| split_indexes(Framed::new(header, value).unwrap());
    assert_eq!(split(None, b"\0\0\0\0\x07\0ab").unwrap(), (vec![0], &b"ab"[..]));
    assert_eq!(split(None, b"\0\0\0\0\x07\x04\x02\x00ab").unwrap(), (vec![1, 0], &b"ab"[..]));
    assert_eq!(split(Some(b"\0\0\0\0\x07\x02\x06"), b"ab").unwrap(), (vec![3], &b"ab"[..]));
    for value in [&b"\0\0\0\0\x07"[..], b"\0\0\0\0\x07\x01", b"\0\0\0\0\x07\xfe\xff\xff\xff\xff\x7f\x02"] {
        assert!(split(None, value).is_err());
    }
}

#[test]
fn a_missing_import_is_an_error_only_if_its_types_are_used() {
    let schema = r#"syntax = "proto3"; import "body.proto"; message Post { co.Body body = 1; }"#;
    let body = ("body.proto".into(), "package co; message Body { optional string plain = 1; }".into());
    assert!(ProtoFile::parse(schema, &[body]).is_ok());
    assert!(ProtoFile::parse(schema, &[]).err().unwrap().to_string().contains("co.Body"));
}

#[test]
fn a_result_is_read_back_whole() {
    let fields = Some(Fields(RawValue::from_string(r#"{"n":123456789012345678901234567890e999}"#.into()).unwrap()));
    for mut result in [result(1), TagResult { text: None, fields, ..full_result() }] {
        let bytes = results::write_result(&mut result, 258).unwrap();
        assert_eq!(
            (&bytes[..6], results::read_result(&bytes[6..]).unwrap()),
            (&[0, 0, 0, 1, 2, 0][..], result.clone())
        );
        assert!(result.mentions().all(|mention| results::write_mention(&mention, 1).is_ok()));
    }
}
