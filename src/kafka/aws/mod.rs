//! Tokens for Amazon MSK's IAM access control: a URL that is signed with SigV4, and never requested.

mod credentials;
mod profile;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use chrono::{DateTime, Utc};
use ring::{digest, hmac};

use crate::runtime::login::Token;
use credentials::Credentials;
use profile::Profile;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const SERVICE: &str = "kafka-cluster";
const SIGNATURE_SECONDS: &str = "900";
/// A token ends with its credentials, and those of a role may have only this long left when we get them.
const LIFETIME: Duration = Duration::from_secs(300);

pub fn msk_token(brokers: &str) -> Result<Token> {
    let profile = Profile::load()?;
    let region = region(brokers, &profile)?;
    let credentials = credentials::find(&profile, &region)?;
    let now = Utc::now();
    let lifetime = match credentials.expiration {
        Some(end) => LIFETIME.min((end - now).to_std().ok().context("the credentials have expired")?),
        None => LIFETIME,
    };
    Ok(Token::new(BASE64_URL_SAFE_NO_PAD.encode(signed_url(&credentials, &region, now)), lifetime))
}

/// The brokers' names come first, since the variables may be meant for a bucket elsewhere.
fn region(brokers: &str, profile: &Profile) -> Result<String> {
    let region = region_in(brokers)
        .or(variable("AWS_REGION"))
        .or(variable("AWS_DEFAULT_REGION"))
        .or(profile.get("region"))
        .context("the brokers' names show no region, so set AWS_REGION")?;
    ensure!(region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'), "AWS_REGION is not the name of a region");
    Ok(region)
}

fn region_in(brokers: &str) -> Option<String> {
    let labels = Vec::from_iter(brokers.split(['.', ',']));
    let found = labels.windows(3).find(|three| matches!(three, ["kafka" | "kafka-serverless", _, "amazonaws"]))?;
    Some(found[1].into())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// object_store's signer of URLs is for S3 alone, which leaves the payload's hash out.
fn signed_url(credentials: &Credentials, region: &str, now: DateTime<Utc>) -> String {
    let host = format!("kafka.{region}.amazonaws.com");
    let time = now.format("%Y%m%dT%H%M%SZ").to_string();
    let scope = [&time[..8], region, SERVICE, "aws4_request"];
    let credential = format!("{}/{}", credentials.access_key_id, scope.join("/"));
    let mut parameters = vec![
        ("Action", "kafka-cluster:Connect"),
        ("X-Amz-Algorithm", ALGORITHM),
        ("X-Amz-Credential", &credential),
        ("X-Amz-Date", &time),
        ("X-Amz-Expires", SIGNATURE_SECONDS),
        ("X-Amz-SignedHeaders", "host"),
    ];
    parameters.extend(credentials.session_token.as_deref().map(|token| ("X-Amz-Security-Token", token)));
    parameters.sort_unstable();
    let query = Vec::from_iter(parameters.iter().map(|(name, value)| format!("{name}={}", encode(value)))).join("&");

    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{}", sha256(""));
    let statement = format!("{ALGORITHM}\n{time}\n{}\n{}", scope.join("/"), sha256(&request));
    let mut key = format!("AWS4{}", credentials.secret_access_key).into_bytes();
    for part in scope {
        key = sign(&key, part);
    }
    let signature = hex(&sign(&key, &statement));
    let version = env!("CARGO_PKG_VERSION");
    format!("https://{host}/?{query}&X-Amz-Signature={signature}&User-Agent=spanstream%2F{version}")
}

fn sign(key: &[u8], text: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()).as_ref().into()
}

fn sha256(text: &str) -> String {
    hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn encode(value: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    percent_encoding::utf8_percent_encode(value, RESERVED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_read_from_the_brokers_names() {
        for (brokers, region) in [
            ("b-1.news.ab12cd.c3.kafka.eu-west-1.amazonaws.com:9098,b-2.news:9098", Some("eu-west-1")),
            ("b-1.kafka.ab12cd.c3.kafka.cn-north-1.amazonaws.com.cn:9098", Some("cn-north-1")),
            ("boot-ab12cd34.c1.kafka-serverless.us-east-2.amazonaws.com:9098", Some("us-east-2")),
            ("kafka.internal.example.com:9098", None),
        ] {
            assert_eq!(region_in(brokers).as_deref(), region);
        }
    }
}
