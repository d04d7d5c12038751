//! Reads texts on a thread of its own, so that a pause in the input never holds back what has already come.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::cli::tagging::{self, BATCH_TEXTS};
use crate::records::Fields;
use crate::tag::Input;
use crate::text::corpus::{ReadOptions, Texts};

/// How long a text waits for others to share its batch.
const LINGER: Duration = Duration::from_millis(5);
const LONGEST_WAIT: Duration = Duration::from_millis(200);
const BATCH_BYTES: usize = 1 << 20;

/// With the fields that are passed through, if any are.
type Item = (Input, Option<Fields>);

pub struct TextFile {
    pub path: PathBuf,
    /// What its results have as `source.topic`.
    pub name: String,
}

pub struct Batches {
    items: Receiver<Item>,
    reader: Option<JoinHandle<Result<()>>>,
}

impl Batches {
    pub fn start(files: Vec<TextFile>, options: ReadOptions) -> Self {
        let (sender, items) = mpsc::sync_channel(BATCH_TEXTS);
        Self { items, reader: Some(std::thread::spawn(move || read(&files, &options, &sender))) }
    }

    /// A text and those that follow soon, or nothing if the input is idle. A bad line's error comes after the texts
    /// before it.
    pub fn next_batch(&mut self) -> Result<Option<Vec<Item>>> {
        let first = match self.items.recv_timeout(LONGEST_WAIT) {
            Ok(first) => first,
            Err(RecvTimeoutError::Timeout) => return Ok(Some(Vec::new())),
            Err(RecvTimeoutError::Disconnected) => {
                let outcome = self.reader.take().map_or(Ok(Ok(())), JoinHandle::join);
                return outcome.map_err(|_| anyhow!("reading the texts crashed"))?.map(|()| None);
            }
        };
        let (deadline, mut bytes) = (Instant::now() + LINGER, first.0.text.len());
        let mut batch = vec![first];
        while batch.len() < BATCH_TEXTS
            && bytes < BATCH_BYTES
            && let Ok(item) = self.items.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            bytes += item.0.text.len();
            batch.push(item);
        }
        Ok(Some(batch))
    }
}

fn read(files: &[TextFile], options: &ReadOptions, sender: &SyncSender<Item>) -> Result<()> {
    for TextFile { path, name } in files {
        let mut texts = Texts::open(path, options)?.peekable();
        if texts.peek().is_none() && path.is_file() {
            tracing::warn!("{} holds no texts", path.display());
        }
        for (index, text) in texts.enumerate() {
            let mut text = text?;
            let fields = text.fields.take().map(Fields);
            if sender.send((tagging::input(name, index, text), fields)).is_err() {
                return Ok(());
            }
        }
    }
    Ok(())
}
