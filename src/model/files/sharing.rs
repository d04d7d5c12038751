//! Which earlier shards a new folder may share.
//!
//! On a disk, damage to a shared file reaches every folder that has it. So a version never shares with the one before
//! it, which is its fallback. Only shards that this process wrote are shared, so old damage is never passed on.

use std::mem::replace;

use super::shards::ShardKeys;

#[derive(Default)]
pub struct RecentShards {
    versions: LastTwo,
    /// Two, since the learner's checkpoints and the student's alternate.
    checkpoints: LastTwo,
}

#[derive(Default)]
struct LastTwo {
    last: ShardKeys,
    before_last: ShardKeys,
}

impl LastTwo {
    fn push(&mut self, shards: ShardKeys) {
        self.before_last = replace(&mut self.last, shards);
    }
}

impl RecentShards {
    pub fn add_version(&mut self, shards: ShardKeys) {
        self.versions.push(shards);
    }

    pub fn add_checkpoint(&mut self, shards: ShardKeys) {
        self.checkpoints.push(shards);
    }

    pub fn for_version(&self) -> ShardKeys {
        self.versions.before_last.clone()
    }

    /// A version is the moving average of the checkpoint that follows it. It is shared only if it has a fallback, or
    /// one damaged file could leave the trainer nothing to start from.
    pub fn for_checkpoint(&self) -> ShardKeys {
        let has_a_fallback = !self.versions.before_last.is_empty();
        let mut shards = if has_a_fallback { self.versions.last.clone() } else { ShardKeys::new() };
        shards.extend(self.checkpoints.before_last.clone());
        shards.extend(self.checkpoints.last.clone());
        shards
    }
}
