//! Makes one schema of a schema and those that it refers to, with only what bears on the bytes.
//!
//! Each named type is defined where it is first used, and under a number. So the order of the references does not
//! matter, nor a type that two of them define, nor a namespace that the library would refuse.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];
const NAMED: [&str; 4] = ["record", "error", "enum", "fixed"];
/// The parser calls itself for each level.
const DEEPEST_TYPE: usize = 127;

type Attributes = Map<String, Value>;

pub fn inline(schema: &Value, referred: &[Value]) -> Result<Value> {
    let mut types = NamedTypes::default();
    for schema in referred.iter().chain([schema]) {
        types.collect(schema, "");
    }
    types.rewrite(schema, "", 0)
}

/// By their full names.
#[derive(Default)]
struct NamedTypes<'a> {
    definitions: HashMap<String, &'a Attributes>,
    /// The new names of those that have been written.
    written: HashMap<String, String>,
}

impl<'a> NamedTypes<'a> {
    fn collect(&mut self, schema: &'a Value, namespace: &str) {
        match schema {
            Value::Array(variants) => variants.iter().for_each(|variant| self.collect(variant, namespace)),
            Value::Object(attributes) => {
                let name = defined_name(attributes, namespace);
                for key in ["type", "items", "values", "fields"] {
                    if let Some(inner) = attributes.get(key) {
                        self.collect(inner, name.as_deref().map_or(namespace, namespace_of));
                    }
                }
                self.definitions.extend(name.map(|name| (name, attributes)));
            }
            _ => {}
        }
    }

    fn rewrite(&mut self, schema: &Value, namespace: &str, depth: usize) -> Result<Value> {
        ensure!(depth < DEEPEST_TYPE, "its types nest over {DEEPEST_TYPE} deep");
        match schema {
            Value::String(name) if PRIMITIVES.contains(&name.as_str()) => Ok(schema.clone()),
            Value::String(name) => {
                let full = full_name(name, namespace);
                let is_outside_namespaces =
                    !self.definitions.contains_key(&full) && self.definitions.contains_key(name);
                self.named(if is_outside_namespaces { name } else { &full }, depth)
            }
            Value::Array(variants) => variants.iter().map(|one| self.rewrite(one, namespace, depth + 1)).collect(),
            Value::Object(attributes) => {
                if let Some(name) = defined_name(attributes, namespace) {
                    return self.named(&name, depth);
                }
                let mut inner = |key| self.rewrite(&schema[key], namespace, depth + 1);
                Ok(match schema["type"].as_str() {
                    Some("array") => json!({"type": "array", "items": inner("items")?}),
                    Some("map") => json!({"type": "map", "values": inner("values")?}),
                    // Without its logical type, which the library checks more strictly than producers do.
                    Some("string") => "string".into(),
                    Some(kind) if PRIMITIVES.contains(&kind) => bearing_on_bytes(attributes).into(),
                    _ => inner("type")?,
                })
            }
            other => bail!("{other} is not a type"),
        }
    }

    fn named(&mut self, name: &str, depth: usize) -> Result<Value> {
        if let Some(new_name) = self.written.get(name) {
            return Ok(new_name.as_str().into());
        }
        let definition = *self.definitions.get(name).with_context(|| format!("nothing defines the type {name}"))?;
        let new_name = format!("T{}", self.written.len());
        self.written.insert(name.into(), new_name.clone());
        let mut rewritten = bearing_on_bytes(definition);
        rewritten.insert("name".into(), new_name.into());
        if let Some(Value::Array(fields)) = definition.get("fields") {
            let mut plain = Vec::new();
            for field in fields {
                let kind = self.rewrite(&field["type"], namespace_of(name), depth + 1)?;
                plain.push(json!({"name": field["name"], "type": kind}));
            }
            rewritten.extend([("type".into(), "record".into()), ("fields".into(), plain.into())]);
        }
        Ok(rewritten.into())
    }
}

fn bearing_on_bytes(attributes: &Attributes) -> Attributes {
    let keys = ["type", "symbols", "size", "logicalType", "precision", "scale"];
    keys.into_iter().filter_map(|key| Some((key.into(), attributes.get(key)?.clone()))).collect()
}

fn defined_name(attributes: &Attributes, enclosing: &str) -> Option<String> {
    let string = |key| attributes.get(key).and_then(Value::as_str);
    string("type").filter(|kind| NAMED.contains(kind))?;
    Some(full_name(string("name")?, string("namespace").unwrap_or(enclosing)))
}

fn full_name(name: &str, namespace: &str) -> String {
    let is_full = name.contains('.') || namespace.is_empty();
    if is_full { name.trim_start_matches('.').into() } else { format!("{namespace}.{name}") }
}

fn namespace_of(full_name: &str) -> &str {
    full_name.rsplit_once('.').map_or("", |(namespace, _)| namespace)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::avro::WriterSchema;

    fn record(name: &str, field: &str, kind: Value) -> Value {
        json!({"type": "record", "name": name, "fields": [{"name": field, "type": kind}]})
    }

    fn read(schema: &Value, referred: &[&Value], datum: &[u8]) -> Result<Value> {
        let referred = Vec::from_iter(referred.iter().map(|schema| schema.to_string()));
        WriterSchema::parse(&schema.to_string(), referred.iter().map(String::as_str))?.reader()?.read(datum)
    }

    #[test]
    fn a_type_that_is_nested_in_another_reference_is_found_in_any_order() {
        let person = record("co.Person", "home", record("Place", "city", "string".into()));
        let body = record("co.Body", "from", "Place".into());
        let again = record("co.Trip", "to", record("Place", "city", "string".into()));
        let post = record("Post", "body", "co.Body".into());
        for referred in [&[&person, &body][..], &[&body, &person], &[&again, &body, &person]] {
            assert_eq!(read(&post, referred, b"\x08Oslo").unwrap(), json!({"body": {"from": {"city": "Oslo"}}}));
        }
        assert_eq!(read(&post, &[&body], b"").unwrap_err().to_string(), "nothing defines the type co.Place");
    }

    #[test]
    fn any_name_is_accepted() {
        let mood = json!({"type": "enum", "name": "a-mood", "namespace": "db-1.2024", "symbols": ["so-so"]});
        let post = record("my-server.public.Value", "the-mood", json!(["null", {"type": "db-1.2024.a-mood"}]));
        assert_eq!(read(&post, &[&mood], b"\x02\x00").unwrap(), json!({"the-mood": "so-so"}));
    }

    #[test]
    fn a_chain_of_references_has_a_limit() {
        let link = |number: usize| record(&format!("R{number}"), "next", format!("R{}", number + 1).into());
        let chain = Vec::from_iter((0..900).map(link));
        assert!(read(&chain[0], &Vec::from_iter(&chain), b"").unwrap_err().to_string().contains("nest over"));
    }
}
