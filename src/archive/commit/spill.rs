//! Sorts results by day in a temporary file, so that texts in any order make few files in bounded memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use anyhow::{Context, Result};
use chrono::NaiveDate;

use crate::records::TagResult;

pub struct Spill {
    file: File,
    length: u64,
    /// The start and size of each of a day's chunks, which are compressed JSON.
    chunks: BTreeMap<NaiveDate, Vec<(u64, usize)>>,
    pub began: Instant,
}

impl Spill {
    pub fn new() -> Result<Self> {
        let file = tempfile::tempfile().context("cannot make a temporary file in TMPDIR")?;
        Ok(Self { file, length: 0, chunks: BTreeMap::new(), began: Instant::now() })
    }

    pub fn add(&mut self, results: &[TagResult]) -> Result<()> {
        let mut days: BTreeMap<NaiveDate, Vec<&TagResult>> = BTreeMap::new();
        for result in results {
            days.entry(result.time.date_naive()).or_default().push(result);
        }
        let mut compressor = zstd::bulk::Compressor::new(1)?;
        for (date, results) in days {
            let chunk = compressor.compress(&serde_json::to_vec(&results)?)?;
            self.file.write_all(&chunk).context("cannot write to a temporary file in TMPDIR")?;
            self.chunks.entry(date).or_default().push((self.length, chunk.len()));
            self.length += chunk.len() as u64;
        }
        Ok(())
    }

    /// The earliest day first.
    pub fn chunks(&self) -> impl Iterator<Item = Result<Vec<TagResult>>> {
        self.chunks.values().flatten().map(|&(start, size)| {
            let mut chunk = vec![0; size];
            self.file.read_exact_at(&mut chunk, start)?;
            Ok(serde_json::from_slice(&zstd::decode_all(&chunk[..])?)?)
        })
    }
}
