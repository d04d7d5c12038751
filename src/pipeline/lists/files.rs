//! A list file that is read again when it changes.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tracing::info;

use super::doubt::{self, Edit};
use super::{LastGood, report};
use crate::kb::{List, ListFile};
use crate::runtime::clock::Timer;

pub struct WatchedFile {
    file: ListFile,
    last_good: LastGood,
    believed: Vec<List>,
    doubted: Option<Doubted>,
    /// Until the knowledge base has taken `believed`: their content, and the rows before them.
    on_trial: Option<(Bytes, Vec<List>)>,
    pub is_broken: bool,
    /// The last try met an error of the disk, which may pass.
    is_unreadable: bool,
    last_read: Option<FileVersion>,
    last_seen: Option<FileVersion>,
}

/// An edit that may be half written. Only its new names are in use.
struct Doubted {
    content: Bytes,
    lists: Vec<List>,
    additions: List,
    since: Timer,
    wait: Duration,
}

/// What changes with a file's content, also where an editor or Kubernetes puts another file in its place.
#[derive(Clone, Copy, PartialEq)]
struct FileVersion {
    inode: u64,
    length: u64,
    times: [i64; 4],
}

impl FileVersion {
    fn of(file: &ListFile) -> Option<Self> {
        let metadata = file.path.metadata().ok().filter(|metadata| metadata.is_file())?;
        let times = [metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()];
        Some(Self { inode: metadata.ino(), length: metadata.len(), times })
    }
}

impl WatchedFile {
    /// It fails only if the file is broken and has never been good.
    pub fn open(file: &ListFile, last_good: &LastGood) -> Result<Self> {
        let version = FileVersion::of(file);
        let mut watched = Self {
            file: file.clone(),
            last_good: last_good.clone(),
            believed: Vec::new(),
            doubted: None,
            on_trial: None,
            is_broken: false,
            is_unreadable: false,
            last_read: version,
            last_seen: version,
        };
        match file.content().and_then(|content| Ok((file.parse_with_lints(content.clone())?, content))) {
            Ok((lists, content)) => {
                watched.believed = watched.copy_before_a_cut(&lists, &content).unwrap_or_default();
                watched.consider(lists, content)?;
            }
            Err(error) => {
                let Some(lists) = watched.copy().and_then(|copy| file.parse(copy).ok()) else { return Err(error) };
                report(error);
                (watched.believed, watched.is_broken, watched.is_unreadable) = (lists, true, true);
            }
        }
        Ok(watched)
    }

    pub fn lists(&self) -> impl Iterator<Item = &List> {
        self.believed.iter().chain(self.doubted.iter().map(|doubted| &doubted.additions))
    }

    /// Whether it has new rows. A file that is still being written is left until two calls find it the same.
    pub fn refresh(&mut self) -> bool {
        let version = FileVersion::of(&self.file);
        if std::mem::replace(&mut self.last_seen, version) != version {
            return false;
        }
        if self.last_read == version && !self.is_unreadable {
            return self.believe_if_due();
        }
        let content = self.file.content();
        if FileVersion::of(&self.file) != version {
            return false;
        }
        let is_news = self.last_read != version || !self.is_broken;
        (self.last_read, self.is_unreadable) = (version, content.is_err());
        let outcome = content.and_then(|content| self.consider(self.file.parse_with_lints(content.clone())?, content));
        self.is_broken = outcome.is_err();
        if let Err(error) = outcome
            && is_news
        {
            report(error);
        }
        !self.is_broken
    }

    fn consider(&mut self, lists: Vec<List>, content: Bytes) -> Result<()> {
        let edit = Edit { old: &self.believed, new: &lists, ends_mid_line: ListFile::ends_mid_line(&content) };
        match edit.doubt() {
            Some(wait) => {
                if wait == doubt::LONG {
                    let (path, seconds) = (self.file.path.display(), wait.as_secs());
                    info!("{path} may be half written: only its new names count until it has stood for {seconds} s");
                }
                let additions = edit.additions()?;
                self.doubted = Some(Doubted { content, lists, additions, since: Timer::start(), wait });
            }
            None => self.believe(lists, content),
        }
        Ok(())
    }

    fn believe_if_due(&mut self) -> bool {
        let is_due = |doubted: &mut Doubted| !self.is_broken && doubted.since.elapsed() >= doubted.wait;
        let Some(Doubted { lists, content, .. }) = self.doubted.take_if(is_due) else { return false };
        self.believe(lists, content);
        true
    }

    fn believe(&mut self, lists: Vec<List>, content: Bytes) {
        self.on_trial = Some((content, std::mem::replace(&mut self.believed, lists)));
        self.doubted = None;
    }

    /// The knowledge base has taken its rows.
    pub fn confirm(&mut self) {
        if let Some((content, _)) = self.on_trial.take() {
            self.last_good.save(&self.source(), content);
        }
    }

    /// Goes back to the last good rows, if it has newer ones. At the start those are the copy's.
    pub fn reject(&mut self) {
        self.is_broken |= self.doubted.take().is_some();
        let Some((content, earlier)) = self.on_trial.take() else { return };
        let copy = || self.copy().filter(|copy| *copy != content).and_then(|copy| self.file.parse(copy).ok());
        if let Some(good) = if earlier.is_empty() { copy() } else { Some(earlier) } {
            (self.believed, self.is_broken) = (good, true);
        }
    }

    fn source(&self) -> String {
        std::path::absolute(&self.file.path).unwrap_or_else(|_| self.file.path.clone()).display().to_string()
    }

    fn copy(&self) -> Option<Bytes> {
        self.last_good.read(&self.source()).inspect_err(|error| info!("{error:#}")).ok()?
    }

    /// The last good rows, if the file has only just been written and looks cut short.
    fn copy_before_a_cut(&self, lists: &[List], content: &[u8]) -> Option<Vec<List>> {
        let age = self.file.path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
        let copy = (age < doubt::LONG).then(|| self.copy())??;
        let ends_mid_line = ListFile::ends_mid_line(content);
        if copy == content || !(ends_mid_line || copy.starts_with(content)) {
            return None;
        }
        let old = self.file.parse(copy).ok()?;
        (Edit { old: &old, new: lists, ends_mid_line }.doubt() == Some(doubt::LONG)).then_some(old)
    }
}
