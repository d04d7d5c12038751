//! Builds an Arrow array from one value of each row.

use std::sync::Arc;

use arrow_array::builder::{Float32Builder, Int64Builder, ListBuilder, StringBuilder, StructBuilder};
use arrow_array::{
    ArrayRef, BooleanArray, Float32Array, Int32Array, Int64Array, StringArray, StructArray, TimestampMillisecondArray,
};
use arrow_schema::{DataType, Field};
use chrono::{DateTime, Utc};

use crate::records::TextField;

pub fn strings<'a, T>(rows: &[&'a T], value: impl Fn(&'a T) -> Option<&'a str>) -> ArrayRef {
    Arc::new(rows.iter().map(|row| value(row)).collect::<StringArray>())
}

pub fn times<T, D: Into<Option<DateTime<Utc>>>>(rows: &[&T], value: impl Fn(&T) -> D) -> ArrayRef {
    let milliseconds = rows.iter().map(|row| value(row).into().map(|time| time.timestamp_millis()));
    Arc::new(milliseconds.collect::<TimestampMillisecondArray>().with_timezone("UTC"))
}

pub fn positions<T>(rows: &[&T], value: impl Fn(&T) -> usize) -> ArrayRef {
    Arc::new(rows.iter().map(|row| i64::try_from(value(row)).ok()).collect::<Int64Array>())
}

pub fn floats<T, F: Into<Option<f32>>>(rows: &[&T], value: impl Fn(&T) -> F) -> ArrayRef {
    Arc::new(rows.iter().map(|row| value(row).into()).collect::<Float32Array>())
}

pub fn string_lists<'a, T>(rows: &[&'a T], value: impl Fn(&'a T) -> Option<&'a Vec<String>>) -> ArrayRef {
    let mut lists = ListBuilder::new(StringBuilder::new());
    for row in rows {
        lists.append_option(value(row).map(|list| list.iter().map(Some)));
    }
    Arc::new(lists.finish())
}

/// Lists of `{type, <weight>}`.
pub fn weighted_types<'a>(weight: &str, rows: impl Iterator<Item = impl Iterator<Item = (&'a str, f32)>>) -> ArrayRef {
    let fields = vec![Field::new("type", DataType::Utf8, true), Field::new(weight, DataType::Float32, true)];
    let mut lists = ListBuilder::new(StructBuilder::from_fields(fields, 0));
    for row in rows {
        let items = lists.values();
        for (name, value) in row {
            items.field_builder::<StringBuilder>(0).expect("declared above").append_value(name);
            items.field_builder::<Float32Builder>(1).expect("declared above").append_value(value);
            items.append(true);
        }
        lists.append(true);
    }
    Arc::new(lists.finish())
}

/// Lists of `{pointer, span_start, span_end}`, or null where there are none.
pub fn text_fields<'a>(rows: impl Iterator<Item = &'a [TextField]>) -> ArrayRef {
    let fields = [("pointer", DataType::Utf8), ("span_start", DataType::Int64), ("span_end", DataType::Int64)];
    let fields = Vec::from(fields.map(|(name, kind)| Field::new(name, kind, true)));
    let mut lists = ListBuilder::new(StructBuilder::from_fields(fields, 0));
    for row in rows {
        let items = lists.values();
        for TextField { pointer, start, end } in row {
            items.field_builder::<StringBuilder>(0).expect("declared above").append_value(pointer);
            for (index, &position) in [(1, start), (2, end)] {
                items.field_builder::<Int64Builder>(index).expect("declared above").append_value(position as i64);
            }
            items.append(true);
        }
        lists.append(!row.is_empty());
    }
    Arc::new(lists.finish())
}

pub fn booleans<T>(rows: &[&T], value: impl Fn(&T) -> bool) -> ArrayRef {
    Arc::new(rows.iter().map(|row| Some(value(row))).collect::<BooleanArray>())
}

pub fn int32s<T>(rows: &[&T], value: impl Fn(&T) -> i32) -> ArrayRef {
    Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| value(row))))
}

pub fn int64s<T, N: Into<Option<i64>>>(rows: &[&T], value: impl Fn(&T) -> N) -> ArrayRef {
    Arc::new(Int64Array::from_iter(rows.iter().map(|row| value(row).into())))
}

pub fn structs<const N: usize>(fields: [(&str, ArrayRef); N]) -> ArrayRef {
    let fields = fields.map(|(name, values)| (Arc::new(Field::new(name, values.data_type().clone(), true)), values));
    Arc::new(StructArray::from(Vec::from(fields)))
}
