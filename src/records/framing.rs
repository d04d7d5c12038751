//! Confluent's framing, which names a value's schema in a prefix or in a header.

use std::fmt;

pub const KEY_HEADER: &str = "__key_schema_id";
pub const VALUE_HEADER: &str = "__value_schema_id";
const NUMBER: u8 = 0;
const GUID: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    /// Each of a registry's contexts counts for itself.
    Number(u32),
    Guid(u128),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => write!(out, "{number}"),
            Self::Guid(guid) => {
                let hex = format!("{guid:032x}");
                write!(out, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Framed<'a> {
    pub id: SchemaId,
    /// What follows the id in the header, if the id was there.
    pub header_rest: Option<&'a [u8]>,
    pub payload: &'a [u8],
}

impl<'a> Framed<'a> {
    /// The header comes first, as it does for Confluent's clients.
    pub fn new(header: Option<&'a [u8]>, value: &'a [u8]) -> Option<Self> {
        Some(match header.and_then(unframe) {
            Some((id, rest)) => Self { id, header_rest: Some(rest), payload: value },
            None => unframe(value).map(|(id, payload)| Self { id, header_rest: None, payload })?,
        })
    }
}

/// The schema's id, and what follows it.
pub fn unframe(bytes: &[u8]) -> Option<(SchemaId, &[u8])> {
    match bytes.split_first()? {
        (&NUMBER, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Number(u32::from_be_bytes(*id)), rest)),
        (&GUID, rest) => rest.split_first_chunk().map(|(id, rest)| (SchemaId::Guid(u128::from_be_bytes(*id)), rest)),
        _ => None,
    }
}

pub fn frame(id: u32) -> Vec<u8> {
    [NUMBER].into_iter().chain(id.to_be_bytes()).collect()
}
