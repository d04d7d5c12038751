//! The one place where the bytes of a file become lines of text.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use encoding_rs::WINDOWS_1252;
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Western text seldom has so many accented letters in a row, and any other script always has.
const FOREIGN_RUN: usize = 4;

/// The lines of UTF-8, Windows-1252, or UTF-16 with a byte order mark, without their endings.
pub struct Lines {
    name: String,
    reader: Box<dyn BufRead + Send>,
    encoding: Encoding,
    number: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    /// All has been ASCII so far.
    Open,
    Utf8,
    Utf16,
    /// Since the line with this number.
    Windows(usize),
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
        let encoding = match source.fill_buf().with_context(|| format!("cannot read {name}"))? {
            [0xef] | [0xef, 0xbb, ..] => Encoding::Utf8,
            [0xfe | 0xff] | [0xfe, 0xff, ..] | [0xff, 0xfe, ..] => Encoding::Utf16,
            _ => Encoding::Open,
        };
        // The decoder waits for three bytes, which would hold back a short first line on a pipe.
        let reader: Box<dyn BufRead + Send> = if encoding != Encoding::Open {
            Box::new(BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)))
        } else {
            Box::new(source)
        };
        Ok(Self { name, reader, encoding, number: 0 })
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
        let mut line = self.decode(bytes)?;
        line.truncate(line.trim_end_matches(['\n', '\r']).len());
        // The decoder reports damage only by this character.
        if self.encoding == Encoding::Utf16 && line.contains(char::REPLACEMENT_CHARACTER) {
            return Err(self.error("not valid UTF-16; save the file as UTF-8"));
        }
        if self.number == 1 && line.matches('\0').count() * 3 > line.len() {
            return Err(self.error("full of zero bytes, like UTF-16 with no byte order mark; save the file as UTF-8"));
        }
        Ok(Some(line))
    }

    /// The first line that is not ASCII decides the encoding. A file that then changes it is damaged.
    fn decode(&mut self, bytes: Vec<u8>) -> Result<String> {
        match (String::from_utf8(bytes), self.encoding) {
            (Ok(line), Encoding::Open) if !line.is_ascii() => {
                self.encoding = Encoding::Utf8;
                Ok(line)
            }
            (Ok(line), Encoding::Windows(first)) if !line.is_ascii() => {
                Err(self.error(format!("this line is UTF-8, but line {first} is not; save the file as UTF-8")))
            }
            (Ok(line), _) => Ok(line),
            (Err(error), Encoding::Open | Encoding::Windows(_)) if could_be_windows(error.as_bytes()) => {
                if self.encoding == Encoding::Open {
                    tracing::warn!("{}", self.error("not UTF-8, so the file is read as Windows-1252"));
                    self.encoding = Encoding::Windows(self.number);
                }
                Ok(WINDOWS_1252.decode_without_bom_handling(error.as_bytes()).0.into_owned())
            }
            (Err(error), _) => {
                let place = error.utf8_error().valid_up_to();
                let byte = error.as_bytes()[place];
                Err(self.error(format!("byte {} (0x{byte:02X}) is not valid UTF-8; save the file as UTF-8", place + 1)))
            }
        }
    }

    /// All that is left, with a line feed after each line.
    pub fn read_to_end(&mut self) -> Result<String> {
        let mut text = String::new();
        while let Some(line) = self.read()? {
            text.extend([&line, "\n"]);
        }
        Ok(text)
    }

    /// An error about the line that was read last.
    pub fn error(&self, cause: impl Display) -> anyhow::Error {
        anyhow!("{}, line {}: {cause}", self.name, self.number.max(1))
    }
}

/// Every byte means something in Windows-1252, so this rules out damaged UTF-8, other code pages and binary files.
fn could_be_windows(line: &[u8]) -> bool {
    let is_unassigned = |byte: &u8| matches!(byte, 0x00..=0x08 | 0x81 | 0x8d | 0x8f | 0x90 | 0x9d);
    let begins_as_utf8 = line.utf8_chunks().next().is_some_and(|chunk| !chunk.valid().is_ascii());
    !begins_as_utf8 && !line.iter().any(is_unassigned) && line.split(u8::is_ascii).all(|run| run.len() < FOREIGN_RUN)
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
    fn what_is_not_utf8_is_windows_1252() {
        assert_eq!(read_all(b"\xfeing\r\nplain\r\n\x93\xc5re\x94 \x80").unwrap(), ["þing", "plain", "“Åre” €"]);
    }

    #[test]
    fn damage_is_reported_with_its_line() {
        let lone_surrogate = [utf16("\u{feff}ok\n", u16::to_le_bytes), vec![0x00, 0xd8, b'x', 0]].concat();
        let cases = [
            (b"caf\xc3\xa9\ncaf\xe9\n".to_vec(), "in.txt, line 2: byte 4 (0xE9) is not valid UTF-8"),
            (b"caf\xe9\ncaf\xc3\xa9\n".to_vec(), "in.txt, line 2: this line is UTF-8, but line 1 is not"),
            (b"\xcc\xee\xf1\xea\xe2\xe0\n".to_vec(), "in.txt, line 1: byte 1 (0xCC) is not valid UTF-8"),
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
