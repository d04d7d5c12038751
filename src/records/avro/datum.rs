//! Any Avro datum as JSON, so that one set of pointers serves every format.

use anyhow::{Result, ensure};
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{NamesRef, ResolvedSchema};
use apache_avro::types::Value as Avro;
use apache_avro::{BigDecimal, Schema};
use chrono::{DateTime, NaiveTime, SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};

/// A schema, with all that it refers to.
pub struct WriterSchema(Schema);

/// Making one walks the whole schema, so it serves many records.
pub struct DatumReader<'a> {
    reader: GenericDatumReader<'a>,
    schema: &'a Schema,
    resolved: ResolvedSchema<'a>,
}

impl WriterSchema {
    pub fn parse<'a>(schema: &str, referred: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        super::configure();
        let referred = referred.into_iter().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        let parsed = Self(Schema::parse(super::references::inline(&serde_json::from_str(schema)?, &referred)?)?);
        parsed.reader()?;
        Ok(parsed)
    }

    pub fn reader(&self) -> Result<DatumReader<'_>> {
        let schema = &self.0;
        let resolved = ResolvedSchema::new_with_schemata(vec![schema])?;
        let reader = GenericDatumReader::builder(schema).resolved_writer_schemata(resolved.clone()).build()?;
        Ok(DatumReader { reader, schema, resolved })
    }
}

impl DatumReader<'_> {
    /// The datum, and how many bytes follow it.
    pub(super) fn read_start(&self, mut datum: &[u8]) -> Result<(Value, usize)> {
        let value = self.reader.read_value(&mut datum)?;
        Ok((to_json(value, self.schema, self.resolved.get_names()), datum.len()))
    }

    pub fn read(&self, datum: &[u8]) -> Result<Value> {
        let (value, left) = self.read_start(datum)?;
        ensure!(left == 0, "{left} bytes follow the datum, so it was written with another schema");
        Ok(value)
    }
}

/// A union is its value alone. Only a decimal needs `schema`, for its scale.
fn to_json(value: Avro, schema: &Schema, names: &NamesRef) -> Value {
    let schema = if let Schema::Ref { name } = schema { names.get(name).copied().unwrap_or(schema) } else { schema };
    let inner = |index: usize| match schema {
        Schema::Union(union) => union.variants().get(index),
        Schema::Record(record) => record.fields.get(index).map(|field| &field.schema),
        Schema::Array(array) => Some(&*array.items),
        Schema::Map(map) => Some(&*map.types),
        _ => None,
    };
    let convert = |value, index| to_json(value, inner(index).unwrap_or(&Schema::Null), names);
    match value {
        Avro::Null => Value::Null,
        Avro::Boolean(value) => value.into(),
        Avro::Int(number) => number.into(),
        Avro::Long(number) => number.into(),
        // By way of text, or 0.1 would get sixteen digits.
        Avro::Float(number) => number.to_string().parse::<f64>().ok().into(),
        Avro::Double(number) => number.into(),
        Avro::String(text) | Avro::Enum(_, text) => text.into(),
        Avro::Bytes(bytes) | Avro::Fixed(_, bytes) => bytes.into(),
        Avro::Uuid(uuid) => uuid.to_string().into(),
        Avro::Union(index, value) => convert(*value, index as usize),
        Avro::Array(items) => items.into_iter().map(|item| convert(item, 0)).collect(),
        Avro::Map(entries) => entries.into_iter().map(|(key, value)| (key, convert(value, 0))).collect(),
        Avro::Record(fields) => (0..).zip(fields).map(|(index, (name, value))| (name, convert(value, index))).collect(),
        Avro::Decimal(unscaled) => {
            let scale = if let Schema::Decimal(decimal) = schema { decimal.scale } else { 0 };
            BigDecimal::new(unscaled.into(), scale as i64).to_plain_string().into()
        }
        Avro::BigDecimal(number) => number.to_string().into(),
        Avro::Duration(span) => {
            json!({"months": u32::from(span.months()), "days": u32::from(span.days()), "millis": u32::from(span.millis())})
        }
        Avro::Date(days) => moment(days.into(), DateTime::from_timestamp(i64::from(days) * 86_400, 0), date),
        Avro::TimeMillis(count) => time_of_day(TimeDelta::milliseconds(count.into())),
        Avro::TimeMicros(count) => time_of_day(TimeDelta::microseconds(count)),
        Avro::TimestampMillis(count) => moment(count, DateTime::from_timestamp_millis(count), utc),
        Avro::TimestampMicros(count) => moment(count, DateTime::from_timestamp_micros(count), utc),
        Avro::TimestampNanos(count) => moment(count, Some(DateTime::from_timestamp_nanos(count)), utc),
        Avro::LocalTimestampMillis(count) => moment(count, DateTime::from_timestamp_millis(count), local),
        Avro::LocalTimestampMicros(count) => moment(count, DateTime::from_timestamp_micros(count), local),
        Avro::LocalTimestampNanos(count) => moment(count, Some(DateTime::from_timestamp_nanos(count)), local),
    }
}

/// One that no calendar has stays a number.
fn moment(count: i64, time: Option<DateTime<Utc>>, write: fn(DateTime<Utc>) -> String) -> Value {
    time.map_or(count.into(), |time| write(time).into())
}

fn utc(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

fn local(time: DateTime<Utc>) -> String {
    utc(time).trim_end_matches('Z').into()
}

fn date(time: DateTime<Utc>) -> String {
    time.date_naive().to_string()
}

fn time_of_day(since_midnight: TimeDelta) -> Value {
    (NaiveTime::MIN + since_midnight).to_string().into()
}
