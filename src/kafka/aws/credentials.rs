//! AWS's usual chain of credentials. object_store knows the roles of pods, tasks and machines, but no profiles.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use chrono::{DateTime, Utc};
use object_store::RetryConfig;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use serde::Deserialize;

use super::{Profile, variable};
use crate::runtime::clock::{self, Timer};
use crate::runtime::login::parse_http_url;
use crate::runtime::spawn;

const TIMEOUT: Duration = Duration::from_secs(20);
const PROCESS_POLL: Duration = Duration::from_millis(20);

/// As a `credential_process` prints them.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Credentials {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub session_token: Option<String>,
    pub expiration: Option<DateTime<Utc>>,
}

/// The first source that is set decides. If it fails no other is tried, since that would be somebody else.
pub fn find(profile: &Profile, region: &str) -> Result<Credentials> {
    if let Some(keys) = keys_in(|name| variable(&name.to_uppercase())).context("in the environment")? {
        return Ok(keys);
    }
    if let Some(file) = variable("AWS_WEB_IDENTITY_TOKEN_FILE") {
        return from_web_identity(file, region).context("AWS_WEB_IDENTITY_TOKEN_FILE");
    }
    if let Some(found) = from_profile(profile).with_context(|| format!("the profile {:?}", profile.name))? {
        return Ok(found);
    }
    if let Some(source) = container()? {
        return fetch(source).context("the container's role");
    }
    from_instance().context("none are in the environment or a profile, and the machine's role gives none")
}

fn keys_in(get: impl Fn(&str) -> Option<String>) -> Result<Option<Credentials>> {
    match (get("aws_access_key_id"), get("aws_secret_access_key")) {
        (Some(access_key_id), Some(secret_access_key)) => {
            let session_token = get("aws_session_token");
            Ok(Some(Credentials { access_key_id, secret_access_key, session_token, expiration: None }))
        }
        (None, None) => Ok(None),
        _ => bail!("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must both be set"),
    }
}

fn from_profile(profile: &Profile) -> Result<Option<Credentials>> {
    if let Some(key) =
        ["role_arn", "sso_session", "sso_start_url", "login_session"].into_iter().find(|key| profile.get(key).is_some())
    {
        bail!(
            "{key} is not built in; choose another profile that has `credential_process = aws configure \
             export-credentials --profile {}`",
            profile.name
        );
    }
    match (keys_in(|name| profile.get(name))?, profile.get("credential_process")) {
        (None, Some(command)) => from_process(&command).map(Some).context("credential_process"),
        (keys, _) => Ok(keys),
    }
}

/// What it prints is never repeated, since it may hold keys.
fn from_process(command: &str) -> Result<Credentials> {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = shell.spawn().context("cannot start a shell")?;
    let output = child.stdout.take().expect("it is piped");
    let reading = spawn("credentials", move || serde_json::from_reader::<_, Credentials>(output))?;
    let timer = Timer::start();
    while child.try_wait()?.is_none() && timer.elapsed() < TIMEOUT {
        clock::sleep(PROCESS_POLL);
    }
    child.kill()?;
    let status = child.wait()?;
    ensure!(timer.elapsed() < TIMEOUT && reading.wait(TIMEOUT), "it has not ended in {} s", TIMEOUT.as_secs());
    ensure!(status.success(), "it fails with {status}; run it by hand to see why");
    let printed = reading.join().ok().and_then(Result::ok);
    printed.context("it does not print JSON with AccessKeyId and SecretAccessKey")
}

fn from_web_identity(file: String, region: &str) -> Result<Credentials> {
    let mut source = AmazonS3Builder::new()
        .with_region(region)
        .with_config(Key::WebIdentityTokenFile, file)
        .with_config(Key::RoleArn, variable("AWS_ROLE_ARN").context("it needs AWS_ROLE_ARN")?)
        .with_config(Key::RoleSessionName, variable("AWS_ROLE_SESSION_NAME").unwrap_or("spanstream".into()));
    if let Some(endpoint) = address("AWS_ENDPOINT_URL_STS")? {
        source = source.with_config(Key::StsEndpoint, endpoint);
    }
    fetch(source)
}

fn container() -> Result<Option<AmazonS3Builder>> {
    let source = AmazonS3Builder::new();
    if let Some(path) = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") {
        ensure!(path.starts_with('/'), "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI must start with /");
        return Ok(Some(source.with_config(Key::ContainerCredentialsRelativeUri, path)));
    }
    let Some(url) = address("AWS_CONTAINER_CREDENTIALS_FULL_URI")? else { return Ok(None) };
    let file = variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")
        .context("AWS_CONTAINER_CREDENTIALS_FULL_URI needs AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")?;
    let source = source.with_config(Key::ContainerCredentialsFullUri, url);
    Ok(Some(source.with_config(Key::ContainerAuthorizationTokenFile, file)))
}

fn from_instance() -> Result<Credentials> {
    let is_disabled = variable("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    ensure!(!is_disabled, "AWS_EC2_METADATA_DISABLED is set");
    let mut source = AmazonS3Builder::new();
    if let Some(endpoint) = address("AWS_EC2_METADATA_SERVICE_ENDPOINT")? {
        source = source.with_metadata_endpoint(endpoint.trim_end_matches('/'));
    }
    fetch(source)
}

fn address(name: &str) -> Result<Option<String>> {
    variable(name).map(|value| parse_http_url(name, &value).map(String::from)).transpose()
}

/// The chain is public only as part of a bucket's client. No bucket is asked.
fn fetch(source: AmazonS3Builder) -> Result<Credentials> {
    let retry = RetryConfig { max_retries: 1, ..RetryConfig::default() };
    let client = source.with_bucket_name("unused").with_retry(retry).build()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(async { tokio::time::timeout(TIMEOUT, client.credentials().get_credential()).await });
    let found = answer.context("no answer")?.map_err(|error| match error {
        object_store::Error::Generic { source, .. } => anyhow!("{}", source.to_string().replace('\n', " ")),
        other => other.into(),
    })?;
    Ok(Credentials {
        access_key_id: found.key_id.clone(),
        secret_access_key: found.secret_key.clone(),
        session_token: found.token.clone(),
        expiration: None,
    })
}
