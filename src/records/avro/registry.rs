//! A client of Confluent's schema registry API.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Method, StatusCode, Url, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::WriterSchema;
use super::registry_client::{RegistryClient, RegistryLogin, validate_login};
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
            ensure!(!is_needed, "Avro needs registry.url");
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

#[derive(Deserialize)]
struct SchemaResponse {
    schema: String,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Reference {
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

    /// The outer error may pass. The inner says why no record with this id can be read.
    pub fn schema(&self, id: u32) -> Result<Result<WriterSchema>> {
        // An id is a Java int. A larger one gets a bare 404, which would hold up its partition for good.
        let stored = match i32::try_from(id) {
            Ok(id) => self.request::<SchemaResponse>(self.address(&["schemas", "ids", &id.to_string()])?, None)?,
            Err(_) => None,
        };
        let Some(stored) = stored else {
            return Ok(Err(anyhow::anyhow!("the registry has no schema with the id {id}")));
        };
        if let Some(kind) = stored.kind.filter(|kind| kind != "AVRO") {
            return Ok(Err(anyhow::anyhow!("the schema with the id {id} is {kind}, and not Avro")));
        }
        let mut referred = Vec::new();
        self.fetch_references(&stored.references, &mut Vec::new(), &mut referred)?;
        Ok(WriterSchema::parse(&stored.schema, &referred).with_context(|| format!("the schema with the id {id}")))
    }

    /// Adds each schema after those that it needs.
    fn fetch_references(
        &self,
        references: &[Reference],
        seen: &mut Vec<Reference>,
        schemas: &mut Vec<String>,
    ) -> Result<()> {
        for reference @ Reference { subject, version } in references {
            if !seen.contains(reference) {
                ensure!(seen.len() < MAX_REFERENCES, "a schema has more than {MAX_REFERENCES} references");
                seen.push(reference.clone());
                let mut url = self.address(&["subjects", subject, "versions", &version.to_string()])?;
                // Old records outlive a soft deletion. After a hard one, the parser reports the undefined name.
                url.set_query(Some("deleted=true"));
                if let Some(stored) = self.request::<SchemaResponse>(url, None)? {
                    self.fetch_references(&stored.references, seen, schemas)?;
                    schemas.push(stored.schema);
                }
            }
        }
        Ok(())
    }

    /// The id of `schema` as the values of `topic`, if it has been registered.
    pub fn find(&self, topic: &str, schema: &str) -> Result<Option<u32>> {
        let found = self.request::<IdResponse>(self.address(&["subjects", &subject(topic)])?, Some(schema))?;
        Ok(found.map(|found| found.id))
    }

    /// Looks first, so that the right to read is enough where somebody else has registered it.
    pub fn find_or_register(&self, topic: &str, schema: &str) -> Result<u32> {
        if let Some(id) = self.find(topic, schema)? {
            return Ok(id);
        }
        let url = self.address(&["subjects", &subject(topic), "versions"])?;
        let registered = self.request::<IdResponse>(url, Some(schema))?;
        Ok(registered.with_context(|| format!("cannot register the subject {}", subject(topic)))?.id)
    }

    fn address(&self, path: &[&str]) -> Result<Url> {
        let mut url = self.url.clone();
        url.path_segments_mut().ok().context("registry.url has no host")?.pop_if_empty().extend(path);
        Ok(url)
    }

    /// Posts `schema`, or else gets. `None` if the registry says that there is no such thing.
    fn request<T: DeserializeOwned>(&self, url: Url, schema: Option<&str>) -> Result<Option<T>> {
        let method = if schema.is_some() { Method::POST } else { Method::GET };
        let mut request = self.client.request(method, url.clone()).header(header::ACCEPT, MEDIA_TYPE);
        if let Some(schema) = schema {
            request = request.header(header::CONTENT_TYPE, MEDIA_TYPE).json(&json!({"schema": schema}));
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
            ErrorResponse { message, .. } => bail!("the schema registry answers {status} for {url}: {message:?}{hint}"),
        }
    }
}

fn subject(topic: &str) -> String {
    format!("{topic}-value")
}
