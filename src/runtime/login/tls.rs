//! Certificates and keys in PEM.

use std::time::Duration;

use anyhow::{Context, Result};
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use reqwest::Certificate;
use reqwest::blocking::{Client, ClientBuilder};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// At least one.
pub fn certificates(pem: &[u8]) -> Result<Vec<X509>> {
    X509::stack_from_pem(pem).ok().filter(|all| !all.is_empty()).context("it holds no certificate in PEM")
}

/// Given no password, OpenSSL would ask for one at the terminal, so an empty one stands for none.
pub fn private_key(pem: &[u8], password: &str) -> Result<PKey<Private>> {
    let key = (!password.contains('\0')).then(|| PKey::private_key_from_pem_passphrase(pem, password.as_bytes()));
    key.and_then(Result::ok).context("it holds no key in PEM, or one that is locked")
}

/// One that trusts `authorities` beside the system's.
pub fn https_client(authorities: &[X509]) -> Result<ClientBuilder> {
    let mut client = Client::builder().timeout(REQUEST_TIMEOUT);
    for authority in authorities {
        client = client.tls_certs_merge([Certificate::from_der(&authority.to_der()?)?]);
    }
    Ok(client)
}
