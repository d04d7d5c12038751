//! HTML in text that may be no HTML at all: `a < b`, `<Ada>` and `AT&T` stay as they are.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;

const LONGEST_REFERENCE: usize = 32;
const INLINE: &[&str] = &[
    "a", "abbr", "b", "bdi", "big", "cite", "code", "del", "dfn", "em", "font", "i", "ins", "kbd", "label", "strike",
    "var", "mark", "nobr", "q", "s", "small", "span", "strong", "sub", "time", "tt", "u", "wbr",
];
/// The other elements that often have neither an attribute nor an end tag.
const OFTEN_OPEN: &[&str] = &["br", "hr", "p", "li", "td", "th", "tr", "div", "html", "body", "ul", "ol"];

/// What a tag does to the text around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    Inline,
    /// Ends a word, though it leaves no space.
    Apart,
    LineBreak,
    Block,
}

/// The character that the reference at the start of `text` stands for, and the reference's length.
pub(super) fn reference(text: &str) -> Option<(char, usize)> {
    // Feeds often escape what was escaped already.
    let body = text.strip_prefix('&')?.trim_start_matches("amp;");
    let skipped = text.len() - body.len();
    let name = body.bytes().take(LONGEST_REFERENCE).take_while(|&byte| byte.is_ascii_alphanumeric() || byte == b'#');
    let length = name.count() + 1;
    if length > 2 && body.as_bytes().get(length - 1) == Some(&b';') {
        let decoded = htmlize::unescape_attribute(format!("&{}", &body[..length]));
        if decoded.chars().count() <= 2 {
            return Some((decoded.chars().next()?, skipped + length));
        }
    }
    // A cut text, or an old page, lacks the semicolon.
    let bare = [("amp", '&'), ("nbsp", '\u{a0}'), ("quot", '"'), ("lt", '<'), ("gt", '>')];
    let bare = bare.into_iter().find(|&(name, _)| name == &body[..length - 1]);
    bare.map(|(name, c)| (c, skipped + name.len())).or((skipped > 1).then_some(('&', skipped)))
}

/// Whatever has the form of a tag.
pub(super) struct Tag<'a> {
    name: &'a str,
    is_end: bool,
    /// With any closing slash.
    attributes: &'a str,
    pub length: usize,
}

impl<'a> Tag<'a> {
    /// It never reads past the next tag, which keeps a text's cost linear.
    pub fn at_start_of(text: &'a str) -> Option<Self> {
        let inner = text.strip_prefix('<')?;
        let named = inner.strip_prefix('/').unwrap_or(inner);
        if !named.starts_with(|c: char| c.is_ascii_alphabetic() || matches!(c, '!' | '?')) {
            return None;
        }
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_:".contains(byte);
        let (name, rest) = named.split_at(1 + named.bytes().skip(1).take_while(is_in_name).count());
        let attributes = &rest[..closing_bracket(rest)?];
        let is_well_formed = matches!(attributes, "" | "/") || attributes.starts_with(char::is_whitespace);
        let length = text.len() - rest.len() + attributes.len() + 1;
        let tag = Self { name, is_end: named.len() < inner.len(), attributes: attributes.trim(), length };
        (is_well_formed || name.starts_with("!--")).then_some(tag)
    }

    fn is_one_of(&self, names: &[&str]) -> bool {
        names.iter().any(|name| name.eq_ignore_ascii_case(self.name))
    }

    pub fn layout(&self) -> Layout {
        if self.is_one_of(&["sup", "img"]) {
            Layout::Apart
        } else if self.is_one_of(&["br"]) {
            Layout::LineBreak
        } else if self.is_one_of(INLINE) || self.name.starts_with("!--") {
            Layout::Inline
        } else {
            Layout::Block
        }
    }

