//! Protobuf, by reflection. Knows nothing of Kafka.
//!
//! `schema` builds descriptors, `json` reads any producer's messages as JSON, and `results` writes and reads our own.

mod json;
pub mod results;
mod schema;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
pub use json::read;
pub use prost_reflect::MessageDescriptor;
use prost_reflect::prost::Message;
use prost_reflect::prost::encoding::decode_varint;
pub use schema::{ProtoFile, from_descriptor_file, indexes_of};

use super::framing::Framed;

/// The path to the message's type among those of its file, and the message.
pub fn split_indexes(framed: Framed<'_>) -> Result<(Vec<usize>, &[u8])> {
    let mut rest = framed.header_rest.unwrap_or(framed.payload);
    let mut next = || {
        // In zigzag form, where an odd number is a negative one.
        let number = decode_varint(&mut rest).ok().filter(|number| number % 2 == 0);
        number.and_then(|number| usize::try_from(number / 2).ok()).context("no message indexes follow the schema's id")
    };
    let indexes = match next()? {
        0 => vec![0],
        count => (0..count).map(|_| next()).collect::<Result<_>>()?,
    };
    Ok((indexes, if framed.header_rest.is_some() { framed.payload } else { rest }))
}

/// Whether these bytes could be a message of some type.
pub fn is_well_formed(message: &[u8]) -> bool {
    !message.is_empty() && <()>::decode(message).is_ok()
}
