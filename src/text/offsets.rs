//! The three units of an offset, each with its own type so that mixing them fails to compile.

use super::ByteSpan;

/// A range of Unicode code points, end exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodePointSpan {
    pub start: usize,
    pub end: usize,
}

/// A range of UTF-16 code units, end exclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Utf16Span {
    pub start: usize,
    pub end: usize,
}

/// Converts the spans of one text between units.
pub struct Offsets {
    code_points: usize,
    /// Where each code point starts, and where the last ends. Empty for ASCII, in which all units agree.
    positions: Vec<Position>,
}

#[derive(Clone, Copy)]
struct Position {
    byte: usize,
    utf16: usize,
}

impl Offsets {
    pub fn new(text: &str) -> Self {
        if text.is_ascii() {
            return Self { code_points: text.len(), positions: Vec::new() };
        }
        let mut position = Position { byte: 0, utf16: 0 };
        let mut positions = vec![position];
        for c in text.chars() {
            position = Position { byte: position.byte + c.len_utf8(), utf16: position.utf16 + c.len_utf16() };
            positions.push(position);
        }
        Self { code_points: positions.len() - 1, positions }
    }

    pub fn code_points(&self, span: ByteSpan) -> CodePointSpan {
        let convert = |byte| match self.positions.as_slice() {
            [] => byte,
            positions => positions.partition_point(|position| position.byte < byte),
        };
        CodePointSpan { start: convert(span.start), end: convert(span.end) }
    }

    pub fn utf16(&self, span: ByteSpan) -> Utf16Span {
        let CodePointSpan { start, end } = self.code_points(span);
        Utf16Span { start: self.position(start).utf16, end: self.position(end).utf16 }
    }

    /// `None` if the span is empty or reaches past the text, as one from outside may.
    pub fn bytes(&self, span: CodePointSpan) -> Option<ByteSpan> {
        (span.start < span.end && span.end <= self.code_points)
            .then(|| ByteSpan { start: self.position(span.start).byte, end: self.position(span.end).byte })
    }

    fn position(&self, code_point: usize) -> Position {
        self.positions.get(code_point).copied().unwrap_or(Position { byte: code_point, utf16: code_point })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_span_converts_both_ways() {
        for text in ["plain", "é𝄞 中x🎈"] {
            let offsets = Offsets::new(text);
            let edges: Vec<_> = text.char_indices().map(|(byte, _)| byte).chain([text.len()]).collect();
            let units = |byte: usize| text[..byte].encode_utf16().count();
            for end in 0..edges.len() {
                for start in 0..end {
                    let span = ByteSpan { start: edges[start], end: edges[end] };
                    assert_eq!(offsets.code_points(span), CodePointSpan { start, end });
                    assert_eq!(offsets.utf16(span), Utf16Span { start: units(span.start), end: units(span.end) });
                    assert_eq!(offsets.bytes(CodePointSpan { start, end }), Some(span));
                }
            }
        }
    }

    #[test]
    fn empty_and_outlying_spans_have_no_bytes() {
        for text in ["abc", "äöü"] {
            for (start, end) in [(1, 1), (2, 1), (0, 4), (7, 9)] {
                assert_eq!(Offsets::new(text).bytes(CodePointSpan { start, end }), None);
            }
        }
    }
}
