//! The latest results, within a limit on memory.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::archive::Erasures;
use crate::records::{TagResult, TextKey};

pub struct RecentText {
    pub result: TagResult,
    /// Of its text, or of its id if it has none.
    pub key: TextKey,
    /// Its place on the topic of results.
    pub partition: i32,
    pub offset: i64,
}

impl RecentText {
    pub fn new(result: TagResult, partition: i32, offset: i64) -> Self {
        Self { key: TextKey::of(result.text.as_ref().unwrap_or(&result.id)), result, partition, offset }
    }

    /// Empty if results come without their texts.
    pub fn text(&self) -> &str {
        self.result.text.as_deref().unwrap_or_default()
    }
}

pub struct RecentTexts {
    /// Oldest first, each with its size.
    texts: VecDeque<(Arc<RecentText>, usize)>,
    bytes: usize,
    /// By id, those that somebody has open. They outstay the others.
    pinned: HashMap<String, Arc<RecentText>>,
    /// How many there have been.
    pub count: u64,
    /// Tells this count from that of another process.
    pub epoch: u32,
    /// The topic has results that are not among these.
    pub has_left_out: bool,
    /// How many requests to forget they have been through.
    pub erasures: usize,
}

impl Default for RecentTexts {
    fn default() -> Self {
        let (texts, pinned) = Default::default();
        Self { texts, bytes: 0, pinned, count: 0, epoch: rand::random(), has_left_out: false, erasures: 0 }
    }
}

impl RecentTexts {
    pub const MOST: usize = 5000;
    pub const MOST_BYTES: usize = 32 << 20;

    pub fn add(&mut self, text: RecentText, bytes: usize) {
        self.count += 1;
        self.bytes += bytes;
        self.texts.push_back((text.into(), bytes));
        while self.texts.len() > Self::MOST || (self.texts.len() > 1 && self.bytes > Self::MOST_BYTES) {
            self.bytes -= self.texts.pop_front().map_or(0, |(_, bytes)| bytes);
            self.has_left_out = true;
        }
    }

    pub fn len(&self) -> usize {
        self.texts.len()
    }

    pub fn forget(&mut self, erasures: &Erasures) {
        if std::mem::replace(&mut self.erasures, erasures.requests().len()) != self.erasures {
            self.texts.retain(|(text, _)| !erasures.cover_message(&text.result.id));
            self.pinned.retain(|id, _| !erasures.cover_message(id));
            self.bytes = self.texts.iter().map(|(_, bytes)| bytes).sum();
        }
    }

    /// Up to `most` texts and about `bytes` of their records, the newest first.
    pub fn latest(&self, most: usize, bytes: usize) -> Vec<Arc<RecentText>> {
        let mut taken = 0;
        let has_room = |(_, size): &&(_, usize)| {
            taken += size;
            taken - size < bytes
        };
        self.texts.iter().rev().take(most).take_while(has_room).map(|(text, _)| text.clone()).collect()
    }

    /// The newest first, and last the pinned ones that are older. A text may come twice.
    pub fn all(&self) -> Vec<Arc<RecentText>> {
        self.texts.iter().rev().map(|(text, _)| text).chain(self.pinned.values()).cloned().collect()
    }

    pub fn find(&self, result_id: &str) -> Option<Arc<RecentText>> {
        let recent = || self.texts.iter().rev().map(|(text, _)| text).find(|text| text.result.id == result_id);
        self.pinned.get(result_id).or_else(recent).cloned()
    }

    /// In place of those that were pinned.
    pub fn pin(&mut self, texts: impl IntoIterator<Item = Arc<RecentText>>) {
        self.pinned = texts.into_iter().map(|text| (text.result.id.clone(), text)).collect();
    }
}
