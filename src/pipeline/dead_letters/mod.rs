//! Dead letters: why a record is turned away, the headers that say so, and sending it again.

mod headers;
mod replay;

use std::fmt;

pub use headers::ErrorHeaders;
pub use replay::{DeadLetter, DeadLetterId, DeadLetterTopic};

/// Starts the message of a dead letter that only says where its record is.
pub(super) const LEFT_OUT: &str = "key, value and headers left out";

/// Why a record cannot be used.
#[derive(Debug)]
pub struct Rejection {
    /// One of the few that `docs/records.md` lists.
    pub code: &'static str,
    pub message: String,
}

impl Rejection {
    pub fn new(code: &'static str, message: impl fmt::Display) -> Self {
        // A message may quote the record, and the dead letter must still fit the broker.
        const MAX_BYTES: usize = 1000;
        let mut message = message.to_string();
        if message.len() > MAX_BYTES {
            message.replace_range(message.floor_char_boundary(MAX_BYTES).., "…");
        }
        Self { code, message }
    }
}
