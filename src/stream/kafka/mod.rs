//! librdkafka, wrapped so that its traps are dealt with once.

mod client;
mod reader;
mod record;
mod table;
pub mod topics;
mod writer;

use std::time::Duration;

pub use reader::{Event, Reader};
pub use record::{Partition, Record, Rejection, offset_list};
pub use table::TableWriter;
pub use writer::{Outgoing, Writer};

/// For one question to the broker.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
