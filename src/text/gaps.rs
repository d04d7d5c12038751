//! What counts of the space between two words.

use super::markup::{self, Layout, Tag};
use super::words::Class;
use super::{ByteSpan, readable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    None,
    Space,
    Paragraph,
}

/// As a reader sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Spacing {
    None,
    Space,
    Line,
    Paragraph,
}

/// Before the word at `index`, which is not the first. A space that writers may put or leave is none: beside an
/// unspaced script, after an initial, and where a line is wrapped at a hyphen.
#[inline]
pub fn gap(text: &str, words: &[ByteSpan], index: usize) -> Gap {
    let (bytes, before, after) = (text.as_bytes(), words[index - 1], words[index]);
    let is_plain = |word: ByteSpan| bytes[word.start].is_ascii() && !matches!(bytes[word.start], b'&' | b'<');
    match bytes[before.end..after.start] {
        [] => Gap::None,
        [b' '] if is_plain(before) && is_plain(after) && bytes[before.start] != b'.' => Gap::Space,
        _ => unusual_gap(text, words, index),
    }
}

fn unusual_gap(text: &str, words: &[ByteSpan], index: usize) -> Gap {
    let word = |index: usize| readable(words[index].of(text));
    let is_unspaced = |index| word(index).starts_with(|c| Class::of(c) == Class::Unspaced);
    let follows = |sign: &str| index >= 2 && word(index - 1) == sign && touches(text, words, index - 1);
    match spacing(text, words, index) {
        Spacing::None => Gap::None,
        Spacing::Paragraph => Gap::Paragraph,
        Spacing::Line if follows("-") => Gap::None,
        _ if follows(".") && is_one_letter(&word(index - 2)) => Gap::None,
        _ if is_unspaced(index - 1) || is_unspaced(index) => Gap::None,
        _ => Gap::Space,
    }
}

pub(super) fn is_one_letter(word: &str) -> bool {
    let mut letters = word.chars();
    letters.next().is_some_and(|c| c.is_uppercase() || c.is_lowercase()) && letters.next().is_none()
}

/// Whether there is a word at `index`, and one before it with no space between them.
pub fn touches(text: &str, words: &[ByteSpan], index: usize) -> bool {
    (1..words.len()).contains(&index) && spacing(text, words, index) == Spacing::None
}

pub(super) fn spacing(text: &str, words: &[ByteSpan], index: usize) -> Spacing {
    let mut rest = &text[words[index - 1].end..words[index].start];
    match rest {
        "" => return Spacing::None,
        " " => return Spacing::Space,
        _ => {}
    }
    // HTML often has both for one break.
    let (mut has_space, mut line_ends, mut break_tags) = (false, 0, 0);
    while let Some(c) = rest.chars().next() {
        let (c, mut length) = markup::reference(rest).unwrap_or((c, c.len_utf8()));
        match c {
            '<' if length == 1 => {
                let Some(tag) = Tag::at_start_of(rest).filter(|tag| tag.layout() != Layout::Block) else {
                    return Spacing::Paragraph;
                };
                break_tags += usize::from(tag.layout() == Layout::LineBreak);
                length = tag.length;
            }
            '\u{2029}' => return Spacing::Paragraph,
            '\n' | '\u{85}' | '\u{2028}' => line_ends += 1,
            _ => has_space |= Class::of(c) == Class::Space,
        }
        rest = &rest[length..];
    }
    match line_ends.max(break_tags) {
        0 if has_space => Spacing::Space,
        0 => Spacing::None,
        1 => Spacing::Line,
        _ => Spacing::Paragraph,
    }
}

/// If the word at `index` may be the rest of an earlier one, the index of that: `Heidel-` and `berg` on the next line,
/// `m` and `²`, or two with only a tag between. Only a list can tell these from `Berlin-` and `based`, or a word and its footnote.
#[inline]
pub fn continued_word(text: &str, words: &[ByteSpan], index: usize) -> Option<usize> {
    let class = |index: usize| markup::without_markup(words[index].of(text)).chars().next().map(Class::of);
    let spacing = spacing(text, words, index);
    let follows_a_hyphen = index >= 2 && matches!(words[index - 1].of(text), "-" | "\u{2010}");
    let earlier = match spacing {
        Spacing::None => index - 1,
        Spacing::Line if follows_a_hyphen && touches(text, words, index - 1) => index - 2,
        Spacing::Line if text[words[index - 1].end..].starts_with('\u{ad}') => index - 1,
        _ => return None,
    };
    let is_continued = match (class(earlier)?, class(index)?) {
        (Class::Letter, Class::Letter) => true,
        (Class::Letter, Class::Raised) | (Class::Raised, Class::Letter) => spacing == Spacing::None,
        _ => false,
    };
    is_continued.then_some(earlier)
}
