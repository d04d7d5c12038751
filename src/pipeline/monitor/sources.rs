//! The topics that the console follows, each with the view that is made of it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use super::tail::Tail;
use super::watch::Source;
use crate::archive::{Archive, Erasures};
use crate::feedback::Overrides;
use crate::kafka::Record;
use crate::kb;
use crate::model::ModelStore;
use crate::pipeline::RoleContext;
use crate::pipeline::dead_letters::ErrorHeaders;
use crate::pipeline::parse::{SeenIds, parse_answer, parse_result};
use crate::review::{RecentAnswers, RecentText, RecentTexts};
use crate::runtime::clock::Throttle;
use crate::tag::CorrectedTexts;

/// Of a topic that stays faster than this, the rest is skipped.
const RESULTS_PER_UPDATE: usize = 100;

/// The requests to forget, which must be known before anything is shown.
struct Forgotten {
    context: RoleContext,
    erasures: Option<Erasures>,
    check: Throttle,
}

impl Forgotten {
    fn new(context: &RoleContext) -> Self {
        Self { context: context.clone(), erasures: None, check: Throttle::seconds(1) }
    }

    /// Once they have been read, an outage of the archive leaves them as they are.
    fn current(&mut self) -> Result<&Erasures> {
        let mut erasures = match self.erasures.take() {
            Some(erasures) => erasures,
            None => Archive::open(&self.context.config.store.archive)
                .and_then(|archive| Erasures::read(&archive))
                .context("the console shows no texts until it knows which are forgotten")?,
        };
        if self.check.due() {
            erasures.refresh().ok();
        }
        Ok(self.erasures.insert(erasures))
    }
}

pub struct Results {
    tail: Tail,
    forgotten: Forgotten,
    /// How many offsets the next update may take. It grows while the topic is quiet, so that a burst is read whole.
    allowance: usize,
    record_bytes: Option<usize>,
}

fn mean_size(records: &[Record]) -> Option<usize> {
    records.iter().map(Record::size).sum::<usize>().checked_div(records.len())
}

impl Source for Results {
    type View = RecentTexts;
    const INTERVAL: Duration = Duration::from_millis(500);

    fn new(context: &RoleContext) -> Self {
        let tail = Tail::new(&context.kafka, &context.config.topics.entities);
        Self { tail, forgotten: Forgotten::new(context), allowance: usize::MAX, record_bytes: None }
    }

    fn update(&mut self, view: &Mutex<RecentTexts>) -> Result<bool> {
        let erasures = self.forgotten.current()?;
        view.lock().forget(erasures);
        if self.record_bytes.is_none() {
            self.record_bytes = mean_size(&self.tail.read(RESULTS_PER_UPDATE)?.records);
            self.tail.rewind();
        }
        let room = RecentTexts::MOST.min(RecentTexts::MOST_BYTES / self.record_bytes.unwrap_or(1));
        self.allowance = (self.allowance.saturating_add(RESULTS_PER_UPDATE)).min(room);
        let batch = self.tail.read(self.allowance)?;
        self.allowance = self.allowance.saturating_sub(batch.records.len());
        self.record_bytes = mean_size(&batch.records).or(self.record_bytes);
        view.lock().has_left_out |= batch.has_skipped;
        // One by one, since a result takes several times its record's memory.
        for record in batch.records {
            let result = parse_result(&record).ok().filter(|result| !result.is_change_without_text());
            if let Some(result) = result.filter(|result| !erasures.cover_message(&result.id)) {
                let ids: usize = result.entities.iter().map(|entity| entity.kb_ids.len()).sum();
                let text = RecentText::new(result, record.partition.number, record.offset);
                view.lock().add(text, record.size() + ids * size_of::<String>());
            }
        }
        Ok(true)
    }
}

pub struct Answers {
    tail: Tail,
    dead_letters: Tail,
    topic: String,
    forgotten: Forgotten,
    seen: SeenIds,
    models: Option<ModelStore>,
    overrides_check: Throttle,
}

impl Source for Answers {
    type View = RecentAnswers;
    const INTERVAL: Duration = Duration::from_millis(250);

    fn new(context: &RoleContext) -> Self {
        Self {
            tail: Tail::new(&context.kafka, &context.config.topics.feedback),
            dead_letters: Tail::new(&context.kafka, &context.config.topics.dead_letters),
            topic: context.config.topics.feedback.clone(),
            forgotten: Forgotten::new(context),
            seen: SeenIds::new(RecentAnswers::MOST, &[]),
            models: ModelStore::open(&context.config.store.models).ok(),
            overrides_check: Throttle::seconds(3),
        }
    }

