//! A request to forget messages, or users' answers. It is kept for good, and so holds only hashes of their ids.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Erasure {
    pub id: String,
    /// A user's answers from after it count again.
    pub time: DateTime<Utc>,
    pub messages: BTreeSet<IdHash>,
    pub users: BTreeSet<IdHash>,
}

/// Stored requests hold these, so the hash cannot change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct IdHash(u64);

impl IdHash {
    pub fn of(id: &str) -> Self {
        Self(xxh3_64(id.as_bytes()))
    }
}

impl Erasure {
    pub fn new(messages: &BTreeSet<String>, users: &BTreeSet<String>) -> Self {
        let hashes = |ids: &BTreeSet<String>| ids.iter().map(|id| IdHash::of(id)).collect();
        let id = format!("{:016x}", rand::random::<u64>());
        Self { id, time: Utc::now(), messages: hashes(messages), users: hashes(users) }
    }

    pub fn names_message(&self, result_id: &str) -> bool {
        self.messages.contains(&IdHash::of(result_id))
    }

    /// Answers without a user are those of the empty name.
    pub fn names_user(&self, user: &str) -> bool {
        self.users.contains(&IdHash::of(user))
    }
}
