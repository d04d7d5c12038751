//! Audited texts in the model store, each in a file that is never changed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::feedback::{Overrides, UserStatus};
use crate::model::ModelStore;
use crate::records::{Erasure, Source, TextKey, check_type};
use crate::store::{Store, durable, is_outage};
use crate::text::corpus::Labelled;
use crate::text::{CodePointSpan, Offsets};

const FOLDER: &str = "audits";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Audit {
    /// The id of the result that was shown.
    pub result: String,
    pub source: Source,
    pub user: String,
    pub time: DateTime<Utc>,
    pub text: String,
    /// All that it has.
    pub entities: Vec<AuditedEntity>,
}

/// In code points.
#[derive(Serialize, Deserialize)]
pub struct AuditedEntity {
    pub start: usize,
    pub end: usize,
    pub r#type: String,
}

impl Audit {
    /// Fails if the entities do not fit the text, or overlap.
    pub fn labelled(&self) -> Result<Labelled> {
        let (offsets, mut entities) = (Offsets::new(&self.text), Vec::new());
        for &AuditedEntity { start, end, ref r#type } in &self.entities {
            check_type("a type", r#type)?;
            let span = offsets.bytes(CodePointSpan { start, end });
            entities
                .push((span.with_context(|| format!("the text has no span from {start} to {end}"))?, r#type.clone()));
        }
        entities.sort();
        ensure!(entities.windows(2).all(|pair| !pair[0].0.overlaps(pair[1].0)), "two entities overlap");
        Ok(Labelled { text: self.text.clone(), entities })
    }
}

pub struct Audits {
    store: Store,
    /// By name. None for one that is damaged.
    files: BTreeMap<String, Option<(Audit, Labelled)>>,
}

impl Audits {
    /// Empty until [`Self::refresh`].
    pub fn new(models: &ModelStore) -> Self {
        Self { store: models.store().clone(), files: BTreeMap::new() }
    }

    pub fn read(models: &ModelStore) -> Result<Self> {
        let mut audits = Self::new(models);
        audits.refresh().map(|()| audits)
    }

    pub fn refresh(&mut self) -> Result<()> {
        let entries = self.store.list(FOLDER)?.into_iter().filter(|entry| !entry.is_unfinished() && !entry.is_folder);
        let names = BTreeSet::from_iter(entries.map(|entry| format!("{FOLDER}/{}", entry.name)));
        self.files.retain(|name, _| names.contains(name));
        for name in names {
            if !self.files.contains_key(&name) {
                let file = match self.read_file(&name) {
                    Err(error) if is_outage(&error) => return Err(error),
                    file => file.inspect_err(|error| tracing::warn!("an audit is left out: {error:#}")).ok().flatten(),
                };
                self.files.insert(name, file);
            }
        }
        Ok(())
    }

    fn read_file(&self, name: &str) -> Result<Option<(Audit, Labelled)>> {
        let Some(audit) = self.store.read_versioned::<Audit>(name, FORMAT)? else { return Ok(None) };
        let labelled = audit.labelled().with_context(|| self.store.place(name))?;
        Ok(Some((audit, labelled)))
    }

    /// Of several audits of one text, the latest counts.
    pub fn add(&self, audit: &Audit) -> Result<()> {
        let name = format!("{FOLDER}/{}-{}.json", TextKey::of(&audit.text), self.store.token());
        self.store.write(&name, &durable::versioned(FORMAT, audit)?[..])
    }

    pub fn texts(&self) -> BTreeSet<TextKey> {
        self.all().map(|audit| TextKey::of(&audit.text)).collect()
    }

    /// The latest first, without those of users who are set aside.
    pub fn gold(&self, overrides: &Overrides) -> Vec<Labelled> {
        let mut all = Vec::from_iter(self.files.values().flatten());
        all.sort_by_key(|(audit, _)| Reverse(audit.time));
        let mut seen = BTreeSet::new();
        all.retain(|(audit, _)| overrides.status(&audit.user) != UserStatus::SetAside && seen.insert(&audit.text));
        all.into_iter().map(|(_, labelled)| labelled.clone()).collect()
    }

    pub fn all(&self) -> impl Iterator<Item = &Audit> {
        self.files.values().flatten().map(|(audit, _)| audit)
    }

    /// Where the damaged files are.
    pub fn unreadable(&self) -> Vec<String> {
        self.files.iter().filter(|(_, file)| file.is_none()).map(|(name, _)| self.store.place(name)).collect()
    }

    /// The files that `erasure` names.
    pub fn named_by(&self, erasure: &Erasure) -> Vec<&str> {
        let is_named =
            |(audit, _): &(Audit, _)| erasure.names_message(&audit.result) || erasure.names_user(&audit.user);
        self.files.iter().filter(|(_, file)| file.as_ref().is_some_and(is_named)).map(|(name, _)| &**name).collect()
    }

    /// Returns how many there were.
    pub fn erase(&self, erasure: &Erasure) -> Result<usize> {
        let names = self.named_by(erasure);
        names.iter().try_for_each(|name| self.store.remove(name))?;
        Ok(names.len())
    }
}
