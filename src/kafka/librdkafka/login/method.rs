//! How the properties say to log in. librdkafka is built without libcurl, so its OIDC properties are read here.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use openssl::x509::X509;

use crate::kafka::{Properties, protocol};
use crate::runtime::login::{ClientCredentials, Token, certificates, https_client, parse_http_url};

const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: [&str; 2] = ["sasl.oauthbearer.client.id", "sasl.oauthbearer.client.credentials.client.id"];
const SECRET: [&str; 2] = ["sasl.oauthbearer.client.secret", "sasl.oauthbearer.client.credentials.client.secret"];
const SCOPE: &str = "sasl.oauthbearer.scope";
/// Each may be given, with this value alone.
const FIXED: [(&str, &str); 3] = [
    ("sasl.oauthbearer.method", "oidc"),
    ("sasl.oauthbearer.grant.type", "client_credentials"),
    ("sasl.oauthbearer.metadata.authentication.type", "none"),
];
/// It only names the user in librdkafka's log.
const SUBJECT_CLAIM: &str = "sasl.oauthbearer.sub.claim.name";
const AUTHORITY: [&str; 2] = ["https.ca.location", "https.ca.pem"];
pub const MECHANISM: [&str; 2] = ["sasl.mechanism", "sasl.mechanisms"];

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Password,
    Oidc,
    MskIam,
}

impl Method {
    /// `None` if there is no SASL, or none that needs our help.
    pub fn of(properties: &Properties) -> Option<Self> {
        Self::named_in(properties).filter(|_| has_sasl(properties))
    }

    fn named_in(properties: &Properties) -> Option<Self> {
        let is_unsecured = properties.is("enable.sasl.oauthbearer.unsecure.jwt", "true");
        match first_of(properties, MECHANISM)?.as_str() {
            "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512" => Some(Self::Password),
            "OAUTHBEARER" if !is_unsecured => Some(Self::Oidc),
            "AWS_MSK_IAM" => Some(Self::MskIam),
            _ => None,
        }
    }

    pub fn has_token(self) -> bool {
        self != Self::Password
    }
}

fn has_sasl(properties: &Properties) -> bool {
    ["SASL_SSL", "SASL_PLAINTEXT"].iter().any(|protocol| properties.is("security.protocol", protocol))
}

fn first_of(properties: &Properties, names: [&str; 2]) -> Option<String> {
    names.iter().find_map(|name| properties.get(name)).filter(|value| !value.is_empty())
}

/// Those that librdkafka never sees.
pub fn oidc_properties() -> impl Iterator<Item = &'static str> {
    let single = [TOKEN_URL, SCOPE, SUBJECT_CLAIM].into_iter().chain(FIXED.map(|(name, _)| name));
    single.chain(CLIENT_ID).chain(SECRET).chain(AUTHORITY)
}

pub fn validate(properties: &Properties) -> Result<()> {
    let method = Method::named_in(properties);
    if method == Some(Method::Oidc) {
        client_credentials(properties)?;
        issuer_authorities(properties)?;
        for (name, value) in FIXED {
            ensure!(properties.get(name).is_none() || properties.is(name, value), "{name} can only be {value}");
        }
    } else if let Some(name) = oidc_properties().find(|name| properties.get(name).is_some()) {
        bail!("{name} needs sasl.mechanism = \"OAUTHBEARER\"");
    }
    if method.is_some_and(Method::has_token) {
        ensure!(has_sasl(properties), "this sasl.mechanism needs security.protocol = \"SASL_SSL\"");
        if let Some(name) = properties.names().find(|name| !protocol::supports_tls_property(name)) {
            bail!("{name} cannot be used with this sasl.mechanism; give certificates and keys in PEM");
        }
    }
    Ok(())
}

pub fn oidc_token(properties: &Properties) -> Result<Token> {
    let client = https_client(&issuer_authorities(properties)?)?.build()?;
    client_credentials(properties)?.fetch_token(&client)
}

fn client_credentials(properties: &Properties) -> Result<ClientCredentials> {
    let url = properties.get(TOKEN_URL).with_context(|| {
        format!("OAUTHBEARER needs {TOKEN_URL}; for Amazon MSK, set sasl.mechanism to AWS_MSK_IAM instead")
    })?;
    let needed = |names: [&str; 2]| first_of(properties, names).with_context(|| format!("OIDC needs {}", names[0]));
    Ok(ClientCredentials {
        token_url: parse_http_url(TOKEN_URL, &url)?,
        id: needed(CLIENT_ID)?,
        secret: needed(SECRET)?,
        scope: properties.get(SCOPE).unwrap_or_default(),
    })
}

fn issuer_authorities(properties: &Properties) -> Result<Vec<X509>> {
    if properties.is(AUTHORITY[0], "probe") {
        return Ok(Vec::new());
    }
    let is_a_folder = properties.get(AUTHORITY[0]).is_some_and(|location| Path::new(&location).is_dir());
    ensure!(!is_a_folder, "https.ca.location must be one file of certificates, and not a folder");
    match properties.pem("https.ca")? {
        Some(pem) => certificates(&pem).context("https.ca.location or https.ca.pem"),
        None => Ok(Vec::new()),
    }
}
