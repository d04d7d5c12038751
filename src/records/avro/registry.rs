//! A client of Confluent's schema registry API.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::blocking::Client;
use reqwest::{Certificate, Method, StatusCode, Url, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::WriterSchema;
use crate::settings;

const TIMEOUT: Duration = Duration::from_secs(10);
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
/// The codes for an unknown subject, version and schema. A bare 404 may come from a wrong address.
const NOT_FOUND: [u32; 3] = [40401, 40402, 40403];
const MOST_REFERENCES: usize = 1000;

pub struct Registry {
    client: Client,
    url: Url,
    credentials: Option<(String, String)>,
}

#[derive(Deserialize)]
struct Stored {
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
struct Registered {
    id: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refusal {
    error_code: u32,
    message: String,
}

impl Registry {
    pub fn new(settings: &settings::Registry) -> Result<Self> {
        let mut client = Client::builder().timeout(TIMEOUT);
        if let Some(path) = &settings.ca_file {
            let read = || anyhow::Ok(Certificate::from_pem_bundle(&std::fs::read(path)?)?);
            client = client.tls_certs_merge(read().with_context(|| format!("registry.ca_file: {}", path.display()))?);
        }
        let credentials = Some((settings.username.clone(), settings.password.reveal().into()));
        let credentials = credentials.filter(|(username, _)| !username.is_empty());
        Ok(Self { client: client.build()?, url: settings.url.parse()?, credentials })
    }

    /// The outer error may pass. The inner says why no record with this id can be read.
    pub fn schema(&self, id: u32) -> Result<Result<WriterSchema>> {
        // An id is a Java int. A larger one gets a bare 404, which would hold up its partition for good.
        let ask = |id: i32| self.ask::<Stored>(self.address(&["schemas", "ids", &id.to_string()])?, None);
        let Some(stored) = i32::try_from(id).map_or(Ok(None), ask)? else {
            return Ok(Err(anyhow::anyhow!("the registry has no schema with the id {id}")));
        };
        if let Some(kind) = stored.kind.filter(|kind| kind != "AVRO") {
            return Ok(Err(anyhow::anyhow!("the schema with the id {id} is {kind}, and not Avro")));
        }
        let mut referred = Vec::new();
        self.follow(&stored.references, &mut Vec::new(), &mut referred)?;
        Ok(WriterSchema::parse(&stored.schema, &referred).with_context(|| format!("the schema with the id {id}")))
    }

    /// Adds each schema after those that it needs.
    fn follow(&self, references: &[Reference], seen: &mut Vec<Reference>, schemas: &mut Vec<String>) -> Result<()> {
        for reference @ Reference { subject, version } in references {
            if !seen.contains(reference) {
                ensure!(seen.len() < MOST_REFERENCES, "a schema has more than {MOST_REFERENCES} references");
                seen.push(reference.clone());
                let mut url = self.address(&["subjects", subject, "versions", &version.to_string()])?;
                // Old records outlive a soft deletion. After a hard one, the parser reports the undefined name.
                url.set_query(Some("deleted=true"));
                if let Some(stored) = self.ask::<Stored>(url, None)? {
                    self.follow(&stored.references, seen, schemas)?;
                    schemas.push(stored.schema);
                }
            }
        }
        Ok(())
    }

    /// The id of `schema` as the values of `topic`, if it has been registered.
    pub fn find(&self, topic: &str, schema: &str) -> Result<Option<u32>> {
        let found = self.ask::<Registered>(self.address(&["subjects", &subject(topic)])?, Some(schema))?;
        Ok(found.map(|found| found.id))
    }

    /// Looks first, so that the right to read is enough where somebody else has registered it.
    pub fn find_or_register(&self, topic: &str, schema: &str) -> Result<u32> {
        if let Some(id) = self.find(topic, schema)? {
            return Ok(id);
        }
        let url = self.address(&["subjects", &subject(topic), "versions"])?;
        let registered = self.ask::<Registered>(url, Some(schema))?;
        Ok(registered.with_context(|| format!("cannot register the subject {}", subject(topic)))?.id)
    }

    fn address(&self, path: &[&str]) -> Result<Url> {
        let mut url = self.url.clone();
        url.path_segments_mut().ok().context("registry.url has no host")?.pop_if_empty().extend(path);
        Ok(url)
    }

    /// Posts `schema`, or else gets. `None` if the registry says that there is no such thing.
    fn ask<T: DeserializeOwned>(&self, url: Url, schema: Option<&str>) -> Result<Option<T>> {
        let method = if schema.is_some() { Method::POST } else { Method::GET };
        let mut request = self.client.request(method, url.clone()).header(header::ACCEPT, MEDIA_TYPE);
        if let Some(schema) = schema {
            request = request.header(header::CONTENT_TYPE, MEDIA_TYPE).json(&json!({"schema": schema}));
        }
        if let Some((username, password)) = &self.credentials {
            request = request.basic_auth(username, Some(password));
        }
        let response = request.send().context("no answer from the schema registry")?;
        let status = response.status();
        if status.is_success() {
            return response.json().map(Some).with_context(|| format!("{url} does not answer as a schema registry"));
        }
        let hint = match status {
            StatusCode::UNAUTHORIZED => "; check registry.username and registry.password",
            StatusCode::NOT_FOUND => "; check registry.url",
            _ => "",
        };
        match response.json().unwrap_or_default() {
            Refusal { error_code, .. } if NOT_FOUND.contains(&error_code) => Ok(None),
            Refusal { message, .. } => bail!("the schema registry answers {status} for {url}: {message:?}{hint}"),
        }
    }
}

fn subject(topic: &str) -> String {
    format!("{topic}-value")
}
