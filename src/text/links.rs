//! Web and mail addresses. Each is one word, so no piece of it is a name.

use std::sync::LazyLock;

use regex::Regex;

use super::words::Class;
use super::{ByteSpan, markup};

/// Up to where its path begins. A bare host is no link, since it is also how some companies are named.
static BEGINNING: LazyLock<Regex> = LazyLock::new(|| {
    // Labels are counted, so that a search never reads far beyond what it finds.
    let pattern = r"(?x-u) (?i:https?):// | \b (?:
          [a-z][a-z0-9]+ :// | (?:www|WWW|Www) \.
        | [A-Za-z0-9_%+-]+ (?: \. [A-Za-z0-9_%+-]+ ){0,4} @ (?: [A-Za-z0-9-]+ \. ){1,5} (?: [a-z]{2,} | [A-Z]{2,} ) \b
        | (?: [A-Za-z0-9-]+ \. ){1,5} (?:com|org|net|gov|edu|info|ly|COM|ORG) (?: :[0-9]+ )? (?: / | \?[a-z_]+= )
        | (?: [a-z0-9-]+ \. ){1,5} (?: [a-ik-z][a-z] | jp | app|dev|xyz|news|biz|blog|shop ) (?: :[0-9]+ )? /
        | [a-z0-9-]{2,} (?: \. [a-z0-9-]{2,} ){1,4} \. (?: com|org|net|gov|edu|[a-z]{2} ) \b
    )";
    Regex::new(pattern).expect("the pattern is valid")
});

/// A quick test that passes every text with a link, and few others.
fn may_have_one(text: &str) -> bool {
    let is_a_sign = |(&a, &b): (&u8, &u8)| {
        let is_in_a_host = (a == b'.') & b.is_ascii_alphabetic();
        is_in_a_host | (a.eq_ignore_ascii_case(&b'w') & (b == b'.')) | ((a == b':') & (b == b'/'))
    };
    // With no branch, so that it is vectorised.
    let bytes = text.as_bytes();
    bytes.iter().zip(bytes.get(1..).unwrap_or_default()).fold(false, |found, pair| found | is_a_sign(pair))
}

pub(super) fn first_beginning(text: &str) -> Option<ByteSpan> {
    may_have_one(text).then(|| next_beginning(text, 0)).flatten()
}

/// That of the first link at `from` or later.
pub(super) fn next_beginning(text: &str, from: usize) -> Option<ByteSpan> {
    BEGINNING.find_at(text, from).map(|found| ByteSpan { start: found.start(), end: found.end() })
}

pub(super) fn with_path(text: &str, beginning: ByteSpan) -> ByteSpan {
    let (host, rest) = (beginning.of(text), &text[beginning.end..]);
    let has_a_path = host.ends_with(['/', '.', '=']) || (rest.starts_with('/') && !host.contains('@'));
    ByteSpan { end: beginning.end + if has_a_path { path_length(rest) } else { 0 }, ..beginning }
}

/// Whether `word`, which is one of a text's words, is a link.
pub(super) fn is_link(word: &str) -> bool {
    first_beginning(word).is_some_and(|link| link.start == 0)
}

/// Without the punctuation of the sentence around it.
fn path_length(path: &str) -> usize {
    let (mut length, mut open_brackets, mut previous) = (0, 0, '/');
    for (index, c) in path.char_indices() {
        let goes_on = match c {
            '<' | '>' | '"' | '|' | '`' => false,
            '&' => markup::reference(&path[index..]).is_none_or(|(escaped, _)| escaped == '&'),
            ')' | ']' => open_brackets > 0,
            '!'..='~' => true,
            _ => match Class::of(c) {
                Class::Letter | Class::Mark => true,
                // These scripts leave no space after a link.
                Class::Unspaced | Class::Hangul => !previous.is_ascii_alphanumeric(),
                _ => false,
            },
        };
        if !goes_on {
            break;
        }
        open_brackets += i32::from(matches!(c, '(' | '[')) - i32::from(matches!(c, ')' | ']'));
        if !matches!(c, '.' | ',' | ';' | ':' | '!' | '?' | '\'' | '*' | '(' | '[') {
            length = index + c.len_utf8();
        }
        previous = c;
    }
    length
}
