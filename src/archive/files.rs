//! The Parquet files themselves.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatch;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::{KeyValue, RowGroupMetaData};
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::Statistics;

const FORMAT_KEY: &str = "spanstream.format";
const FORMAT: &str = "1";
const ROW_GROUP_ROWS: usize = 32 * 1024;

pub fn write(file: &mut (dyn Write + Send), rows: &RecordBatch) -> Result<()> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
        .set_key_value_metadata(Some(vec![KeyValue::new(FORMAT_KEY.into(), FORMAT.to_string())]))
        .build();
    let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(properties))?;
    writer.write(rows)?;
    writer.close()?;
    Ok(())
}

/// Reads `columns` of the row groups whose range of `event_time`, in milliseconds, is `wanted`.
pub fn read(
    path: &Path,
    columns: &[&str],
    wanted: impl Fn(RangeInclusive<i64>) -> bool,
) -> Result<ParquetRecordBatchReader> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?;
    let mut notes = reader.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let format = notes.find(|note| note.key == FORMAT_KEY).and_then(|note| note.value.as_deref());
    ensure!(format.is_none_or(|format| format == FORMAT), "its format is newer than this program");
    let groups = reader.metadata().row_groups().iter().enumerate();
    let groups = groups.filter(|(_, group)| event_times(group).is_none_or(&wanted)).map(|(index, _)| index).collect();
    let columns = ProjectionMask::columns(reader.parquet_schema(), columns.iter().copied());
    Ok(reader.with_projection(columns).with_row_groups(groups).build()?)
}

fn event_times(group: &RowGroupMetaData) -> Option<RangeInclusive<i64>> {
    let column = group.columns().iter().find(|column| column.column_path().parts() == ["event_time"])?;
    let Statistics::Int64(times) = column.statistics()? else { return None };
    Some(*times.min_opt()?..=*times.max_opt()?)
}

/// What a folder holds, sorted by name; nothing if it does not exist.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
    };
    let mut paths: Vec<_> = entries.with_context(|| format!("cannot list {}", folder.display()))?;
    paths.sort();
    Ok(paths)
}
