//! gzip and zstd, told by their first bytes.

use std::io::{self, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
/// The skippable frame with which `pzstd` begins.
const PARALLEL_ZSTD: &[u8] = b"\x50\x2a\x4d\x18";
const SIGNATURES: [&[u8]; 3] = [GZIP, ZSTD, PARALLEL_ZSTD];

pub fn is_compressed(content: &[u8]) -> bool {
    SIGNATURES.iter().any(|signature| content.starts_with(signature))
}

/// The content of `source`, compressed or not. Reading an archive that is cut short ends in an error.
pub fn decompressed(mut source: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    // Byte by byte, since a stream may have nothing more to give for now.
    let mut head = Vec::new();
    while SIGNATURES.iter().any(|signature| signature.len() > head.len() && signature.starts_with(&head)) {
        if source.by_ref().take(1).read_to_end(&mut head)? == 0 {
            break;
        }
    }
    let whole = Cursor::new(head.clone()).chain(source);
    Ok(match &head[..] {
        GZIP => Box::new(MultiGzDecoder::new(whole)),
        ZSTD | PARALLEL_ZSTD => Box::new(zstd::Decoder::new(whole)?),
        _ => Box::new(whole),
    })
}

/// In lower case, and of the file inside an archive: `csv` for `Names.CSV.gz`.
pub fn extension(path: &Path) -> String {
    let last = |path: &Path| path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    match last(path).as_str() {
        "gz" | "gzip" | "zst" | "zstd" => last(&path.with_extension("")),
        other => other.into(),
    }
}
