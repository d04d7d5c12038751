//! The one place where the bytes of a file become lines of text.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The lines of UTF-8 text, or of UTF-16 with a byte order mark, without their endings.
pub struct Lines {
    name: String,
    reader: Box<dyn BufRead + Send>,
    utf16: bool,
    number: usize,
}

impl Lines {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::new(path.display().to_string(), file)
    }

    /// Waits for the first byte. `name` is what errors call the source.
    pub fn new(name: impl Into<String>, source: impl Read + Send + 'static) -> Result<Self> {
        let name = name.into();
        let mut source = BufReader::new(source);
        let first = source.fill_buf().with_context(|| format!("cannot read {name}"))?.first().copied();
        // The decoder waits for three bytes, which would hold back a short first line on a pipe.
        let reader: Box<dyn BufRead + Send> = if matches!(first, Some(0xef | 0xfe | 0xff)) {
            Box::new(BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)))
        } else {
            Box::new(source)
        };
        Ok(Self { name, reader, utf16: matches!(first, Some(0xfe | 0xff)), number: 0 })
    }

    pub fn read(&mut self) -> Result<Option<String>> {
        let mut bytes = Vec::new();
        if self.reader.read_until(b'\n', &mut bytes).with_context(|| format!("cannot read {}", self.name))? == 0 {
            return Ok(None);
        }
        if self.number == 0 && !bytes.ends_with(b"\n") && bytes.contains(&b'\r') {
            // A whole file without a line feed ends its lines as old Macs did.
            bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
            self.reader = Box::new(Cursor::new(bytes));
            return self.read();
        }
        self.number += 1;
        let mut line = String::from_utf8(bytes).map_err(|error| {
            let place = error.utf8_error().valid_up_to();
            let byte = error.as_bytes()[place];
            self.error(format!("byte {} (0x{byte:02X}) is not valid UTF-8; save the file as UTF-8", place + 1))
        })?;
        line.truncate(line.trim_end_matches(['\n', '\r']).len());
        // The decoder reports damage only by this character.
        if self.utf16 && line.contains(char::REPLACEMENT_CHARACTER) {
            return Err(self.error("not valid UTF-16; save the file as UTF-8"));
        }
        if self.number == 1 && line.matches('\0').count() * 3 > line.len() {
            return Err(self.error("full of zero bytes, like UTF-16 with no byte order mark; save the file as UTF-8"));
        }
        Ok(Some(line))
    }

    /// An error about the line that was read last.
    pub fn error(&self, cause: impl Display) -> anyhow::Error {
        self.error_at(self.number.max(1), cause)
    }

    pub fn error_at(&self, line: usize, cause: impl Display) -> anyhow::Error {
        anyhow!("{}, line {line}: {cause}", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_all(bytes: &[u8]) -> Result<Vec<String>> {
        let mut lines = Lines::new("in.txt", Cursor::new(bytes.to_vec()))?;
        std::iter::from_fn(|| lines.read().transpose()).collect()
    }

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn encodings_and_line_endings_give_the_same_lines() {
        let files = [
            "Åre\n\n🎿 x\n".into(),
            "Åre\r\n\r\n🎿 x".into(),
            "Åre\r\r🎿 x\r".into(),
            "\u{feff}Åre\n\n🎿 x\n".into(),
            utf16("\u{feff}Åre\r\n\r\n🎿 x\r\n", u16::to_le_bytes),
            utf16("\u{feff}Åre\n\n🎿 x", u16::to_be_bytes),
        ];
        for file in files {
            assert_eq!(read_all(&file).unwrap(), ["Åre", "", "🎿 x"], "{file:?}");
        }
    }

    #[test]
    fn damage_is_reported_with_its_line() {
        let lone_surrogate = [utf16("\u{feff}ok\n", u16::to_le_bytes), vec![0x00, 0xd8, b'x', 0]].concat();
        let cases = [
            (b"ok\ncaf\xe9\n".to_vec(), "in.txt, line 2: byte 4 (0xE9) is not valid UTF-8"),
            (b"\xef\xbb\xbfok\n\xe9\n".to_vec(), "in.txt, line 2: byte 1 (0xE9) is not valid UTF-8"),
            (lone_surrogate, "in.txt, line 2: not valid UTF-16"),
            (utf16("plain\n", u16::to_le_bytes), "in.txt, line 1: full of zero bytes"),
        ];
        for (file, expected) in cases {
            let error = read_all(&file).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
