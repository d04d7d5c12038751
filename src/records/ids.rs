//! Ids that are the same on a retry, and that say where to look for their record.
//!
//! A result's is `<milliseconds in hex>-<hash>`; an entity's is `<result's id>.<start>.<end>.<hash of the list shown>`.
//! Answers name ids long after they were written, so a new layout must keep reading this one.

use chrono::{DateTime, Utc};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::{Ask, Source};
use crate::text::CodePointSpan;

pub fn result_id(source: &Source, time: DateTime<Utc>, text: &str) -> String {
    let milliseconds = time.timestamp_millis();
    let identity = joined([
        source.topic.as_bytes(),
        &source.partition.to_le_bytes(),
        &source.offset.to_le_bytes(),
        &milliseconds.to_le_bytes(),
        text.as_bytes(),
    ]);
    format!("{milliseconds:011x}-{:032x}", xxh3_128(&identity))
}

pub fn entity_id(result_id: &str, span: CodePointSpan, ask: &Ask) -> String {
    let types = ask.types.iter().map(|asked| asked.r#type.as_bytes());
    let shown = joined([ask.policy.as_str().as_bytes()].into_iter().chain(types));
    format!("{result_id}.{}.{}.{:08x}", span.start, span.end, xxh3_64(&shown) as u32)
}

/// The time of the result with this id, or `None` if the id is not one of ours.
pub fn event_time(result_id: &str) -> Option<DateTime<Utc>> {
    let (time, hash) = result_id.split_once('-')?;
    if !is_hex(time) || !is_hex(hash) || hash.len() != 32 {
        return None;
    }
    DateTime::from_timestamp_millis(u64::from_str_radix(time, 16).ok()?.cast_signed())
}

/// The result's id and the span of the entity with this id, or `None` if the id is not one of ours.
pub fn entity_place(entity_id: &str) -> Option<(&str, CodePointSpan)> {
    let mut parts = entity_id.splitn(4, '.');
    let (result_id, start, end, shown) = (parts.next()?, parts.next()?, parts.next()?, parts.next()?);
    let span = CodePointSpan { start: start.parse().ok()?, end: end.parse().ok()? };
    let valid = event_time(result_id).is_some() && span.start < span.end && is_hex(shown) && shown.len() == 8;
    valid.then_some((result_id, span))
}

/// Each part follows its length, so that no two lists of parts give the same bytes.
fn joined<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    for part in parts {
        bytes.extend_from_slice(&(part.len() as u64).to_le_bytes());
        bytes.extend_from_slice(part);
    }
    bytes
}

fn is_hex(digits: &str) -> bool {
    digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::records::{Asked, Policy};

    fn id(topic: &str, partition: i32, offset: i64, milliseconds: i64, text: &str) -> String {
        let source = Source { topic: topic.into(), partition, offset, id: None };
        result_id(&source, DateTime::from_timestamp_millis(milliseconds).unwrap(), text)
    }

    fn ask(policy: Policy, types: &[&str]) -> Ask {
        Ask { policy, types: types.iter().map(|&name| Asked { r#type: name.into(), propensity: 1.0 }).collect() }
    }

    #[test]
    fn a_results_id_depends_on_place_time_and_text() {
        let ids = [
            id("a", 0, 0, 0, "x"),
            id("b", 0, 0, 0, "x"),
            id("a", 1, 0, 0, "x"),
            id("a", 0, 1, 0, "x"),
            id("a", 0, 0, 1, "x"),
            id("a", 0, 0, 0, "y"),
        ];
        assert_eq!(ids.iter().collect::<HashSet<_>>().len(), ids.len());
        assert_eq!(ids[0], id("a", 0, 0, 0, "x"));
    }

    #[test]
    fn an_entitys_id_depends_on_the_list_shown() {
        let span = CodePointSpan { start: 2, end: 5 };
        let lists = [
            ask(Policy::Top, &["A", "B"]),
            ask(Policy::Top, &["B", "A"]),
            ask(Policy::Top, &["AB"]),
            ask(Policy::Uniform, &["A", "B"]),
        ];
        assert_eq!(lists.iter().map(|list| entity_id("r", span, list)).collect::<HashSet<_>>().len(), lists.len());
    }

    #[test]
    fn ids_tell_their_time_and_place() {
        for milliseconds in [0, -1, 1_772_357_400_123] {
            let result = id("a", 0, 7, milliseconds, "x");
            assert_eq!(event_time(&result).unwrap().timestamp_millis(), milliseconds);
            let span = CodePointSpan { start: 11, end: 17 };
            let entity = entity_id(&result, span, &ask(Policy::Top, &["A"]));
            assert_eq!(entity_place(&entity), Some((result.as_str(), span)));
            assert_eq!((event_time(&entity), entity_place(&result)), (None, None));
        }
    }

    #[test]
    fn foreign_ids_tell_nothing() {
        let far_future = format!("7fffffffffffffff-{:032x}", 1);
        for id in ["", "-", "12-ab", "a.1.2.00000000", "…", &far_future] {
            assert_eq!((event_time(id), entity_place(id)), (None, None), "{id}");
        }
    }
}
