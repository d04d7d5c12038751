//! The texts that the demo streams when no simulated user answers.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tracing::subscriber::{NoSubscriber, with_default};

use crate::demo::sample;
use crate::runtime::spawn;
use crate::text::corpus::{ReadOptions, Text, Texts};

/// A file that takes longer to count is long enough to need no pacing.
const COUNTING_LIMIT: Duration = Duration::from_secs(3);
const READ_AHEAD_TEXTS: usize = 512;

pub struct TextSource {
    /// What the terminal calls it.
    pub name: String,
    /// Unknown for a pipe, and for a very long file.
    pub count: Option<usize>,
    /// The texts that have been taken.
    pub taken: usize,
    pub has_ended: bool,
    texts: Receiver<Result<Text>>,
}

impl TextSource {
    /// A file is read through first, so that a mistake in it shows before anything is started.
    pub fn open(path: &Path, options: &ReadOptions) -> Result<Self> {
        let name = path.display().to_string();
        // The second reading gives any warnings.
        let count_quietly = || with_default(NoSubscriber::new(), || count(Texts::open(path, options)?));
        let count = if path.is_file() { count_quietly()? } else { None };
        ensure!(count != Some(0), "{name} has no texts");
        Self::new(name, count, Texts::open(path, options)?)
    }

    pub fn sample() -> Result<Self> {
        let sentences = sample::stream()?;
        let count = sentences.len();
        let texts = sentences.into_iter().map(|sentence| Ok(Text { text: sentence.text, ..Text::default() }));
        Self::new("the sample".into(), Some(count), texts)
    }

    /// Reads on its own thread, since a pipe may keep it waiting.
    fn new(
        name: String,
        count: Option<usize>,
        texts: impl Iterator<Item = Result<Text>> + Send + 'static,
    ) -> Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(READ_AHEAD_TEXTS);
        spawn("texts", move || {
            for text in without_blanks(texts) {
                let has_failed = text.is_err();
                if sender.send(text).is_err() || has_failed {
                    break;
                }
            }
        })?;
        Ok(Self { name, count, taken: 0, has_ended: false, texts: receiver })
    }

    /// The next text, if it has been read by now. One without an id gets its place in the file, from 1.
    pub fn take(&mut self) -> Result<Option<Text>> {
        match self.texts.try_recv() {
            Ok(text) => {
                let mut text = text?;
                self.taken += 1;
                self.has_ended = self.count == Some(self.taken);
                text.id.get_or_insert_with(|| self.taken.to_string());
                Ok(Some(text))
            }
            Err(cause) => {
                self.has_ended |= cause == TryRecvError::Disconnected;
                Ok(None)
            }
        }
    }
}

fn without_blanks(texts: impl Iterator<Item = Result<Text>>) -> impl Iterator<Item = Result<Text>> {
    texts.filter(|text| !text.as_ref().is_ok_and(|text| text.text.trim().is_empty()))
}

fn count(texts: Texts) -> Result<Option<usize>> {
    let began = Instant::now();
    let mut count = 0;
    for text in without_blanks(texts) {
        text?;
        count += 1;
        if began.elapsed() > COUNTING_LIMIT {
            return Ok(None);
        }
    }
    Ok(Some(count))
}
