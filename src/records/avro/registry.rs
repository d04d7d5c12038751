//! A client of Confluent's schema registry API.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Method, StatusCode, Url, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::registry_client::{RegistryClient, RegistryLogin, validate_login};
use crate::records::framing::SchemaId;
use crate::runtime::Secret;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// The codes for an unknown subject, version and schema. A bare 404 may come from a wrong address.
const NOT_FOUND: [u32; 3] = [40401, 40402, 40403];
const MAX_REFERENCES: usize = 1000;

/// The `[registry]` settings.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RegistryOptions {
    pub url: String,
    pub username: String,
    pub password: Secret,
    pub password_file: Option<PathBuf>,
    pub token: Secret,
    pub token_file: Option<PathBuf>,
    /// An OIDC issuer that gives a token for the user name and the password.
    pub token_url: String,
    pub scope: String,
    /// Certificates in PEM, to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    #[serde(skip)]
    pub login: RegistryLogin,
}

impl RegistryOptions {
    pub fn validate(&self, is_needed: bool) -> Result<()> {
        if self.url.is_empty() {
            ensure!(!is_needed, "this input.format or output.format needs registry.url");
            return Ok(());
        }
        // The value is not repeated, since it may hold a password.
        let url = Url::parse(&self.url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        ensure!(url.is_some(), "registry.url must be an address such as \"https://registry:8081\"");
        ensure!(
            url.is_some_and(|url| url.username().is_empty() && url.password().is_none() && url.query().is_none()),
            "registry.url must hold no credentials and no query; use registry.username and registry.password"
        );
        validate_login(self)
    }
}

pub struct Registry {
    client: RegistryClient,
    url: Url,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SchemaKind {
    Avro,
    Json,
    Protobuf,
}

impl SchemaKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Avro => "AVRO",
            Self::Json => "JSON",
            Self::Protobuf => "PROTOBUF",
        }
    }

    fn with_schema(self, schema: &str) -> Value {
        match self {
            // Registries from before there were other kinds refuse the field.
            Self::Avro => json!({"schema": schema}),
            _ => json!({"schema": schema, "schemaType": self.as_str()}),
        }
    }
}

