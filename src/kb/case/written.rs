//! What a text's own letter case says.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ops::Range;

use crate::text::{self, Boundaries};

pub struct Writing<'a> {
    pub boundaries: Boundaries<'a>,
    is_careful: OnceCell<bool>,
}

impl<'a> Writing<'a> {
    pub fn new(boundaries: Boundaries<'a>) -> Self {
        Self { boundaries, is_careful: OnceCell::new() }
    }

    fn word(&self, index: usize) -> Cow<'a, str> {
        text::without_markup(self.boundaries.words[index].of(self.boundaries.text))
    }

    /// Whether its writer would have given a name its capital: it has one within a sentence, or is a full sentence.
    pub fn is_careful(&self) -> bool {
        *self.is_careful.get_or_init(|| {
            let count = self.boundaries.words.len();
            let is_a_sentence = self.word(0).starts_with(char::is_uppercase) && self.word(count - 1) == ".";
            is_a_sentence || (1..count).any(|index| is_capitalised(&self.word(index)) && self.is_in_a_sentence(index))
        })
    }

    /// Whether a word in lower case, or a comma, comes before it. So it begins no sentence, and is in no title.
    fn is_in_a_sentence(&self, index: usize) -> bool {
        let Boundaries { text, words } = self.boundaries;
        let is_on_the_line = || !text[words[index - 1].end..words[index].start].contains(['\n', '<']);
        index > 0 && self.word(index - 1).starts_with(|c: char| c.is_lowercase() || c == ',') && is_on_the_line()
    }
}

fn is_capitalised(word: &str) -> bool {
    word.starts_with(char::is_uppercase) && word.contains(char::is_lowercase)
}

/// A few of a text's words.
pub struct Place<'a> {
    pub writing: &'a Writing<'a>,
    pub words: Range<usize>,
}

impl Place<'_> {
    fn has(&self, letters: fn(char) -> bool) -> bool {
        self.words.clone().any(|index| self.writing.word(index).contains(letters))
    }

    pub fn has_capitals(&self) -> bool {
        self.has(char::is_uppercase)
    }

    pub fn is_in_capitals(&self) -> bool {
        !self.has(char::is_lowercase)
    }

    pub fn is_capitalised_in_a_sentence(&self) -> bool {
        is_capitalised(&self.writing.word(self.words.start)) && self.writing.is_in_a_sentence(self.words.start)
    }

    pub fn is_lower_case_by_choice(&self) -> bool {
        !self.has_capitals() && !self.says_nothing_by_its_case()
    }

    /// In capitals, in a hashtag, or in chat.
    pub fn says_nothing_by_its_case(&self) -> bool {
        let is_a_hashtag = self.words.start > 0 && matches!(&*self.writing.word(self.words.start - 1), "#" | "_");
        self.is_in_capitals() || is_a_hashtag || !self.writing.is_careful()
    }

    /// As [`super::Casing`] keeps names.
    pub fn in_lower_case(&self) -> String {
        Vec::from_iter(self.words.clone().map(|index| text::caseless(&text::comparable(&self.writing.word(index)))))
            .join(" ")
    }
}
