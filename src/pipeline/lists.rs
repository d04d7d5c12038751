//! Keeps the knowledge base up with its files and its topic. What is broken keeps its last good rows.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::{Mutex, MutexGuard};
use tracing::{error, info};

use super::follower::{Follower, Progress, Table};
use super::{RoleContext, spawn};
use crate::kafka::Record;
use crate::kb::{self, KnowledgeBase, List, ListFile, Row, SharedKb};
use crate::runtime::metrics::{self, METRICS};
use crate::settings;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// A topic that never pauses is taken up this often.
const LONGEST_BURST: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Lists {
    pub kb: SharedKb,
    sources: Arc<Mutex<Sources>>,
    topic: Option<Arc<Progress>>,
}

#[derive(Default)]
struct Sources {
    files: Vec<WatchedFile>,
    topic: List,
    ignore_case: bool,
}

impl Lists {
    /// At first there is no last good version, so any file that is broken is an error.
    pub fn load(settings: &settings::Kb) -> Result<Self> {
        let files = settings.files.iter().map(WatchedFile::open).collect::<Result<_>>()?;
        let sources = Sources { files, ignore_case: settings.ignore_case, ..Sources::default() };
        let lists = Self { sources: Arc::new(sources.into()), ..Self::default() };
        let built = lists.rebuild(&lists.sources());
        built.map(|()| lists)
    }

    /// Until `duty` is told to stop.
    pub fn watch(&mut self, duty: &RoleContext) -> Result<()> {
        let (lists, watching) = (self.clone(), duty.clone());
        spawn("lists", move || {
            // Never dropped, so that a crash shows as a hung disk does.
            std::mem::forget(watching.health.watch("the watch on the lists"));
            while !watching.stopping() {
                watching.sleep(LOOK_EVERY);
                lists.look_at_the_files();
            }
        })?;
        let (topic, lists) = (&duty.settings.topics.kb, self.clone());
        if !topic.is_empty() {
            let table = move || Edits { lists: lists.clone(), rows: TopicRows::default(), since: Some(Instant::now()) };
            self.topic = Some(Follower::start(duty, topic, table)?.progress);
        }
        Ok(())
    }

    pub fn wait_for_the_topic(&self, duty: &RoleContext) {
        self.topic.iter().for_each(|topic| topic.wait_to_catch_up(duty));
    }

    fn sources(&self) -> MutexGuard<'_, Sources> {
        self.sources.lock()
    }

    fn look_at_the_files(&self) {
        let mut sources = self.sources();
        if sources.files.iter_mut().map(WatchedFile::refresh).filter(|&has_changed| has_changed).count() > 0 {
            self.rebuild(&sources).unwrap_or_else(report);
        }
        METRICS
            .kb_broken
            .with_label_values(&["files"])
            .set(sources.files.iter().filter(|one| one.is_broken).count() as i64);
    }

    fn rebuild(&self, Sources { files, topic, ignore_case }: &Sources) -> Result<()> {
        let kb = KnowledgeBase::join(files.iter().flat_map(|file| &file.lists), topic, *ignore_case)?;
        let (version, names) = (kb.version().map(String::from), kb.names());
        if version.as_deref() != self.kb.current().version() {
            self.kb.replace(kb);
            info!("the knowledge base has {names} names, as version {}", version.as_deref().unwrap_or("none"));
            metrics::set_version(&METRICS.kb, version.as_deref());
            METRICS.kb_names.set(names as i64);
        }
        Ok(())
    }
}

fn report(error: anyhow::Error) {
    error!("{error:#}; the last good version stays in use");
}

struct WatchedFile {
    file: ListFile,
    lists: Vec<List>,
    /// As of the last reading, and of the last look.
    read: Stamp,
    seen: Stamp,
    is_broken: bool,
}

/// What changes with a file's content, also where an editor or Kubernetes puts another file in its place.
type Stamp = Option<(u64, u64, [i64; 4])>;

fn stamp(file: &ListFile) -> Stamp {
    let facts = file.path.metadata().ok().filter(|facts| facts.is_file())?;
    Some((facts.ino(), facts.len(), [facts.mtime(), facts.mtime_nsec(), facts.ctime(), facts.ctime_nsec()]))
}

impl WatchedFile {
    fn open(file: &ListFile) -> Result<Self> {
        let read = stamp(file);
        Ok(Self { file: file.clone(), lists: file.read()?, read, seen: read, is_broken: false })
    }

    /// Whether it has new rows. A file that is still being written is left until it has been still for a look.
    fn refresh(&mut self) -> bool {
        let now = stamp(&self.file);
        if std::mem::replace(&mut self.seen, now) != now || self.read == now {
            return false;
        }
        let outcome = self.file.read();
        if stamp(&self.file) != now {
            return false;
        }
        (self.read, self.is_broken) = (now, outcome.is_err());
        outcome.map(|lists| self.lists = lists).map_err(report).is_ok()
    }
}

/// What the kb topic holds, by key.
#[derive(Default)]
pub struct TopicRows {
    rows: BTreeMap<Vec<u8>, (i64, List)>,
    /// The keys whose latest record was refused, with its offset and the reason.
    pub refused: BTreeMap<Vec<u8>, (i64, String)>,
}

impl TopicRows {
    pub fn apply(&mut self, record: &Record) -> Result<()> {
        let key = record.key.clone().context("it has no key")?;
        let row = record.value.as_deref().map(kb::read_row).transpose();
        let row =
            row.inspect_err(|error| _ = self.refused.insert(key.clone(), (record.offset, format!("{error:#}"))))?;
        self.refused.remove(&key);
        match row {
            Some(row) => self.rows.insert(key, (record.offset, row)),
            None => self.rows.remove(&key),
        };
        Ok(())
    }

    pub fn list(&self, topic: &str) -> Result<List> {
        let mut list = List::new(topic, "offset");
        for (offset, rows) in self.rows.values() {
            rows.rows().try_for_each(|row| list.add(Row { number: usize::try_from(*offset)?, ..row }))?;
        }
        Ok(list)
    }
}

struct Edits {
    lists: Lists,
    rows: TopicRows,
    /// When the first of those came that are not yet in use.
    since: Option<Instant>,
}

impl Table for Edits {
    fn apply(&mut self, record: &Record) -> Result<()> {
        self.since.get_or_insert_with(Instant::now);
        self.rows.apply(record)
    }

    fn settle(&mut self, is_pause: bool) {
        if self.since.take_if(|since| is_pause || since.elapsed() > LONGEST_BURST).is_none() {
            return;
        }
        METRICS.kb_broken.with_label_values(&["topic"]).set(self.rows.refused.len() as i64);
        let mut sources = self.lists.sources();
        match self.rows.list("the kb topic") {
            Ok(list) if list.is_empty() && sources.topic.is_empty() => {}
            Ok(list) => {
                sources.topic = list;
                self.lists.rebuild(&sources).unwrap_or_else(report);
            }
            Err(error) => report(error),
        }
    }
}
