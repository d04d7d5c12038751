//! Notices a topic that was deleted and created again, in which librdkafka would read on at the old offsets.
//!
//! Only its debug log tells of the new id in time: that comes through the same queue as the records, and so before
//! any of the new topic's. Asking the broker, for the id or for a record read earlier, leaves a gap in which new
//! records are taken and committed. Tests on Apache Kafka fail if a release of librdkafka changes the line.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::kafka::TopicReplaced;

/// The value of the `debug` property under which ids are logged.
pub const DEBUG_CONTEXT: &str = "metadata";
/// And that under which the versions of a broker's requests are.
pub const VERSIONS_CONTEXT: &str = "feature";
/// Of the Metadata request, in Kafka 2.8.
const FIRST_VERSION_WITH_IDS: u32 = 10;

/// Whether this line of the log is about a broker that has no ids for its topics.
pub fn shows_a_broker_without(line: &str) -> bool {
    let newest = || line.split_once("ApiKey Metadata (3) Versions ")?.1.split_once("..")?.1.trim().parse::<u32>().ok();
    newest().is_some_and(|version| version < FIRST_VERSION_WITH_IDS)
}

#[derive(Default)]
pub struct TopicIds {
    ids: Mutex<BTreeMap<String, String>>,
    replaced: OnceLock<String>,
}

impl TopicIds {
    pub fn read_log(&self, line: &str) {
        let Some((topic, id)) = topic_and_id(line) else { return };
        let known = self.ids.lock().insert(topic.into(), id.into());
        if known.is_some_and(|known| known != id) {
            self.replaced.get_or_init(|| topic.into());
        }
    }

    pub fn check(&self) -> Result<(), TopicReplaced> {
        self.replaced.get().map_or(Ok(()), |topic| Err(TopicReplaced(topic.clone())))
    }
}

fn topic_and_id(line: &str) -> Option<(&str, &str)> {
    let (topic, change) = line.split_once("Topic ")?.1.split_once(" changed id from ")?;
    Some((topic, change.split_once(" to ")?.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_second_id_of_the_same_topic_counts() {
        let ids = TopicIds::default();
        for (topic, id) in [("news", "a1"), ("posts", "b2"), ("news", "a1")] {
            ids.read_log(&format!("[thrd:main]: Topic {topic} changed id from AAAA to {id}"));
        }
        assert!(ids.check().is_ok());
        ids.read_log("[thrd:main]: Topic news changed id from a1 to c3");
        assert_eq!(ids.check().unwrap_err().0, "news");
    }
}
