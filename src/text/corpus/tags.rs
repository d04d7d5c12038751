//! From a tag for each token to entities. BIO2, IOB1, BIOES, BILOU, BMES and IO can all be read by one rule.

use crate::text::ByteSpan;

/// The type of a bare `B` or `I`.
const UNNAMED: &str = "ENTITY";

#[derive(Clone, Copy, PartialEq)]
pub enum Scheme {
    /// `B-PER`, `B_PER` or `PER-B`.
    Marked,
    /// `PER`.
    Bare,
}

struct Tag<'a> {
    name: &'a str,
    begins: bool,
    ends: bool,
}

impl<'a> Tag<'a> {
    fn marked(tag: &'a str) -> Option<Self> {
        let with_mark = |mark: &str, name: &'a str| {
            let is_valid = matches!(mark, "B" | "I" | "M" | "E" | "L" | "S" | "U" | "W") && !name.is_empty();
            let (begins, ends) = (matches!(mark, "B" | "S" | "U" | "W"), matches!(mark, "E" | "L" | "S" | "U" | "W"));
            is_valid.then_some(Self { name, begins, ends })
        };
        let Some((mark, name)) = tag.split_once(['-', '_']) else { return with_mark(tag, UNNAMED) };
        with_mark(mark, name).or_else(|| tag.rsplit_once('-').and_then(|(name, mark)| with_mark(mark, name)))
    }
}

fn is_outside(tag: &str) -> bool {
    matches!(tag, "O" | "o")
}

pub fn is_tag(cell: &str) -> bool {
    is_outside(cell) || Tag::marked(cell).is_some()
}

impl Scheme {
    /// That of a whole file. Without an `O`, bare words are more likely parts of speech.
    pub fn of<'a>(mut tags: impl Iterator<Item = &'a str> + Clone) -> Self {
        let is_bare = tags.clone().any(is_outside) && tags.all(|tag| Tag::marked(tag).is_none());
        if is_bare { Self::Bare } else { Self::Marked }
    }

    /// The error is the place of the first token that has no valid tag.
    pub fn entities<'a>(
        self,
        tokens: impl Iterator<Item = (ByteSpan, &'a str)>,
    ) -> Result<Vec<(ByteSpan, String)>, usize> {
        let mut entities: Vec<(ByteSpan, String)> = Vec::new();
        let mut open = false;
        for (place, (token, tag)) in tokens.enumerate() {
            if is_outside(tag) {
                open = false;
                continue;
            }
            let Tag { name, begins, ends } = match self {
                Self::Bare if tag.starts_with(char::is_alphabetic) && !tag.ends_with('-') => {
                    Tag { name: tag, begins: false, ends: false }
                }
                _ => Tag::marked(tag).ok_or(place)?,
            };
            match entities.last_mut() {
                Some((span, last)) if open && !begins && last == name => span.end = token.end,
                _ => entities.push((token, name.into())),
            }
            open = !ends;
        }
        Ok(entities)
    }
}

/// Adds a token to a text of tokens joined by spaces, and says where it is.
pub fn append_token(text: &mut String, token: &str) -> ByteSpan {
    if !text.is_empty() {
        text.push(' ');
    }
    text.push_str(token);
    ByteSpan { start: text.len() - token.len(), end: text.len() }
}
