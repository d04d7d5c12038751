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

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use openssl::asn1::Asn1Time;
    use openssl::hash::MessageDigest;
    use openssl::pkey::{PKey, Private};
    use openssl::ssl::SslAcceptor;
    use openssl::x509::X509;
    use openssl::x509::extension::SubjectAlternativeName;

    use super::*;

    fn self_signed(host: &str) -> Result<(X509, PKey<Private>)> {
        let key = PKey::ec_gen("prime256v1")?;
        let mut builder = X509::builder()?;
        builder.set_version(2)?;
        builder.set_pubkey(&key)?;
        builder.set_not_before(&*Asn1Time::from_unix(0)?)?;
        builder.set_not_after(&*Asn1Time::days_from_now(1)?)?;
        let mut name = openssl::x509::X509Name::builder()?;
        name.append_entry_by_text("CN", host)?;
        let name = name.build();
        builder.set_subject_name(&name)?;
        builder.set_issuer_name(&name)?;
        builder
            .append_extension(SubjectAlternativeName::new().dns(host).build(&builder.x509v3_context(None, None))?)?;
        builder.sign(&key, MessageDigest::sha256())?;
        Ok((builder.build(), key))
    }

    #[test]
    fn the_authority_and_the_host_name_are_checked_unless_that_is_switched_off() -> Result<()> {
        let (certificate, key) = self_signed("broker")?;
        let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
        acceptor.set_certificate(&certificate)?;
        acceptor.set_private_key(&key)?;
        let (acceptor, listener) = (acceptor.build(), TcpListener::bind("127.0.0.1:0")?);

        let trusting = |one: &X509| anyhow::Ok(format!("'ssl.ca.pem' = '''{}'''\n", String::from_utf8(one.to_pem()?)?));
        let (right, wrong) = (trusting(&certificate)?, trusting(&self_signed("broker")?.0)?);
        for (host, table, connects) in [
            ("broker", right.clone(), true),
            ("other", right.clone(), false),
            ("other", right + "'ssl.endpoint.identification.algorithm' = 'none'", true),
            ("broker", String::new(), false),
            ("broker", wrong.clone(), false),
            ("broker", wrong + "'enable.ssl.certificate.verification' = false", true),
        ] {
            let (properties, socket) = (toml::from_str(&table)?, TcpStream::connect(listener.local_addr()?)?);
            let (accepted, _) = listener.accept()?;
            let outcome = std::thread::scope(|scope| {
                scope.spawn(|| acceptor.accept(accepted).is_ok());
                connect(host, socket, &properties)
            });
            assert_eq!(outcome.is_ok(), connects, "{host} {table}");
        }
        Ok(())
    }
}
