//! Avro, and the schema registry. Knows nothing of Kafka.
//!
//! `datum` reads any producer's records as JSON, `results` writes and reads our own, and `registry` has the schemas.

mod datum;
mod references;
mod registry;
mod registry_client;
pub mod results;

use std::sync::Once;

use apache_avro::AvroResult;
use apache_avro::validator::{self, EnumSymbolNameValidator, RecordFieldNameValidator};
pub use datum::{DatumReader, WriterSchema};
pub use registry::{RegisteredSchema, Registry, RegistryOptions, SchemaKind};

/// A damaged length must not make the decoder ask for more than any record holds.
const LARGEST_ALLOCATION: usize = 64 << 20;
const DEEPEST_NESTING: usize = 127;

/// Registries accept names that the specification forbids, and a name has no bearing on the bytes.
struct AnyName;

impl RecordFieldNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl EnumSymbolNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

/// The library's settings hold for the whole process, and must be made before it parses anything.
fn configure() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        apache_avro::util::max_allocation_bytes(LARGEST_ALLOCATION);
        apache_avro::util::max_decode_recursion_depth(DEEPEST_NESTING);
        validator::set_record_field_name_validator(Box::new(AnyName)).ok();
        validator::set_enum_symbol_name_validator(Box::new(AnyName)).ok();
    });
}
