//! A Parquet file with a row for each name.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bytes::Bytes;
use parquet::basic::ConvertedType;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;

use super::ReadOptions;
use super::cells::Cell;
use super::columns::Columns;
use super::rows::ListBuilder;
use crate::kb::List;

pub fn read(name: &str, content: Bytes, options: ReadOptions) -> Result<List> {
    let unreadable = || format!("cannot read {name} as Parquet");
    let file = SerializedFileReader::new(content).with_context(unreadable)?;
    let schema = file.metadata().file_metadata().schema();
    let columns_of = |fields: &[std::sync::Arc<Type>]| {
        let names = Vec::from_iter(fields.iter().map(|field| field.name()));
        let columns = Columns::of(&names, options.columns).with_context(|| name.to_owned())?;
        let columns = columns.filter(|columns| options.columns.are_among(&names) && options.give_a_type(columns));
        columns.ok_or_else(|| options.unknown_columns(name, &names))
    };
    // Only the columns that count are read, so the others may be of any type and size.
    let all = columns_of(schema.get_fields())?;
    let has_short_cells = |place: &usize| has_short_cells(file.metadata(), &schema.get_fields()[*place]);
    let places =
        BTreeSet::from_iter(all.used().chain(all.weight).chain(all.others.iter().copied().filter(has_short_cells)));
    let used = Vec::from_iter(places.into_iter().map(|place| schema.get_fields()[place].clone()));
    let chunks = file.metadata().row_groups().iter().flat_map(|group| group.columns());
    let is_used =
        |chunk: &&ColumnChunkMetaData| used.iter().any(|field| chunk.column_path().parts()[0] == field.name());
    let chunks = Vec::from_iter(chunks.filter(is_used));
    let cells = chunks.iter().map(|chunk| chunk.uncompressed_size()).fold(0, i64::saturating_add);
    // Each alias is a row too.
    let aliases =
        chunks.iter().filter(|chunk| chunk.column_descr().max_rep_level() > 0).map(|chunk| chunk.num_values());
    let rows = aliases.fold(file.metadata().file_metadata().num_rows(), i64::saturating_add);
    let rows = rows.saturating_mul(List::ROW_BYTES as i64);
    options.limit.check(cells.saturating_add(rows).max(0) as usize).with_context(|| name.to_owned())?;
    let (columns, mut builder) = (columns_of(&used)?, ListBuilder::new(name, "row", options));
    let projection = Type::group_type_builder(schema.name()).with_fields(used).build()?;
    for (number, row) in (1..).zip(file.get_row_iter(Some(projection)).with_context(unreadable)?) {
        let row = row.with_context(unreadable)?;
        let cells = Vec::from_iter(row.get_column_iter().map(|(_, field)| cell(field)));
        if columns.used().any(|place| !cells[place].is_empty()) {
            builder.add(&columns, number, &cells).map_err(|error| builder.list.error_at(number, error))?;
        }
    }
    builder.finish()
}

/// Whether a column holds text that is mostly short enough to be a name.
fn has_short_cells(file: &ParquetMetaData, field: &Type) -> bool {
    const MEAN_BYTES: i64 = 64;
    const OVERHEAD_BYTES: i64 = 1 << 16;
    let chunks = file.row_groups().iter().flat_map(|group| group.columns());
    let own = chunks.filter(|chunk| chunk.column_path().parts()[0] == field.name());
    let bytes = own.map(|chunk| chunk.uncompressed_size()).fold(0, i64::saturating_add);
    let is_text = field.is_primitive() && field.get_basic_info().converted_type() == ConvertedType::UTF8;
    is_text && bytes <= file.file_metadata().num_rows().saturating_mul(MEAN_BYTES).saturating_add(OVERHEAD_BYTES)
}

fn cell(field: &Field) -> Cell<'_> {
    use Field::{Bool, Byte, Int, Long, Short, UByte, UInt, ULong, UShort};
    match field {
        Field::Null => Cell::EMPTY,
        Field::Str(text) => Cell::Text(text.into()),
        Field::Bytes(bytes) => bytes.as_utf8().map_or(Cell::Other("binary"), |text| Cell::Text(text.into())),
        Bool(_) | Byte(_) | Short(_) | Int(_) | Long(_) | UByte(_) | UShort(_) | UInt(_) | ULong(_) => {
            Cell::Text(field.to_string().into())
        }
        // pandas turns a column of integers with gaps into this.
        Field::Double(number) if number.is_nan() => Cell::EMPTY,
        Field::Double(number) => Cell::Text(number.to_string().into()),
        Field::Float(number) if number.is_nan() => Cell::EMPTY,
        Field::Float(number) => Cell::Number(f64::from(*number), "a 32-bit float"),
        Field::Decimal(_) => Cell::Number(field.to_string().parse().unwrap_or(f64::NAN), "a decimal"),
        Field::ListInternal(items) => {
            let texts = items.elements().iter().map(|item| match cell(item) {
                Cell::Text(text) => Some(text.into_owned()),
                _ => None,
            });
            texts.collect::<Option<_>>().map_or(Cell::Other("a list of other things than texts"), Cell::Texts)
        }
        _ => Cell::Other("of another type"),
    }
}
