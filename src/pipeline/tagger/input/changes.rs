//! Updates and deletes, as Debezium marks them.

use serde_json::Value;

use super::InputOptions;
use crate::records::Op;
use crate::text::json::find;

/// Stands for a large value that an update has not touched.
pub const UNAVAILABLE: &str = "__debezium_unavailable_value";

/// Where an event says what it does. The pointer to its text tells.
pub struct ChangeMarks {
    /// If the text lies in an envelope's `after`, the pointer to its `op`.
    op: Option<String>,
    /// Whether Kafka Connect has put the event under `payload`, beside its schema.
    has_payload: bool,
}

impl ChangeMarks {
    pub fn new(options: &InputOptions) -> Self {
        let text = format!("{}/", options.text.first());
        let op = text.split_once("/after/").map(|(envelope, _)| format!("{envelope}/op"));
        Self { op, has_payload: text.starts_with("/payload/") }
    }

    pub fn op(&self, event: &Value) -> Option<Op> {
        if let Some(pointer) = &self.op {
            return from_letter(find(event, pointer)?.as_str()?);
        }
        // An envelope that has been flattened.
        let row = if self.has_payload { event.get("payload")? } else { event };
        match row.get("__deleted") {
            Some(mark) if *mark == true || mark == "true" => Some(Op::Delete),
            Some(_) => Some(Op::Upsert),
            None => from_letter(row.get("__op")?.as_str()?),
        }
    }
}

/// A snapshot or a retry may create a row again, so a create replaces too.
pub fn from_letter(op: &str) -> Option<Op> {
    match op {
        "c" | "r" | "u" => Some(Op::Upsert),
        "d" => Some(Op::Delete),
        "t" => Some(Op::Truncate),
        _ => None,
    }
}

/// Where a delete has what other events have at `pointer`.
pub fn in_before(pointer: &str) -> String {
    pointer.replacen("/after/", "/before/", 1)
}

/// Whether `pointer` leads into a column of JSON that is unavailable.
pub fn is_within_unavailable(event: &Value, pointer: &str) -> bool {
    pointer.match_indices('/').any(|(end, _)| find(event, &pointer[..end]).is_some_and(|value| *value == UNAVAILABLE))
}
