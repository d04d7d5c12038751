//! The encoding of a file that is not Unicode.

use anyhow::{Context, Result};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;

/// Names the encoding, since a few short lines can be too little to guess it from.
pub const VARIABLE: &str = "SPANSTREAM_ENCODING";

pub fn guess(sample: &[u8]) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    // Lines of UTF-8, as a joined file may have, say nothing of the others' encoding.
    for line in sample.split_inclusive(|&byte| byte == b'\n').filter(|line| str::from_utf8(line).is_err()) {
        detector.feed(line, false);
    }
    detector.guess(None, Utf8Detection::Deny)
}

pub fn from_environment() -> Result<Option<&'static Encoding>> {
    let Some(label) = std::env::var_os(VARIABLE).filter(|label| !label.is_empty()) else { return Ok(None) };
    // Lines are split before they are decoded.
    let encoding = Encoding::for_label(label.as_encoded_bytes()).filter(|encoding| encoding.is_ascii_compatible());
    encoding.map(Some).with_context(|| format!("{VARIABLE} is {label:?}; name a code page, such as windows-1250"))
}
