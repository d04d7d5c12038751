//! Where words start and end. The matcher and the model share these edges.

use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory, GeneralCategoryGroup, LineBreak, Script};
use icu_properties::{CodePointMapData, CodePointSetData};

use super::ByteSpan;

/// What a character does to the word around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Space,
    /// Neither splits a word nor sits on its edge.
    Invisible,
    /// Belongs to the character before it.
    Mark,
    /// A letter or digit of a script that puts spaces between its words.
    Letter,
    /// Spaced too, but its endings attach to foreign names, so it never shares a word with other letters.
    Hangul,
    /// A letter of a script without spaces, where a name may start at any character.
    Unspaced,
    /// Punctuation or a symbol.
    Sign,
}

impl Class {
    #[inline]
    pub(super) fn of(c: char) -> Self {
        match c {
            'a'..='z' | 'A'..='Z' | '0'..='9' => Self::Letter,
            ' ' => Self::Space,
            '!'..='~' => Self::Sign,
            _ if c.is_whitespace() || c.is_control() => Self::Space,
            _ => Self::beyond_ascii(c),
        }
    }

    #[inline(never)]
    fn beyond_ascii(c: char) -> Self {
        let category = CodePointMapData::<GeneralCategory>::new().get(c);
        match c {
            _ if CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c) => Self::Invisible,
            _ if GeneralCategoryGroup::Mark.contains(category) => Self::Mark,
            // Half-width voicing marks and skin tones are marks in all but category.
            '\u{ff9e}' | '\u{ff9f}' | '\u{1f3fb}'..='\u{1f3ff}' => Self::Mark,
            // Letters by category, but typed and folded as apostrophes.
            'ʻ' | 'ʼ' => Self::Sign,
            _ if !GeneralCategoryGroup::Letter.union(GeneralCategoryGroup::Number).contains(category) => Self::Sign,
            _ => Self::of_letter(c),
        }
    }

    fn of_letter(c: char) -> Self {
        match CodePointMapData::<Script>::new().get(c) {
            Script::Han | Script::Hiragana | Script::Katakana | Script::Bopomofo | Script::Yi => Self::Unspaced,
            Script::Hangul => Self::Hangul,
            // Thai, Lao, Khmer and their kin, and the long vowel sign that both kana share.
            _ => match CodePointMapData::<LineBreak>::new().get(c) {
                LineBreak::ComplexContext | LineBreak::ConditionalJapaneseStarter => Self::Unspaced,
                _ => Self::Letter,
            },
        }
    }
}

/// Splits at white space, around each punctuation mark or symbol, and between the characters of unspaced scripts.
pub fn words(text: &str) -> Vec<ByteSpan> {
    let mut words: Vec<ByteSpan> = Vec::with_capacity(text.len() / 4);
    // The class of the last word, until white space closes it.
    let mut open = None;
    let mut end = 0;
    while let Some(c) = text[end..].chars().next() {
        let start = end;
        end += c.len_utf8();
        let class = Class::of(c);
        let continues = match class {
            Class::Invisible => continue,
            Class::Space => {
                open = None;
                continue;
            }
            Class::Mark => open.is_some(),
            Class::Letter | Class::Hangul => open == Some(class),
            Class::Unspaced | Class::Sign => false,
        };
        if class == Class::Letter {
            // Most of a text passes here, without being decoded.
            end += text.as_bytes()[end..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        }
        match words.last_mut() {
            Some(word) if continues => word.end = end,
            _ => {
                words.push(ByteSpan { start, end });
                open = Some(class);
            }
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_each_kind_of_text() {
        let cases: &[(&str, &[&str])] = &[
            ("", &[]),
            (" \t\u{a0}\u{200b}\n", &[]),
            ("B52s flew,  twice.", &["B52s", "flew", ",", "twice", "."]),
            ("d’Arc-en-C++", &["d", "’", "Arc", "-", "en", "-", "C", "+", "+"]),
            ("Besanc\u{327}on cafe\u{301}!", &["Besanc\u{327}on", "cafe\u{301}", "!"]),
            ("\u{feff}Ham\u{ad}burg\u{200b} x", &["Ham\u{ad}burg", "x"]),
            ("在Acme买5个", &["在", "Acme", "买", "5", "个"]),
            ("ｶﾞｽとコーラ", &["ｶﾞ", "ｽ", "と", "コ", "ー", "ラ"]),
            ("ที่นี่", &["ที่", "นี่"]),
            ("Acme가 부산", &["Acme", "가", "부산"]),
            ("नई दिल्ली", &["नई", "दिल्ली"]),
            ("go👍🏽now", &["go", "👍🏽", "now"]),
            ("a\0b \u{301}", &["a", "b", "\u{301}"]),
        ];
        for (text, expected) in cases {
            let found: Vec<_> = words(text).into_iter().map(|word| word.of(text)).collect();
            assert_eq!(found, *expected, "{text:?}");
        }
    }
}
