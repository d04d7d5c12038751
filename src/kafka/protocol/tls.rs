//! TLS as librdkafka's `ssl.*` properties describe it.

use std::net::TcpStream;
use std::path::Path;

use anyhow::{Context, Result};
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslMethod, SslStream, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;

use crate::kafka::Properties;
use crate::runtime::login::{certificates, private_key};

/// Any other would hold for librdkafka's connections, and not for these.
pub fn is_supported(property: &str) -> bool {
    let Some(name) = property.strip_prefix("ssl.") else { return true };
    let is_pem = matches!(name.split_once('.'), Some(("ca" | "certificate" | "key", "location" | "pem")));
    is_pem || ["key.password", "cipher.suites", "endpoint.identification.algorithm"].contains(&name)
}

pub fn connect(host: &str, socket: TcpStream, properties: &Properties) -> Result<SslStream<TcpStream>> {
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    trust(&mut builder, properties).context("ssl.ca")?;
    identify(&mut builder, properties)?;
    if let Some(suites) = properties.get("ssl.cipher.suites") {
        builder.set_cipher_list(&suites)?;
    }
    if ["false", "f", "0"].iter().any(|no| properties.is("enable.ssl.certificate.verification", no)) {
        builder.set_verify(SslVerifyMode::NONE);
    }
    let checks_host = !properties.is("ssl.endpoint.identification.algorithm", "none");
    Ok(builder.build().configure()?.verify_hostname(checks_host).connect(host, socket)?)
}

/// Authorities that are named replace the system's.
fn trust(builder: &mut SslConnectorBuilder, properties: &Properties) -> Result<()> {
    let location = properties.get("ssl.ca.location").filter(|location| location != "probe");
    let pem = properties.get("ssl.ca.pem");
    if location.is_some() || pem.is_some() {
        builder.set_cert_store(X509StoreBuilder::new()?.build());
    }
    match location.as_deref().map(Path::new) {
        Some(folder) if folder.is_dir() => builder.load_verify_locations(None, Some(folder))?,
        Some(file) => builder.set_ca_file(file)?,
        None => {}
    }
    if let Some(pem) = pem {
        for authority in certificates(pem.as_bytes())? {
            builder.cert_store_mut().add_cert(authority)?;
        }
    }
    Ok(())
}

fn identify(builder: &mut SslConnectorBuilder, properties: &Properties) -> Result<()> {
    if let Some(pem) = properties.pem("ssl.certificate")? {
        let mut chain = certificates(&pem).context("ssl.certificate")?;
        builder.set_certificate(&chain.remove(0))?;
        for issuer in chain {
            builder.add_extra_chain_cert(issuer)?;
        }
    }
    if let Some(pem) = properties.pem("ssl.key")? {
        let key = private_key(&pem, &properties.get("ssl.key.password").unwrap_or_default()).context("ssl.key")?;
        builder.set_private_key(&key)?;
    }
    Ok(())
}
