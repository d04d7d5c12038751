//! The one place where the bytes of a file become lines of text.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytes;
use tracing::warn;

use super::{decompressed, encoding};

const BUFFER_BYTES: usize = 64 << 10;
/// An encoding is guessed from this much, starting at the first line that is not ASCII.
const SAMPLE_BYTES: usize = 1 << 20;
/// A whole JSON array is often one line.
const MOST_LINE_BYTES: u64 = 128 << 20;
/// Of the line that a warning quotes.
const QUOTED_CHARS: usize = 60;

type ByteSource = Box<dyn Read + Send>;

/// The lines of a file, without their endings. It may be compressed.
pub struct Lines {
    name: String,
    reader: BufReader<ByteSource>,
    /// Reading ahead could wait for ever.
    is_stream: bool,
    /// Set by a byte order mark, or else by the first line that is not ASCII.
    encoding: Option<&'static Encoding>,
    /// The line that set it.
    encoding_line: usize,
    has_warned_of_utf8: bool,
    number: usize,
}

impl Lines {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let is_stream = !file.metadata().is_ok_and(|metadata| metadata.is_file());
        Ok(Self { is_stream, ..Self::new(path.display().to_string(), file) })
    }

    /// `name` is what errors call the source.
    pub fn new(name: impl Into<String>, source: impl Read + Send + 'static) -> Self {
        Self {
            name: name.into(),
            reader: BufReader::with_capacity(BUFFER_BYTES, Box::new(source)),
            is_stream: false,
            encoding: None,
            encoding_line: 0,
            has_warned_of_utf8: false,
            number: 0,
        }
    }

    /// Gives each line as soon as it has come.
    pub fn stream(name: impl Into<String>, source: impl Read + Send + 'static) -> Self {
        Self { is_stream: true, ..Self::new(name, source) }
    }

    pub fn read(&mut self) -> Result<Option<String>> {
        let bytes = if self.number == 0 { self.read_first_line() } else { self.read_line() };
        let bytes = bytes.with_context(|| format!("cannot read {}", self.name))?;
        if bytes.is_empty() {
            return Ok(None);
        }
        self.number += 1;
        if self.number == 1 && bytes.iter().filter(|&&byte| byte == 0).count() * 3 > bytes.trim_ascii_end().len() {
            return Err(self.error("full of zero bytes, like UTF-16 with no byte order mark; save the file as UTF-8"));
        }
        let mut line = self.decode(bytes)?;
        line.truncate(line.trim_end_matches(['\n', '\r']).len());
        Ok(Some(line))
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

    fn read_line(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if self.reader.by_ref().take(MOST_LINE_BYTES).read_until(b'\n', &mut bytes)? as u64 == MOST_LINE_BYTES {
            let (number, limit) = (self.number + 1, MOST_LINE_BYTES >> 20);
            return Err(io::Error::other(format!("line {number} is over {limit} MiB; give each record a line")));
        }
        Ok(bytes)
    }

    fn read_first_line(&mut self) -> io::Result<Vec<u8>> {
        let source = std::mem::replace(&mut self.reader, BufReader::new(Box::new(io::empty())));
        self.reader = BufReader::with_capacity(BUFFER_BYTES, decompressed(source)?);
        let mut bytes = self.read_line()?;
        if let Some((encoding, mark_length)) = Encoding::for_bom(&bytes) {
            self.encoding = Some(encoding);
            if encoding == UTF_8 {
                bytes.drain(..mark_length);
            } else {
                self.replace_source(|rest| Box::new(DecodeReaderBytes::new(Cursor::new(bytes).chain(rest))));
                bytes = self.read_line()?;
            }
        }
        // A whole file without a line feed ends its lines as old Macs did.
        if !bytes.ends_with(b"\n") && bytes.contains(&b'\r') {
            bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
            self.replace_source(|_| Box::new(Cursor::new(bytes)));
            return self.read_line();
        }
        Ok(bytes)
    }

    /// `wrap` gets what has not been read yet.
    fn replace_source(&mut self, wrap: impl FnOnce(BufReader<ByteSource>) -> ByteSource) {
        let rest = std::mem::replace(&mut self.reader, BufReader::new(Box::new(io::empty())));
        self.reader = BufReader::with_capacity(BUFFER_BYTES, wrap(rest));
    }

    fn decode(&mut self, bytes: Vec<u8>) -> Result<String> {
        if bytes.is_ascii() {
            return Ok(String::from_utf8(bytes)?);
        }
        let encoding = match self.encoding {
            Some(encoding) => encoding,
            None => self.choose_encoding(&bytes)?,
        };
        if encoding == UTF_8 {
            return String::from_utf8(bytes).map_err(|error| {
                let index = error.utf8_error().valid_up_to();
                let byte = error.as_bytes()[index];
                self.error(format!("byte {} (0x{byte:02X}) is not valid UTF-8; save the file as UTF-8", index + 1))
            });
        }
        let line = if encoding.is_ascii_compatible() {
            self.check_not_utf8(&bytes, encoding)?;
            let line = encoding.decode_without_bom_handling_and_without_replacement(&bytes);
            // Any bytes are valid in some code page, but no text holds this one.
            line.map(String::from).filter(|line| !line.contains('\0'))
        } else {
            // The source has decoded UTF-16 already, and reports damage only by this character.
            String::from_utf8(bytes).ok().filter(|line| !line.contains(char::REPLACEMENT_CHARACTER))
        };
        line.ok_or_else(|| self.error(format!("not valid {}; save the file as UTF-8", encoding.name())))
    }

    fn choose_encoding(&mut self, line: &[u8]) -> Result<&'static Encoding> {
        let encoding = if str::from_utf8(line).is_ok() {
            UTF_8
        } else if let Some(named) = encoding::from_environment()? {
            named
        } else {
            self.guess_encoding(line)?
        };
        self.encoding = Some(encoding);
        self.encoding_line = self.number;
        Ok(encoding)
    }

    fn guess_encoding(&mut self, line: &[u8]) -> Result<&'static Encoding> {
        let most = if self.is_stream { self.reader.buffer().len() } else { SAMPLE_BYTES };
        let mut ahead = Vec::new();
        let outcome = self.reader.by_ref().take(most as u64).read_to_end(&mut ahead);
        outcome.with_context(|| format!("cannot read {}", self.name))?;
        let encoding = encoding::guess(&[line, &ahead].concat());
        self.replace_source(|rest| Box::new(Cursor::new(ahead).chain(rest)));

        let quoted: String = encoding.decode_without_bom_handling(line).0.chars().take(QUOTED_CHARS).collect();
        let message = format!(
            "not UTF-8, so the file is read as {}, which is a guess: {:?}. If any letter comes out wrong, save the \
             file as UTF-8 or set {}",
            encoding.name(),
            quoted.trim_end(),
            encoding::VARIABLE
        );
        warn!("{}", self.error(message));
        Ok(encoding)
    }

    /// Joined files can mix encodings. Outside Windows-1252 a short line can also be valid UTF-8 by chance.
    fn check_not_utf8(&mut self, line: &[u8], encoding: &'static Encoding) -> Result<()> {
        if str::from_utf8(line).is_err() {
            return Ok(());
        }
        let first = self.encoding_line;
        if encoding == WINDOWS_1252 {
            return Err(self.error(format!("this line is UTF-8, but line {first} is not; save the file as UTF-8")));
        }
        if !std::mem::replace(&mut self.has_warned_of_utf8, true) {
            let name = encoding.name();
            warn!("{}", self.error(format!("this line could be UTF-8, but is read as {name}, like line {first}")));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use encoding_rs::{SHIFT_JIS, WINDOWS_1250, WINDOWS_1251};

    use super::*;

    fn read_all(bytes: &[u8]) -> Result<Vec<String>> {
        let mut lines = Lines::new("in.txt", Cursor::new(bytes.to_vec()));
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
            utf16("\u{feff}Åre\r\r🎿 x", u16::to_le_bytes),
        ];
        for file in files {
            assert_eq!(read_all(&file).unwrap(), ["Åre", "", "🎿 x"], "{file:?}");
        }
    }

    #[test]
    fn the_code_page_of_a_short_list_is_guessed() {
        for (encoding, text) in [
            (WINDOWS_1252, "name;type\r\nMalmö;LOC\r\n"),
            (WINDOWS_1252, "name;type\r\nZürich;LOC\r\nplain;LOC\r\n“Nestlé” €;ORG\r\n"),
            (WINDOWS_1250, "name;type\r\nŁódź;LOC\r\nWrocław;LOC\r\nDvořák;PER\r\nSPÓŁKA;ORG\r\n"),
            (WINDOWS_1251, "name;type\r\nМосква;LOC\r\nПушкин;PER"),
            (SHIFT_JIS, "name,type\r\n東京,LOC\r\nソニー,ORG\r\n山田太郎,PER\r\n"),
        ] {
            assert_eq!(read_all(&encoding.encode(text).0).unwrap(), Vec::from_iter(text.lines()));
        }
    }

    #[test]
    fn the_first_accent_may_come_far_into_a_file() {
        let text = "plain\n".repeat(SAMPLE_BYTES / 4) + "Łódź\nWrocław\nGdańsk\n";
        for encoding in [UTF_8, WINDOWS_1250] {
            assert!(read_all(&encoding.encode(&text).0).unwrap().into_iter().eq(text.lines()), "{encoding:?}");
        }
    }

    #[test]
    fn a_stream_is_not_read_beyond_what_has_come() {
        struct Stalled;
        impl Read for Stalled {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                panic!("this would wait for ever")
            }
        }
        let text = "Malmö\n";
        let marked = utf16("\u{feff}Malmö\n", u16::to_le_bytes);
        for bytes in [text.into(), WINDOWS_1252.encode(text).0.into_owned(), marked] {
            let mut lines = Lines::stream("in", Cursor::new(bytes).chain(Stalled));
            assert_eq!(lines.read().unwrap().unwrap(), "Malmö");
        }
    }

    #[test]
    fn damage_is_reported_with_its_line() {
        let lone_surrogate = [utf16("\u{feff}ok\n", u16::to_le_bytes), vec![0x00, 0xd8, b'x', 0]].concat();
        let japanese = "東京とソニー\n".repeat(SAMPLE_BYTES / 10);
        let cut_short = [&SHIFT_JIS.encode(&japanese).0[..], b"\x93\n"].concat();
        let last_line = format!("in.txt, line {}: not valid Shift_JIS", SAMPLE_BYTES / 10 + 1);
        let cases = [
            (b"caf\xc3\xa9\ncaf\xe9\n".to_vec(), "in.txt, line 2: byte 4 (0xE9) is not valid UTF-8"),
            (b"caf\xe9\ncaf\xc3\xa9\n".to_vec(), "in.txt, line 2: this line is UTF-8, but line 1 is not"),
            (b"\xef\xbb\xbfok\n\xe9\n".to_vec(), "in.txt, line 2: byte 1 (0xE9) is not valid UTF-8"),
            (b"\x89PNG\0\xe9\xff\n".to_vec(), "in.txt, line 1: not valid "),
            (lone_surrogate, "in.txt, line 2: not valid UTF-16"),
            (cut_short, &last_line),
            (utf16("plain\n", u16::to_le_bytes), "in.txt, line 1: full of zero bytes"),
        ];
        for (file, expected) in cases {
            let error = read_all(&file).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