    fn update(&mut self, view: &Mutex<RecentAnswers>) -> Result<bool> {
        let erasures = self.forgotten.current()?;
        let models = self.models.as_ref().filter(|_| self.overrides_check.due());
        let overrides = models.and_then(|models| Overrides::read(models).ok());
        // First, so that the answers which they name have been read too. The bar of problems reports a failure.
        let dead_letters = self.dead_letters.read(RESULTS_PER_UPDATE).unwrap_or_default().records;
        let batch = self.tail.read(RecentAnswers::MOST)?;
        let mut view = view.lock();
        overrides.into_iter().for_each(|overrides| view.overrides = overrides);
        view.forget(erasures);
        for record in &batch.records {
            let answer = parse_answer(record).ok().filter(|answer| !erasures.cover_answer(answer));
            if let Some(answer) = answer.filter(|answer| !self.seen.is_repeat(&answer.feedback)) {
                view.add(answer, record.size());
            }
        }
        for record in &dead_letters {
            let error = ErrorHeaders::split(record).filter(|(error, _)| error.partition.topic == self.topic);
            if let (Some((error, _)), Ok(answer)) = (error, parse_answer(record)) {
                view.remove(&answer.target.result_id, error.partition.number, error.offset);
            }
        }
        Ok(batch.is_complete)
    }
}

pub struct Corrections(Tail);

impl Source for Corrections {
    type View = CorrectedTexts;
    const INTERVAL: Duration = Duration::from_millis(500);

    fn new(context: &RoleContext) -> Self {
        Self(Tail::new(&context.kafka, &context.config.topics.corrections))
    }

    fn update(&mut self, view: &Mutex<CorrectedTexts>) -> Result<bool> {
        let batch = self.0.read(usize::MAX)?;
        let view = view.lock();
        // The taggers report the records that they refuse.
        batch.records.iter().for_each(|record| _ = view.apply(record.key.as_deref(), record.value.as_deref()));
        Ok(batch.is_complete)
    }
}

pub struct AddedNames {
    tail: Tail,
    forgotten: Forgotten,
}

/// A record of the kb topic.
#[derive(Clone, Serialize)]
pub struct AddedName {
    pub key: String,
    pub surface: String,
    pub r#type: String,
    pub id: Option<String>,
    /// None unless it came through the API with one.
    pub user: Option<String>,
    pub time: Option<DateTime<Utc>>,
    #[serde(skip)]
    pub row: Value,
}

impl Source for AddedNames {
    type View = BTreeMap<String, AddedName>;
    const INTERVAL: Duration = Duration::from_millis(500);

    fn new(context: &RoleContext) -> Self {
        Self { tail: Tail::new(&context.kafka, &context.config.topics.kb), forgotten: Forgotten::new(context) }
    }

    fn update(&mut self, view: &Mutex<Self::View>) -> Result<bool> {
        let (erasures, batch) = (self.forgotten.current()?, self.tail.read(usize::MAX)?);
        let mut view = view.lock();
        for record in &batch.records {
            let Some(key) = record.key.as_deref().and_then(|key| str::from_utf8(key).ok()) else { continue };
            match &record.value {
                Some(value) => view.extend(AddedName::of(key, value, record.timestamp).map(|name| (key.into(), name))),
                None => _ = view.remove(key),
            }
        }
        if !erasures.requests().is_empty() {
            for name in view.values_mut() {
                if name.user.take_if(|user| erasures.cover_user(user, name.time.unwrap_or_default())).is_some() {
                    name.row["added"] = json!({});
                }
            }
        }
        Ok(batch.is_complete)
    }
}

impl AddedName {
    /// None for a row that is refused, which leaves the last good one in place.
    fn of(key: &str, value: &[u8], timestamp: Option<i64>) -> Option<Self> {
        let json = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
        let (list, row) = (kb::read_row(value).ok()?, serde_json::from_slice::<Value>(json).ok()?);
        let first = list.rows().next()?;
        Some(Self {
            key: key.into(),
            surface: first.surface.into(),
            r#type: first.r#type.into(),
            id: (!first.id.is_empty()).then(|| first.id.into()),
            user: row["added"]["by"].as_str().map(Into::into),
            time: timestamp.and_then(DateTime::from_timestamp_millis),
            row,
        })
    }
}
