//! A connection to one broker, logged in by SASL OAUTHBEARER.

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::tls;
use super::wire::{Api, Request, Response};
use crate::kafka::{Properties, REQUEST_TIMEOUT};

const SASL_HANDSHAKE: Api = Api { key: 17, version: 1 };
const SASL_AUTHENTICATE: Api = Api { key: 36, version: 1 };
const LARGEST_RESPONSE_BYTES: usize = 1 << 20;

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub struct Connection(Box<dyn Stream>);

impl Connection {
    pub fn open(address: &str, properties: &Properties, token: &str) -> Result<Self> {
        let socket = connect(address)?;
        socket.set_read_timeout(Some(REQUEST_TIMEOUT))?;
        socket.set_write_timeout(Some(REQUEST_TIMEOUT))?;
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let mut connection = match properties.is("security.protocol", "SASL_PLAINTEXT") {
            true => Self(Box::new(socket)),
            false => Self(Box::new(tls::connect(host, socket, properties)?)),
        };
        connection.log_in(token)?;
        Ok(connection)
    }

    fn log_in(&mut self, token: &str) -> Result<()> {
        if let Some(code) = self.send(Request::new(SASL_HANDSHAKE).string("OAUTHBEARER"))?.error_code()? {
            bail!(code);
        }
        let message = format!("n,,\x01auth=Bearer {token}\x01\x01");
        let mut response = self.send(Request::new(SASL_AUTHENTICATE).bytes(message.as_bytes()))?;
        let (error, reason, length) = (response.error_code()?, response.string()?, response.int32()?);
        // A refusal may also come as a challenge.
        let challenge = response.text(length)?;
        ensure!(error.is_none() && challenge.is_empty(), "it refuses the token: {reason}{challenge}");
        Ok(())
    }

    pub fn send(&mut self, request: &Request) -> Result<Response> {
        self.0.write_all(&request.framed())?;
        let mut length = [0; 4];
        self.0.read_exact(&mut length).context("it does not answer")?;
        let length = u32::from_be_bytes(length) as usize;
        ensure!(length <= LARGEST_RESPONSE_BYTES, "it does not answer as a Kafka broker");
        let mut frame = vec![0; length];
        self.0.read_exact(&mut frame).context("its answer breaks off")?;
        Response::new(frame)
    }
}

fn connect(address: &str) -> Result<TcpStream> {
    let mut failure = anyhow!("its name has no address");
    for candidate in address.to_socket_addrs()? {
        match TcpStream::connect_timeout(&candidate, REQUEST_TIMEOUT) {
            Ok(socket) => return Ok(socket),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}
