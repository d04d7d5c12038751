//! The Parquet files themselves, and their names.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use bytes::Bytes;
use chrono::{NaiveDate, NaiveTime};
use parquet::DecodeResult;
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::{
    KeyValue, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder, RowGroupMetaData,
};
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::Statistics;

use crate::store::Store;

const FORMAT_KEY: &str = "spanstream.format";
const FORMAT: &str = "1";
const ROW_GROUP_ROWS: usize = 32 * 1024;
/// Long texts would otherwise make a row group, which is read and written whole, as large as its file.
const ROW_GROUP_BYTES: usize = 16 << 20;
/// So much of a file's end comes with the first request: the footer, or all of a small file.
const TAIL_BYTES: u64 = 256 << 10;
pub const EXTENSION: &str = ".parquet";

/// Values of `event_time`, in milliseconds.
pub type TimeRange = RangeInclusive<i64>;

pub fn writer(schema: SchemaRef) -> Result<ArrowWriter<Vec<u8>>> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
        .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
        .set_key_value_metadata(Some(vec![KeyValue::new(FORMAT_KEY.into(), FORMAT.to_string())]))
        .build();
    Ok(ArrowWriter::try_new(Vec::new(), schema, Some(properties))?)
}

pub fn encode(rows: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = writer(rows.schema())?;
    writer.write(rows)?;
    Ok(writer.into_inner()?)
}

pub fn folder(table: &str, date: NaiveDate) -> String {
    format!("{table}/date={date}")
}

/// The name ends in the milliseconds of the day that the rows span, so that a search need not open every file.
pub fn key(table: &str, date: NaiveDate, stem: &str, times: &TimeRange) -> String {
    let (first, last) = (times.start() - midnight(date), times.end() - midnight(date));
    format!("{}/{stem}.{first}-{last}{EXTENSION}", folder(table, date))
}

/// What the name of a file says, or else the whole day.
pub fn times_of(name: &str, date: NaiveDate) -> TimeRange {
    let stated = || {
        let (first, last) = name.strip_suffix(EXTENSION)?.rsplit_once('.')?.1.split_once('-')?;
        Some((first.parse::<u32>().ok()?.into(), last.parse::<u32>().ok()?.into()))
    };
    let (first, last): (i64, i64) = stated().unwrap_or((0, 86_399_999));
    midnight(date) + first..=midnight(date) + last
}

fn midnight(date: NaiveDate) -> i64 {
    date.and_time(NaiveTime::MIN).and_utc().timestamp_millis()
}

/// A file as a listing showed it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DataFile {
    pub key: String,
    pub size: u64,
    pub times: TimeRange,
}

impl DataFile {
    pub fn read_whole(&self, store: &Store) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        self.read(store, None, &|_| true, &mut |batch| {
            batches.push(batch);
            Ok(())
        })?;
        Ok(batches)
    }

    /// Visits `columns`, or else all, of the row groups whose times are `wanted`.
    pub fn read(
        &self,
        store: &Store,
        columns: Option<&[&str]>,
        wanted: &dyn Fn(&TimeRange) -> bool,
        visit: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let mut read = || {
            let source = RangeReader::open(store, self)?;
            let metadata = source.metadata()?;
            let groups = metadata.row_groups().iter().enumerate();
            let groups = groups.filter(|(_, group)| event_times(group).is_none_or(|times| wanted(&times)));
            let groups = groups.map(|(index, _)| index).collect();
            let builder = ParquetPushDecoderBuilder::try_new_decoder(Arc::new(metadata))?;
            let mask = |names: &[&str]| ProjectionMask::columns(builder.parquet_schema(), names.iter().copied());
            let mask = columns.map_or_else(ProjectionMask::all, mask);
            let mut decoder = builder.with_projection(mask).with_row_groups(groups).build()?;
            loop {
                match decoder.try_decode()? {
                    DecodeResult::NeedsData(ranges) => decoder.push_ranges(ranges.clone(), source.get(&ranges)?)?,
                    DecodeResult::Data(batch) => visit(batch)?,
                    DecodeResult::Finished => return anyhow::Ok(()),
                }
            }
        };
        read().with_context(|| format!("cannot read {}", store.place(&self.key)))
    }
}

struct RangeReader<'a> {
    store: &'a Store,
    file: &'a DataFile,
    tail: Bytes,
}

impl<'a> RangeReader<'a> {
    fn open(store: &'a Store, file: &'a DataFile) -> Result<Self> {
        ensure!(file.size > 0, "it is empty");
        let unread = Self { store, file, tail: Bytes::new() };
        Ok(Self { tail: unread.get_one(file.size.saturating_sub(TAIL_BYTES)..file.size)?, ..unread })
    }

    fn metadata(&self) -> Result<ParquetMetaData> {
        let mut decoder =
            ParquetMetaDataPushDecoder::try_new(self.file.size)?.with_page_index_policy(PageIndexPolicy::Skip);
        let metadata = loop {
            match decoder.try_decode()? {
                DecodeResult::NeedsData(ranges) => decoder.push_ranges(ranges.clone(), self.get(&ranges)?)?,
                DecodeResult::Data(metadata) => break metadata,
                DecodeResult::Finished => bail!("it has no footer"),
            }
        };
        let mut notes = metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let format = notes.find(|note| note.key == FORMAT_KEY).and_then(|note| note.value.as_deref());
        ensure!(format.is_none_or(|format| format == FORMAT), "its format is newer than this program");
        // The decoder takes these on trust.
        let mut chunks = metadata.row_groups().iter().flat_map(RowGroupMetaData::columns);
        let is_placed = chunks.all(|chunk| {
            chunk.compressed_size() >= 0 && chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) >= 0
        });
        ensure!(is_placed, "its footer is damaged");
        Ok(metadata)
    }

    fn get(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        ranges.iter().cloned().map(|range| self.get_one(range)).collect()
    }

    fn get_one(&self, range: Range<u64>) -> Result<Bytes> {
        ensure!(range.start <= range.end && range.end <= self.file.size, "its footer is damaged");
        let tail_start = self.file.size - self.tail.len() as u64;
        if range.start >= tail_start {
            return Ok(self.tail.slice((range.start - tail_start) as usize..(range.end - tail_start) as usize));
        }
        let bytes = self.store.read_range(&self.file.key, range.clone())?;
        bytes.filter(|bytes| bytes.len() as u64 == range.end - range.start).context("it has been removed or replaced")
    }
}

fn event_times(group: &RowGroupMetaData) -> Option<TimeRange> {
    let column = group.columns().iter().find(|column| column.column_path().parts() == ["event_time"])?;
    let Statistics::Int64(times) = column.statistics()? else { return None };
    Some(*times.min_opt()?..=*times.max_opt()?)
}
