//! The JSON Schemas of results and mentions, as a registry takes them.

use serde_json::Value;

pub const RESULT_SCHEMA: &str = include_str!("../../schemas/result.schema.json");

/// With its references to the result's schema filled in, so that it stands alone.
pub fn mention_schema() -> String {
    let parse = |text| serde_json::from_str::<Value>(text).expect("tested");
    let (result, mut mention) = (parse(RESULT_SCHEMA), parse(include_str!("../../schemas/mention.schema.json")));
    for property in mention["properties"].as_object_mut().expect("tested").values_mut() {
        if let Some(pointer) = property["$ref"].as_str().and_then(|target| target.strip_prefix("result.schema.json#")) {
            *property = result.pointer(pointer).expect("tested").clone();
        }
    }
    mention["$defs"] = result["$defs"].clone();
    mention.to_string()
}
