//! A Parquet file with a row for each name.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use bytes::Bytes;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;

use super::ReadOptions;
use super::cells::Cell;
use super::columns::Columns;
use super::header::filled_width;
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
    // Only the columns that count are read, so the others may be of any type.
    let places = BTreeSet::from_iter(columns_of(schema.get_fields())?.used());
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
        if filled_width(&cells) > 0 {
            builder.add(&columns, number, &cells).map_err(|error| builder.list.error_at(number, error))?;
        }
    }
    builder.finish()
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
