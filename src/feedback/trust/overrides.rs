//! What an operator has decided about users. It lies in the model store, and holds only hashes of their names.

use std::path::Path;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::model::ModelStore;
use crate::records::IdHash;
use crate::store::durable;

const FILE: &str = "users.json";
const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UserStatus {
    /// The user's own answers decide.
    #[default]
    Estimated,
    SetAside,
    Trusted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overrides {
    users: Vec<Override>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Override {
    user: IdHash,
    status: UserStatus,
    time: DateTime<Utc>,
}

impl Overrides {
    pub fn read(store: &ModelStore) -> Result<Self> {
        Ok(store.store().read_versioned(FILE, FORMAT)?.unwrap_or_default())
    }

    /// `location` is that of a model store, which need not exist.
    pub fn of_the_pipeline(location: &Path) -> Result<Self> {
        Self::read(&ModelStore::open(location)?)
    }

    pub fn write(store: &ModelStore, users: &[String], status: UserStatus) -> Result<()> {
        let _lock = store.lock()?;
        let mut overrides = Self::read(store)?;
        users.iter().for_each(|user| overrides.set(user, status));
        store.store().write(FILE, &durable::versioned(FORMAT, &overrides)?[..])
    }

    pub fn set(&mut self, user: &str, status: UserStatus) {
        let (user, time) = (IdHash::of(user), Utc::now());
        self.users.retain(|earlier| earlier.user != user);
        self.users.push(Override { user, status, time });
    }

    fn of(&self, user: &str) -> Option<&Override> {
        let user = IdHash::of(user);
        self.users.iter().find(|one| one.user == user)
    }

    pub fn status(&self, user: &str) -> UserStatus {
        self.of(user).map(|one| one.status).unwrap_or_default()
    }

    /// Whether the operator has restored or trusted `user` since then.
    pub fn has_restored(&self, user: &str, since: DateTime<Utc>) -> bool {
        self.of(user).is_some_and(|one| one.status != UserStatus::SetAside && one.time >= since)
    }
}
