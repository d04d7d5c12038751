//! Descriptors of messages, from a registry's schemas or from a file.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost::Message;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, EnumOptions, FileDescriptorProto, MessageOptions,
};
use prost_reflect::{DescriptorPool, MessageDescriptor};

/// No import can have this name.
const ROOT: &str = "<schema>";
/// What a registry has built in beside the well-known types: the start of its files' names, and their messages.
const BUILT_IN: [(&str, &str); 2] = [
    ("google/type/", include_str!("google_type.proto")),
    (
        "confluent/type/",
        r#"syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }
        message Variant { bytes metadata = 1; bytes value = 2; }"#,
    ),
];

static BUILT_IN_POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let mut pool = DescriptorPool::global();
    for (name, text) in BUILT_IN {
        pool.add_file_descriptor_proto(protox_parse::parse(name, text).expect("tested")).expect("tested");
    }
    pool
});

/// A schema's messages, by their indexes.
pub struct ProtoFile(HashMap<Vec<usize>, MessageDescriptor>);

impl ProtoFile {
    /// `imports` are names and schemas, each after those that it imports.
    pub fn parse(schema: &str, imports: &[(String, String)]) -> Result<Self> {
        let mut pool = BUILT_IN_POOL.clone();
        for (name, text) in imports {
            if pool.get_file_by_name(name).is_none() && built_in(name).is_none() {
                add(&mut pool, parse_file(name, text)?.0).with_context(|| format!("in {name}"))?;
            }
        }
        let (file, is_text) = parse_file(ROOT, schema)?;
        let mut names = Vec::new();
        list_messages(&file.message_type, file.package(), &[], is_text, &mut names);
        add(&mut pool, file)?;
        let found = names.into_iter().filter_map(|(indexes, name)| Some((indexes, pool.get_message_by_name(&name)?)));
        Ok(Self(found.collect()))
    }

    pub fn message(&self, indexes: &[usize]) -> Result<&MessageDescriptor> {
        self.0.get(indexes).with_context(|| format!("it has no message at the indexes {indexes:?}"))
    }
}

/// From a `FileDescriptorSet`. `name` may be empty if its last file has one message.
pub fn from_descriptor_file(path: &Path, name: &str) -> Result<MessageDescriptor> {
    let mut pool = DescriptorPool::global();
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    pool.decode_file_descriptor_set(&bytes[..]).with_context(|| {
        format!("{} is not what `protoc --include_imports --descriptor_set_out` writes", path.display())
    })?;
    let own_file = pool.files().skip(DescriptorPool::global().files().len()).last();
    let messages = own_file.map(|file| Vec::from_iter(file.messages())).unwrap_or_default();
    match (pool.get_message_by_name(name), &messages[..]) {
        (Some(named), _) => Ok(named),
        (None, [only]) if name.is_empty() => Ok(only.clone()),
        _ => {
            let names = Vec::from_iter(messages.iter().map(MessageDescriptor::full_name));
            bail!("input.message must name a message of {}, such as one of {names:?}", path.display())
        }
    }
}

/// The message's indexes in its file, without and with the entries that maps imply, since clients differ on those.
pub fn indexes_of(message: &MessageDescriptor) -> Vec<Vec<usize>> {
    let (file, mut all) = (message.parent_file(), Vec::new());
    for is_text in [true, false] {
        list_messages(&file.file_descriptor_proto().message_type, file.package_name(), &[], is_text, &mut all);
    }
    all.into_iter().filter(|(_, name)| name == message.full_name()).map(|(indexes, _)| indexes).collect()
}

/// Also whether it was text. Some clients register a serialised descriptor, and some registries give that back.
fn parse_file(name: &str, schema: &str) -> Result<(FileDescriptorProto, bool)> {
    Ok(match BASE64_STANDARD.decode(schema) {
        Ok(bytes) => (FileDescriptorProto { name: Some(name.into()), ..Message::decode(&bytes[..])? }, false),
        Err(_) => (protox_parse::parse(name, schema)?, true),
    })
}

/// A registry counts the messages that the text declares, which leaves out the entries that its maps imply.
fn list_messages(
    messages: &[DescriptorProto],
    scope: &str,
    path: &[usize],
    is_text: bool,
    found: &mut Vec<(Vec<usize>, String)>,
) {
    let is_implied = |message: &DescriptorProto| is_text && message.options.as_ref().is_some_and(|all| all.map_entry());
    for (index, message) in messages.iter().filter(|message| !is_implied(message)).enumerate() {
        let name = if scope.is_empty() { message.name().into() } else { format!("{scope}.{}", message.name()) };
        let indexes = [path, &[index]].concat();
        list_messages(&message.nested_type, &name, &indexes, is_text, found);
        found.push((indexes, name));
    }
}

fn built_in(name: &str) -> Option<&'static str> {
    BUILT_IN.into_iter().map(|(start, _)| start).find(|start| name.starts_with(start))
}

/// An import that is missing is no error unless one of its types is used. Most of those only declare options.
fn add(pool: &mut DescriptorPool, mut file: FileDescriptorProto) -> Result<()> {
    for name in &file.dependency {
        if pool.get_file_by_name(name).is_none() {
            let dependency = Vec::from_iter(built_in(name).map(String::from));
            let public_dependency = vec![0; dependency.len()];
            let stand_in =
                FileDescriptorProto { name: Some(name.clone()), dependency, public_dependency, ..Default::default() };
            pool.add_file_descriptor_proto(stand_in)?;
        }
    }
    (file.options, file.source_code_info) = (None, None);
    file.service.clear();
    file.extension.clear();
    file.message_type.iter_mut().for_each(strip_message);
    file.enum_type.iter_mut().for_each(strip_enum);
    Ok(pool.add_file_descriptor_proto(file)?)
}

/// Removes options and extensions, which a reader does not need, and whose declarations may be missing.
fn strip_message(message: &mut DescriptorProto) {
    let is_entry = |options: &MessageOptions| {
        let names = options.uninterpreted_option.iter().flat_map(|option| &option.name);
        options.map_entry() || names.into_iter().any(|name| name.name_part == "map_entry")
    };
    let entry = MessageOptions { map_entry: Some(true), ..MessageOptions::default() };
    message.options = message.options.as_ref().is_some_and(is_entry).then_some(entry);
    message.extension.clear();
    message.extension_range.clear();
    message.field.iter_mut().for_each(|field| field.options = None);
    message.oneof_decl.iter_mut().for_each(|oneof| oneof.options = None);
    message.nested_type.iter_mut().for_each(strip_message);
    message.enum_type.iter_mut().for_each(strip_enum);
}

fn strip_enum(enumeration: &mut EnumDescriptorProto) {
    enumeration.options = Some(EnumOptions { allow_alias: Some(true), ..EnumOptions::default() });
    enumeration.value.iter_mut().for_each(|value| value.options = None);
}
