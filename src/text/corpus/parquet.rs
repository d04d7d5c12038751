//! A Parquet file with a row for each text. Only the columns that count are read.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType, UInt8Type, UInt16Type, UInt32Type,
    UInt64Type,
};
use arrow_array::{Array, StructArray};
use arrow_schema::{DataType, TimeUnit};
use chrono::{NaiveDateTime, SecondsFormat};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use serde_json::{Map, Value};

use super::columns::{Columns, ID_FLAG, TEXT_FLAG, TIME_FLAG};
use super::{Column, ReadOptions, Reader, Row, STANDARD_INPUT};
use crate::text::decompressed;

const BATCH_ROWS: usize = 256;

pub struct ParquetReader {
    name: String,
    batches: ParquetRecordBatchReader,
    batch: StructArray,
    /// How many rows have been read of the batch, and of the file.
    used: usize,
    number: usize,
    columns: Columns,
}

impl ParquetReader {
    pub fn open(path: &Path, options: &ReadOptions) -> Result<Self> {
        let name = path.display().to_string();
        let file = seekable(path).with_context(|| format!("cannot read {name}"))?;
        // Without the writer's own types, every kind of string comes as one.
        let plain_types = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(file, plain_types)
            .with_context(|| format!("cannot read {name} as Parquet"))?;
        let columns = Columns::new(options);
        let headings = Vec::from_iter(builder.schema().fields().iter().map(|field| field.name().as_str()));
        let used = used_places(&columns, &headings).with_context(|| name.clone())?;
        let mask = ProjectionMask::roots(builder.parquet_schema(), used);
        let batches = builder.with_projection(mask).with_batch_size(BATCH_ROWS).build();
        let batches = batches.with_context(|| format!("cannot read {name} as Parquet"))?;
        Ok(Self { name, batches, batch: StructArray::new_empty_fields(0, None), used: 0, number: 0, columns })
    }
}

impl Reader for ParquetReader {
    fn read(&mut self) -> Result<Option<Row>> {
        while self.used == self.batch.len() {
            let Some(batch) = self.batches.next() else { return Ok(None) };
            self.batch = batch.with_context(|| format!("cannot read {} as Parquet", self.name))?.into();
            self.used = 0;
        }
        let record = json_at(&self.batch, self.used);
        self.used += 1;
        self.number += 1;
        let row = record.and_then(|record| self.columns.extract(record.into()));
        row.map(Some).map_err(|error| anyhow!("{}: {error:#}", self.place()))
    }

    fn place(&self) -> String {
        format!("{}, row {}", self.name, self.number)
    }
}

/// Parquet is read from its end, so a pipe or a compressed file is copied first.
fn seekable(path: &Path) -> io::Result<File> {
    let mut source = if path == STANDARD_INPUT {
        decompressed(io::stdin())?
    } else {
        let (file, mut start) = (File::open(path)?, [0; 4]);
        if file.read_exact_at(&mut start, 0).is_ok() && start == *b"PAR1" {
            return Ok(file);
        }
        decompressed(file)?
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut source, &mut copy)?;
    Ok(copy)
}

fn used_places(columns: &Columns, headings: &[&str]) -> Result<Vec<usize>> {
    let required = |column: &Column, flag| column.root_position(headings).ok_or_else(|| column.missing(flag, headings));
    let mut places = vec![required(&columns.text, TEXT_FLAG)?];
    if columns.requires_id {
        required(&columns.id, ID_FLAG)?;
    }
    places.extend(columns.texts_before.iter().filter_map(|column| column.root_position(headings)));
    places.extend(columns.id.root_position(headings));
    if let Some(time) = &columns.time {
        places.push(required(time, TIME_FLAG)?);
    }
    places.extend(columns.carry.values().filter_map(|pointer| Column::new(pointer).root_position(headings)));
    Ok(places)
}

fn json_at(array: &dyn Array, row: usize) -> Result<Value> {
    if array.is_null(row) {
        return Ok(Value::Null);
    }
    Ok(match array.data_type() {
        DataType::Null => Value::Null,
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::Binary => str::from_utf8(array.as_binary::<i32>().value(row)).context("it is not UTF-8")?.into(),
        DataType::FixedSizeBinary(_) => hexadecimal(array.as_fixed_size_binary().value(row)).into(),
        DataType::Int8 => array.as_primitive::<Int8Type>().value(row).into(),
        DataType::Int16 => array.as_primitive::<Int16Type>().value(row).into(),
        DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
        DataType::UInt8 => array.as_primitive::<UInt8Type>().value(row).into(),
        DataType::UInt16 => array.as_primitive::<UInt16Type>().value(row).into(),
        DataType::UInt32 => array.as_primitive::<UInt32Type>().value(row).into(),
        DataType::UInt64 => array.as_primitive::<UInt64Type>().value(row).into(),
        DataType::Float32 => array.as_primitive::<Float32Type>().value(row).into(),
        DataType::Float64 => array.as_primitive::<Float64Type>().value(row).into(),
        DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().value_as_string(row).into(),
        DataType::Date32 => time(array.as_primitive::<Date32Type>().value_as_datetime(row))?,
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            time(array.as_primitive::<TimestampMillisecondType>().value_as_datetime(row))?
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            time(array.as_primitive::<TimestampMicrosecondType>().value_as_datetime(row))?
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            time(array.as_primitive::<TimestampNanosecondType>().value_as_datetime(row))?
        }
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).map(|item| json_at(&items, item)).collect::<Result<_>>()?
        }
        DataType::Struct(fields) => {
            let mut object = Map::new();
            for (field, values) in fields.iter().zip(array.as_struct().columns()) {
                let value = json_at(values, row).with_context(|| format!("cannot read `{}`", field.name()))?;
                object.insert(field.name().clone(), value);
            }
            object.into()
        }
        other => bail!("its type is {other}; store it as a string"),
    })
}

fn time(utc: Option<NaiveDateTime>) -> Result<Value> {
    Ok(utc.context("the time is out of range")?.and_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true).into())
}

/// Sixteen bytes are grouped as a UUID.
fn hexadecimal(bytes: &[u8]) -> String {
    let mut digits = String::new();
    for (index, byte) in bytes.iter().enumerate() {
        if bytes.len() == 16 && matches!(index, 4 | 6 | 8 | 10) {
            digits.push('-');
        }
        digits += &format!("{byte:02x}");
    }
    digits
}
