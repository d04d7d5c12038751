//! Avro in Confluent's framing: a zero byte, the schema's id in four, and the datum. Knows nothing of Kafka.
//!
//! `datum` reads any producer's records as JSON, `results` writes and reads our own, and `registry` has the schemas.

mod datum;
mod registry;
mod registry_client;
pub mod results;

pub use datum::{DatumReader, WriterSchema};
pub use registry::{Registry, RegistryOptions};

const MAGIC: u8 = 0;
/// A damaged length must not make the decoder ask for more than any record holds.
const LARGEST_ALLOCATION: usize = 64 << 20;
const DEEPEST_NESTING: usize = 127;

/// The schema's id and the datum.
pub fn unframe(value: &[u8]) -> Option<(u32, &[u8])> {
    let (id, datum) = value.strip_prefix(&[MAGIC])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), datum))
}

fn frame(id: u32) -> Vec<u8> {
    [MAGIC].into_iter().chain(id.to_be_bytes()).collect()
}

/// They hold for the whole process, and only the first call counts.
fn set_limits() {
    apache_avro::util::max_allocation_bytes(LARGEST_ALLOCATION);
    apache_avro::util::max_decode_recursion_depth(DEEPEST_NESTING);
}
