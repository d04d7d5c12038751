//! librdkafka, wrapped so that its traps are dealt with once.

mod client;
mod deliveries;
mod outgoing;
mod postbox;
pub mod probe;
mod reader;
mod rebalances;
mod record;
mod rejection;
mod table;
pub mod topics;
mod unreachable;
mod writer;

use std::time::Duration;

pub use outgoing::{LEFT_OUT, Outgoing, Written};
pub use postbox::Postbox;
pub use reader::{Committed, Event, Reader, TopicReplaced};
pub use record::{Partition, Record, offset_list};
pub use rejection::{Origin, Rejection};
pub use table::{TableReader, TableWriter};
pub use writer::Writer;

/// For one question to the broker.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
