//! The fields of requests and responses, in the versions before tagged fields.

use anyhow::{Context, Result};
use bytes::{Buf, Bytes};
use rdkafka::types::RDKafkaRespErr;

use crate::kafka::ErrorCode;

const CUT_SHORT: &str = "its answer is cut short";

pub struct Api {
    pub key: i16,
    pub version: i16,
}

pub struct Request(Vec<u8>);

impl Request {
    /// One is sent at a time, so all have the same correlation id.
    pub fn new(api: Api) -> Self {
        let mut request = Self(Vec::new());
        request.int16(api.key).int16(api.version).int32(0).string("spanstream");
        request
    }

    pub fn int8(&mut self, value: i8) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn int16(&mut self, value: i16) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn int32(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    /// Starts an array.
    pub fn count(&mut self, count: usize) -> &mut Self {
        self.int32(count as i32)
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        self.int16(text.len() as i16).raw(text.as_bytes())
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.count(bytes.len()).raw(bytes)
    }

    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn framed(&self) -> Vec<u8> {
        [&(self.0.len() as u32).to_be_bytes(), &self.0[..]].concat()
    }
}

pub struct Response(Bytes);

impl Response {
    pub fn new(frame: Vec<u8>) -> Result<Self> {
        let mut response = Self(frame.into());
        let _correlation_id = response.int32()?;
        Ok(response)
    }

    pub fn int8(&mut self) -> Result<i8> {
        self.0.try_get_i8().context(CUT_SHORT)
    }

    pub fn int32(&mut self) -> Result<i32> {
        self.0.try_get_i32().context(CUT_SHORT)
    }

    pub fn error_code(&mut self) -> Result<Option<ErrorCode>> {
        let code = i32::from(self.0.try_get_i16().context(CUT_SHORT)?);
        Ok((code != 0).then(|| RDKafkaRespErr::try_from(code).map_or(ErrorCode::Unknown, ErrorCode::from)))
    }

    /// Empty for null.
    pub fn string(&mut self) -> Result<String> {
        let length = self.0.try_get_i16().context(CUT_SHORT)?;
        self.text(length.into())
    }

    pub fn text(&mut self, length: i32) -> Result<String> {
        let length = length.max(0) as usize;
        let text = String::from_utf8_lossy(self.0.get(..length).context(CUT_SHORT)?).into_owned();
        self.0.advance(length);
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_that_is_cut_anywhere_is_an_error() {
        let frame = b"\0\0\0\0\0\x04news\0\x24\xff\xff";
        let read = |frame: &[u8]| {
            let mut response = Response::new(frame.into())?;
            anyhow::Ok((response.string()?, response.error_code()?, response.string()?))
        };
        assert_eq!(read(frame).unwrap(), ("news".into(), Some(ErrorCode::TopicAlreadyExists), String::new()));
        assert!((0..frame.len()).all(|length| read(&frame[..length]).is_err()));
    }
}
