//! Web and mail addresses. Each is one word, so no piece of it is a name.

use std::sync::LazyLock;

use regex::Regex;

use super::words::Class;
use super::{ByteSpan, markup};

/// Up to where its path begins. A bare host is no link, since it is also how some companies are named.
static BEGINNING: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u) \b (?:
          [A-Za-z][A-Za-z0-9]+ :// | (?:www|WWW|Www) \.
        | (?: [A-Za-z0-9-]+ \. )+ (?:com|org|net|gov|edu|info) /
        | (?: [a-z0-9-]+ \. )+ [a-z]{2} /
        | [A-Za-z0-9._%+-]+ @ (?: [A-Za-z0-9-]+ \. )+ (?: [a-z]{2,} | [A-Z]{2,} ) \b
    )";
    Regex::new(pattern).expect("the pattern is valid")
});

/// The first that starts at `from` or later.
pub(super) fn next(text: &str, from: usize) -> Option<ByteSpan> {
    let found = BEGINNING.find_at(text, from)?;
    let is_mail = !found.as_str().ends_with(['/', '.']);
    let path = if is_mail { 0 } else { path_length(&text[found.end()..]) };
    Some(ByteSpan { start: found.start(), end: found.end() + path })
}

/// Whether `word`, which is one of a text's words, is a link.
pub(super) fn is_link(word: &str) -> bool {
    next(word, 0).is_some_and(|link| link.start == 0)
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
