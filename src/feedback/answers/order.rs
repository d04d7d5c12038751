//! Kafka orders a user's answers on one result only. Those on repeats of a text may arrive in any order.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::feedback::rules::name_key;
use crate::records::TextKey;
use crate::text::ByteSpan;

const MOST_KEPT: usize = 100_000;

/// For each text, span and user: when their last answer on it was sent, and on which result. Retractions count too.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LatestAnswers(BTreeMap<u64, (i64, u64)>);

impl LatestAnswers {
    /// Takes note of an answer, unless a later one has overtaken it. Whether it did.
    pub fn admit(&mut self, (text, span, user): (&str, ByteSpan, &str), result_id: &str, sent_ms: i64) -> bool {
        let key = xxh3_64(format!("{} {} {} {user}", TextKey::of(text), span.start, span.end).as_bytes());
        self.admit_under(key, result_id, sent_ms)
    }

    /// The same among a user's rules on one name and their retractions.
    pub fn admit_rule(&mut self, (name, user): (&str, &str), result_id: &str, sent_ms: i64) -> bool {
        self.admit_under(xxh3_64(format!("rule {} {user}", name_key(name)).as_bytes()), result_id, sent_ms)
    }

    fn admit_under(&mut self, key: u64, result_id: &str, sent_ms: i64) -> bool {
        let result = xxh3_64(result_id.as_bytes());
        if self.0.get(&key).is_some_and(|&(last_ms, last_result)| last_result != result && last_ms > sent_ms) {
            return false;
        }
        self.0.insert(key, (sent_ms, result));
        if self.0.len() > MOST_KEPT {
            let mut by_age: Vec<_> = self.0.iter().map(|(&key, &(sent_ms, _))| (sent_ms, key)).collect();
            by_age.sort_unstable();
            by_age[..MOST_KEPT / 10].iter().for_each(|(_, key)| _ = self.0.remove(key));
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_orders_one_users_answers_on_different_results_and_arrival_those_on_one() {
        let mut latest = LatestAnswers::default();
        let sent = [("ann", "second", 20), ("ann", "first", 10), ("bo", "first", 10), ("ann", "second", 5)];
        let admit = |(user, result, ms)| latest.admit(("Ada", ByteSpan { start: 0, end: 3 }, user), result, ms);
        assert_eq!(sent.map(admit), [true, false, true, true]);
    }
}
