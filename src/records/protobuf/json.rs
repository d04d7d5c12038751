//! Any message as JSON, so that one set of pointers serves every format.
//!
//! It is not Protobuf's own mapping, under which an unset field is absent, and an `Any` of an unknown type an error.

use anyhow::{Result, ensure};
use apache_avro::{BigDecimal, Decimal};
use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::{
    DynamicMessage, Kind, MapKey, MessageDescriptor, ReflectMessage, SerializeOptions, Value as Proto,
};
use serde_json::{Map, Value};

const DEEPEST_NESTING: usize = 127;
/// Two bytes are a whole message, with all of its fields unset.
const MOST_FIELDS: usize = 1 << 20;

pub fn read(descriptor: &MessageDescriptor, bytes: &[u8]) -> Result<Value> {
    let message = DynamicMessage::decode(descriptor.clone(), bytes)?;
    let is_of_another_type = message.fields().next().is_none() && message.unknown_fields().next().is_some();
    ensure!(!is_of_another_type, "none of its fields is one of {}", descriptor.full_name());
    Converter { fields: 0 }.message(&message, 0)
}

struct Converter {
    fields: usize,
}

impl Converter {
    fn message(&mut self, message: &DynamicMessage, depth: usize) -> Result<Value> {
        ensure!(depth < DEEPEST_NESTING, "it nests over {DEEPEST_NESTING} deep");
        let descriptor = message.descriptor();
        let special = match descriptor.full_name() {
            "google.protobuf.Any" => unpack(message).map(|packed| self.message(&packed, depth + 1)).transpose()?,
            "confluent.type.Decimal" => decimal(message),
            _ if is_well_known(&descriptor) => {
                let options = SerializeOptions::new().stringify_64_bit_integers(false);
                message.serialize_with_options(serde_json::value::Serializer, &options).ok()
            }
            _ => None,
        };
        if let Some(value) = special {
            return Ok(value);
        }
        self.fields += descriptor.fields().len();
        ensure!(self.fields <= MOST_FIELDS, "it has over {MOST_FIELDS} fields");
        let mut fields = Map::new();
        for field in descriptor.fields() {
            let is_unset = field.supports_presence() && !message.has_field(&field);
            let value =
                if is_unset { Value::Null } else { self.value(&message.get_field(&field), &field.kind(), depth)? };
            fields.insert(field.name().into(), value);
        }
        Ok(fields.into())
    }

    fn value(&mut self, value: &Proto, kind: &Kind, depth: usize) -> Result<Value> {
        Ok(match value {
            Proto::Bool(value) => (*value).into(),
            Proto::I32(number) => (*number).into(),
            Proto::I64(number) => (*number).into(),
            Proto::U32(number) => (*number).into(),
            Proto::U64(number) => (*number).into(),
            // By way of text, or 0.1 would get sixteen digits.
            Proto::F32(number) => number.to_string().parse::<f64>().ok().into(),
            Proto::F64(number) => (*number).into(),
            Proto::String(text) => text.as_str().into(),
            Proto::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
            Proto::EnumNumber(number) => {
                let known = kind.as_enum().and_then(|all| all.get_value(*number));
                known.map_or((*number).into(), |known| known.name().into())
            }
            Proto::Message(message) => self.message(message, depth + 1)?,
            Proto::List(items) => items.iter().map(|item| self.value(item, kind, depth)).collect::<Result<_>>()?,
            Proto::Map(entries) => {
                let kind = kind.as_message().map_or(Kind::String, |entry| entry.map_entry_value_field().kind());
                let mut object = Map::new();
                for (key, value) in entries {
                    object.insert(key_text(key), self.value(value, &kind, depth)?);
                }
                object.into()
            }
        })
    }
}

/// Whether JSON has a form of its own for it. None of these can hold an `Any`.
fn is_well_known(descriptor: &MessageDescriptor) -> bool {
    let name = descriptor.full_name().strip_prefix("google.protobuf.").unwrap_or_default();
    ["Timestamp", "Duration", "FieldMask", "Struct"].contains(&name) || (name.ends_with("Value") && name != "EnumValue")
}

fn unpack(any: &DynamicMessage) -> Option<DynamicMessage> {
    let (url, value) = (any.get_field_by_name("type_url")?, any.get_field_by_name("value")?);
    let descriptor = any.descriptor().parent_pool().get_message_by_name(url.as_str()?.rsplit('/').next()?)?;
    DynamicMessage::decode(descriptor, value.as_bytes()?.clone()).ok()
}

fn decimal(message: &DynamicMessage) -> Option<Value> {
    let (unscaled, scale) = (message.get_field_by_name("value")?, message.get_field_by_name("scale")?.as_i32()?);
    // Or a few bytes could stand for billions of digits.
    let unscaled = unscaled.as_bytes().filter(|bytes| bytes.len() <= 1000 && scale.unsigned_abs() <= 1000)?;
    let unscaled = Decimal::new(if unscaled.is_empty() { &[0] } else { &unscaled[..] }).ok()?;
    Some(BigDecimal::new(unscaled.into(), scale.into()).to_plain_string().into())
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(key) => key.to_string(),
        MapKey::I32(key) => key.to_string(),
        MapKey::I64(key) => key.to_string(),
        MapKey::U32(key) => key.to_string(),
        MapKey::U64(key) => key.to_string(),
        MapKey::String(key) => key.clone(),
    }
}