    /// Whether it is markup even with no end tag in sight.
    fn is_unmistakable(&self) -> bool {
        let is_known = self.is_one_of(INLINE) || self.is_one_of(OFTEN_OPEN) || self.is_one_of(&["img"]);
        match self.attributes {
            _ if self.name.starts_with(['!', '?']) => self.name.len() > 2,
            // News wires put tickers such as <A> in brackets.
            "" => self.is_end || (is_known && (self.name.len() > 1 || self.name.starts_with(char::is_lowercase))),
            "/" => true,
            attributes => {
                attributes.contains("=\"")
                    || attributes.contains("='")
                    || attributes.split(' ').all(|pair| pair.contains('='))
            }
        }
    }
}

fn closing_bracket(attributes: &str) -> Option<usize> {
    let (mut quote, mut previous) = (None, b' ');
    for (index, byte) in attributes.bytes().enumerate() {
        match byte {
            b'<' if quote.is_none() || !attributes[index + 1..].starts_with(' ') => return None,
            b'>' if quote.is_none() => return Some(index),
            b'"' | b'\'' if quote.is_none() && previous == b'=' => quote = Some(byte),
            _ if quote == Some(byte) => quote = None,
            _ => {}
        }
        previous = byte;
    }
    None
}

/// Tells a text's tags from its other angle brackets.
pub(super) struct Tags<'a> {
    text: &'a str,
    /// By its name in lower case, where each of an element's end tags ends.
    end_tags: OnceCell<HashMap<String, Vec<usize>>>,
    last_comment_end: OnceCell<Option<usize>>,
}

impl<'a> Tags<'a> {
    pub fn of(text: &'a str) -> Self {
        Self { text, end_tags: OnceCell::new(), last_comment_end: OnceCell::new() }
    }

    /// The markup at `start`, and where it ends. A script or a style sheet is markup as a whole.
    pub fn at(&self, start: usize) -> Option<(Layout, usize)> {
        let rest = &self.text[start..];
        let Some(tag) = Tag::at_start_of(rest) else { return self.comment_with_tags(start) };
        let end = start + tag.length;
        if tag.name.starts_with("!--") && !rest[..tag.length].ends_with("-->") {
            return self.comment_with_tags(start);
        }
        if !tag.is_end && tag.is_one_of(&["script", "style"]) {
            return Some((Layout::Block, self.end_of(&tag, end).unwrap_or(end)));
        }
        if !tag.is_unmistakable() {
            self.end_of(&tag, end)?;
        }
        Some((tag.layout(), end))
    }

    fn comment_with_tags(&self, start: usize) -> Option<(Layout, usize)> {
        let body = self.text[start..].strip_prefix("<!--")?;
        self.last_comment_end.get_or_init(|| self.text.rfind("-->")).filter(|&last| last > start)?;
        Some((Layout::Block, start + "<!--".len() + body.find("-->")? + "-->".len()))
    }

    fn end_of(&self, element: &Tag, from: usize) -> Option<usize> {
        let ends = self.end_tags.get_or_init(|| end_tags(self.text)).get(&element.name.to_ascii_lowercase())?;
        ends.get(ends.partition_point(|&end| end <= from)).copied()
    }
}

fn end_tags(text: &str) -> HashMap<String, Vec<usize>> {
    let mut ends = HashMap::<_, Vec<_>>::new();
    for (start, _) in text.match_indices("</") {
        if let Some(tag) = Tag::at_start_of(&text[start..]) {
            ends.entry(tag.name.to_ascii_lowercase()).or_default().push(start + tag.length);
        }
    }
    ends
}

/// One word as a browser shows it.
pub fn without_markup(word: &str) -> Cow<'_, str> {
    if word.len() < 3 || !word.bytes().any(|byte| matches!(byte, b'&' | b'<')) {
        return word.into();
    }
    let (mut shown, mut rest) = (String::new(), word);
    while let Some(c) = rest.chars().next() {
        if let Some(tag) = Tag::at_start_of(rest) {
            rest = &rest[tag.length..];
            continue;
        }
        let (c, length) = reference(rest).unwrap_or((c, c.len_utf8()));
        shown.push(c);
        rest = &rest[length..];
    }
    shown.into()
}