pub struct RegisteredSchema {
    /// As [`SchemaKind::as_str`] has it, or another.
    pub kind: String,
    pub text: String,
    /// The name and the text of each schema that it needs, after those that this needs in turn.
    pub references: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct SchemaResponse {
    schema: String,
    subject: Option<String>,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct IdResponse {
    id: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorResponse {
    error_code: u32,
    message: String,
}

impl Registry {
    pub fn new(options: &RegistryOptions) -> Result<Self> {
        Ok(Self { client: RegistryClient::new(options)?, url: options.url.parse()? })
    }

    /// The schema of some of `topic`'s values, if the registry has it.
    pub fn schema(&self, topic: &str, id: SchemaId) -> Result<Option<RegisteredSchema>> {
        let stored = match id {
            SchemaId::Number(number) => self.by_number(topic, number)?,
            SchemaId::Guid(_) => self.by_guid(id)?,
        };
        let Some(stored) = stored else { return Ok(None) };
        let mut references = Vec::new();
        self.fetch_references(&stored, &mut Vec::new(), &mut references)?;
        let kind = stored.kind.unwrap_or_else(|| SchemaKind::Avro.as_str().into());
        Ok(Some(RegisteredSchema { kind, text: stored.schema, references }))
    }

    fn by_number(&self, topic: &str, number: u32) -> Result<Option<SchemaResponse>> {
        // An id is a Java int. A larger one gets a bare 404, which would hold up its partition for good.
        let Ok(number) = i32::try_from(number) else { return Ok(None) };
        let url = self.address(&["schemas", "ids", &number.to_string()])?;
        // The subject tells which context's id it is.
        let mut in_subject = url.clone();
        in_subject.query_pairs_mut().append_pair("subject", &subject(topic));
        match self.request(in_subject, None)? {
            // Its producer may name subjects after the records' types.
            None => self.request(url, None),
            found => Ok(found),
        }
    }

    fn by_guid(&self, guid: SchemaId) -> Result<Option<SchemaResponse>> {
        let found = self.request(self.address(&["schemas", "guids", &guid.to_string()])?, None)?;
        if found.is_none() {
            // An older registry answers as a wrong address does. Only the latter fails here too.
            self.request::<Value>(self.address(&["schemas", "ids", &i32::MAX.to_string()])?, None)?;
        }
        Ok(found)
    }

    /// Adds each schema after those that it needs.
    fn fetch_references(
        &self,
        parent: &SchemaResponse,
        seen: &mut Vec<Reference>,
        schemas: &mut Vec<(String, String)>,
    ) -> Result<()> {
        for reference in &parent.references {
            let subject = in_context_of(parent.subject.as_deref().unwrap_or_default(), &reference.subject);
            let reference = Reference { subject, ..reference.clone() };
            if seen.contains(&reference) {
                continue;
            }
            ensure!(seen.len() < MAX_REFERENCES, "a schema has more than {MAX_REFERENCES} references");
            seen.push(reference.clone());
            let Reference { name, subject, version } = reference;
            let mut url = self.address(&["subjects", &subject, "versions", &version.to_string()])?;
            // Old records outlive a soft deletion. After a hard one, the parser reports the undefined name.
            url.set_query(Some("deleted=true"));
            if let Some(stored) = self.request::<SchemaResponse>(url, None)? {
                self.fetch_references(&stored, seen, schemas)?;
                schemas.push((name, stored.schema));
            }
        }
        Ok(())
    }

    /// The id of `schema` as the values of `topic`, if it has been registered.
    pub fn find(&self, topic: &str, kind: SchemaKind, schema: &str) -> Result<Option<u32>> {
        let url = self.address(&["subjects", &subject(topic)])?;
        Ok(self.request::<IdResponse>(url, Some(kind.with_schema(schema)))?.map(|found| found.id))
    }

    /// Looks first, so that the right to read is enough where somebody else has registered it.
    pub fn find_or_register(&self, topic: &str, kind: SchemaKind, schema: &str) -> Result<u32> {
        if let Some(id) = self.find(topic, kind, schema)? {
            return Ok(id);
        }
        let url = self.address(&["subjects", &subject(topic), "versions"])?;
        let registered = self.request::<IdResponse>(url, Some(kind.with_schema(schema)))?;
        Ok(registered.with_context(|| format!("cannot register the subject {}", subject(topic)))?.id)
    }

    fn address(&self, path: &[&str]) -> Result<Url> {
        let mut url = self.url.clone();
        url.path_segments_mut().ok().context("registry.url has no host")?.pop_if_empty().extend(path);
        Ok(url)
    }

    /// Posts `schema`, or else gets. `None` if the registry says that there is no such thing.
    fn request<T: DeserializeOwned>(&self, url: Url, schema: Option<Value>) -> Result<Option<T>> {
        let method = if schema.is_some() { Method::POST } else { Method::GET };
        let mut request = self.client.request(method, url.clone()).header(header::ACCEPT, MEDIA_TYPE);
        if let Some(schema) = schema {
            request = request.header(header::CONTENT_TYPE, MEDIA_TYPE).json(&schema);
        }
        let response = self.client.send(request)?;
        let status = response.status();
        if status.is_success() {
            return response.json().map(Some).with_context(|| format!("{url} does not answer as a schema registry"));
        }
        let hint = match status {
            StatusCode::NOT_FOUND => "; check registry.url",
            _ => "",
        };
        match response.json().unwrap_or_default() {
            ErrorResponse { error_code, .. } if NOT_FOUND.contains(&error_code) => Ok(None),
            _ if status == StatusCode::NOT_FOUND && url.path().contains("/schemas/guids/") => Ok(None),
            ErrorResponse { message, .. } => bail!("the schema registry answers {status} for {url}: {message:?}{hint}"),
        }
    }
}

fn subject(topic: &str) -> String {
    format!("{topic}-value")
}

/// A subject in a context is `:.context:name`. A reference that names none lies in its parent's.
fn in_context_of(parent: &str, subject: &str) -> String {
    match parent.strip_prefix(":.").and_then(|rest| rest.split_once(':')) {
        Some((context, _)) if !subject.starts_with(":.") => format!(":.{context}:{subject}"),
        _ => subject.into(),
    }
}
