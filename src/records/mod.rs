//! The wire types, as `schemas/` describes them. Knows nothing of how they are computed.
//!
//! Readers accept fields and enumeration values that they do not know.

pub mod avro;
mod correction;
mod erasure;
mod feedback;
pub mod framing;
mod ids;
pub mod json_schema;
pub mod protobuf;
mod result;
mod shown;

pub use correction::{Correction, CorrectionKind, Corrections, NameAnswer, PickedLink, TextKey};
pub use erasure::{Erasure, IdHash};
pub use feedback::{AnswerKind, Feedback, Scope, Target, check_type};
pub use ids::{entity_id, entity_place, event_time, result_id};
pub use result::{
    Ask, Asked, Candidate, Entity, FieldSpan, Fields, Mention, Op, Origin, Policy, SCHEMA, Source, TagResult, TextField,
};
pub use shown::{Question, Shown};
