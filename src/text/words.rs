//! Where words start and end. The matcher and the model share these edges.

use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory, GeneralCategoryGroup, LineBreak, Script};
use icu_properties::{CodePointMapData, CodePointSetData};
use unicode_normalization::char::compose;

use super::markup::{self, Layout, Tags};
use super::{ByteSpan, korean, links};

const KEYCAP: char = '\u{20e3}';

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
    /// A raised or circled digit or letter, such as marks a footnote.
    Raised,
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
            // Half-width voicing marks, skin tones, and the vowel am of Thai and Lao are marks in all but category.
            '\u{ff9e}' | '\u{ff9f}' | '\u{1f3fb}'..='\u{1f3ff}' | '\u{e33}' | '\u{eb3}' => Self::Mark,
            // Letters by category, but typed as apostrophes or as an emoji.
            'ʻ' | 'ʼ' | 'ℹ' => Self::Sign,
            '¹' | '²' | '³' | '⁰'..='⁹' | 'ⁿ' | 'ʰ'..='ʸ' | 'ᴬ'..='ᵡ' | 'ᶜ' | 'ᶠ' | '①'..='⒛' | '❶'..='➓' => {
                Self::Raised
            }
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

/// Whether it is a letter of a script that puts no spaces between its words.
pub fn is_unspaced(c: char) -> bool {
    Class::of(c) == Class::Unspaced
}

/// Splits at white space, around each punctuation mark or symbol, and between the characters of unspaced scripts. A
/// character reference counts as its character, a tag is in no word's edge, and a link is one word.
pub fn words(text: &str) -> Vec<ByteSpan> {
    let first_link = links::first_beginning(text);
    let is_plain = text.bytes().fold(true, |is_plain, byte| is_plain & byte.is_ascii() & !matches!(byte, b'<' | b'&'));
    if is_plain && first_link.is_none() { plain_words(text.as_bytes()) } else { any_words(text, first_link) }
}

/// For ASCII with no markup and no link. It has no branch on a byte, since a CPU cannot foresee where words end.
fn plain_words(text: &[u8]) -> Vec<ByteSpan> {
    const BLOCK: usize = 64;
    let mut words: Vec<ByteSpan> = Vec::with_capacity(text.len() / 4);
    let (mut ended, mut was_letter, mut was_sign) = (0, 0, 0);
    for (block, first) in text.chunks(BLOCK).zip((0..).step_by(BLOCK)) {
        // A bit for each byte.
        let (mut letters, mut visible) = (0_u64, 0_u64);
        for (bit, byte) in block.iter().enumerate() {
            letters |= u64::from(byte.is_ascii_alphanumeric()) << bit;
            visible |= u64::from(byte.is_ascii_graphic()) << bit;
        }
        let signs = visible & !letters;
        let (after_a_letter, after_a_sign) = (letters << 1 | was_letter, signs << 1 | was_sign);
        let (mut starts, mut ends) = (signs | (letters & !after_a_letter), after_a_sign | (after_a_letter & !letters));
        while starts != 0 {
            words.push(ByteSpan { start: first + starts.trailing_zeros() as usize, end: text.len() });
            starts &= starts - 1;
        }
        while ends != 0 {
            words[ended].end = first + ends.trailing_zeros() as usize;
            ended += 1;
            ends &= ends - 1;
        }
        (was_letter, was_sign) = (letters >> (BLOCK - 1), signs >> (BLOCK - 1));
    }
    words
}

fn any_words(text: &str, mut next_link: Option<ByteSpan>) -> Vec<ByteSpan> {
    let mut found = Found { words: Vec::with_capacity(text.len() / 4), ..Found::default() };
    let tags = Tags::of(text);
    let mut end = 0;
    while let Some(c) = text[end..].chars().next() {
        let start = end;
        if next_link.is_some_and(|link| link.start < start) {
            next_link = links::next_beginning(text, start);
        }
        // A host may not begin within a word, but writers do run a word into "http://".
        let is_a_link = |link: &ByteSpan| found.open != Some(Class::Letter) || link.of(text).ends_with("://");
        if let Some(beginning) = next_link.filter(|link| link.start == start && is_a_link(link)) {
            let link = links::with_path(text, beginning);
            found.close();
            found.words.push(link);
            end = link.end;
        } else if let Some((layout, after)) = (c == '<').then(|| tags.at(start)).flatten() {
            // A style sheet often puts space between inline elements, so only the rest of a word continues one.
            let goes_on = text[after..].starts_with(|c: char| c.is_lowercase() || Class::of(c) == Class::Hangul);
            if layout != Layout::Inline || !goes_on {
                found.close();
            }
            end = after;
        } else if c.is_ascii_alphanumeric() {
            // Most of a text passes here, without being decoded.
            let limit = next_link.map(|link| link.start).filter(|&limit| limit > start).unwrap_or(text.len());
            end += text.as_bytes()[start..limit].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
            found.add_letters(ByteSpan { start, end }, Class::Letter);
        } else {
            let (c, length) = markup::reference(&text[start..]).unwrap_or((c, c.len_utf8()));
            end += length;
            found.add(text, ByteSpan { start, end }, c);
        }
    }
    found.close();
    found.words
}

#[derive(Default)]
struct Found {
    words: Vec<ByteSpan>,
    /// The class of the last word, until white space closes it.
    open: Option<Class>,
    /// Those of an open Korean word, which is split when it closes.
    syllables: Vec<(ByteSpan, char)>,
}

impl Found {
    #[inline]
    fn close(&mut self) {
        if self.open.take() == Some(Class::Hangul) {
            korean::split(&self.syllables, &mut self.words);
            self.syllables.clear();
        }
    }

    #[inline]
    fn begin(&mut self, word: ByteSpan, class: Class) {
        self.close();
        self.words.push(word);
        self.open = Some(class);
    }

    #[inline]
    fn extend(&mut self, end: usize) {
        if let Some(last) = self.syllables.last_mut().map(|(span, _)| span).or(self.words.last_mut()) {
            last.end = end;
        }
    }

    #[inline]
    fn add_letters(&mut self, letters: ByteSpan, class: Class) {
        if self.open == Some(class) { self.extend(letters.end) } else { self.begin(letters, class) }
    }

    #[inline]
    fn add(&mut self, text: &str, span: ByteSpan, c: char) {
        // The vowel am may also be typed as a ring and then the vowel aa.
        let ends_am = || matches!(c, '\u{e32}' | '\u{eb2}') && follows_a_ring(&text[..span.start]);
        match Class::of(c) {
            Class::Invisible => {}
            Class::Space => self.close(),
            Class::Mark if c == KEYCAP && self.open == Some(Class::Letter) => self.add_keycap(text, span.end),
            Class::Mark if self.open.is_some() => self.extend(span.end),
            Class::Unspaced if self.open.is_some() && ends_am() => self.extend(span.end),
            Class::Hangul => self.add_hangul(span, c),
            class @ (Class::Letter | Class::Raised) => self.add_letters(span, class),
            class => self.begin(span, class),
        }
    }

    /// It makes an emoji of the digit before it.
    fn add_keycap(&mut self, text: &str, end: usize) {
        let Some(word) = self.words.pop() else { return };
        let is_joined = word.of(text).bytes().all(|byte| byte.is_ascii_alphanumeric());
        let start = if is_joined { word.end - 1 } else { word.start };
        self.words.extend((start > word.start).then_some(ByteSpan { end: start, ..word }));
        self.begin(ByteSpan { start, end }, Class::Sign);
    }

    fn add_hangul(&mut self, span: ByteSpan, c: char) {
        if self.open != Some(Class::Hangul) {
            self.close();
            self.open = Some(Class::Hangul);
        }
        if let Some((last, syllable)) = self.syllables.last_mut()
            && let Some(composed) = compose(*syllable, c)
        {
            (last.end, *syllable) = (span.end, composed);
        } else {
            self.syllables.push((span, c));
        }
    }
}

fn follows_a_ring(before: &str) -> bool {
    let is_tone = |c| matches!(c, '\u{e48}'..='\u{e4b}' | '\u{ec8}'..='\u{ecb}');
    before.strip_suffix(is_tone).unwrap_or(before).ends_with(['\u{e4d}', '\u{ecd}'])
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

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
            (
                "Ren&eacute; &amp;amp; Jo&#39;s&nbsp;R&D;",
                &["Ren&eacute;", "&amp;amp;", "Jo", "&#39;", "s", "R", "&", "D", ";"],
            ),
            ("<p class='a'>G<b>o</b>o</p>x <Ada> 1<2", &["G<b>o</b>o", "x", "<", "Ada", ">", "1", "<", "2"]),
            (
                "(https://a.example/b_(c)), d@e.example.",
                &["(", "https://a.example/b_(c)", ")", ",", "d@e.example", "."],
            ),
            ("서울에서는 국가", &["서울", "에서", "는", "국가"]),
            ("salt¹² no1\u{fe0f}\u{20e3}go", &["salt", "¹²", "no", "1\u{fe0f}\u{20e3}", "go"]),
            ("a\0b \u{301}", &["a", "b", "\u{301}"]),
        ];
        for (text, expected) in cases {
            let found: Vec<_> = words(text).into_iter().map(|word| word.of(text)).collect();
            assert_eq!(found, *expected, "{text:?}");
        }
    }

    #[test]
    fn the_quick_ways_give_the_same_words_and_miss_no_link() {
        let mut rng = StdRng::seed_from_u64(0);
        let parts = ["a", "Bc", "7", " ", " ", "  ", ".", "-", "\n", "\0", "\x7f", "~", "www", "com", "://", "@", "/"];
        for length in (0..200).cycle().take(4000) {
            // Most long texts of all the parts have a link.
            let parts = &parts[..rng.random_range(6..=parts.len())];
            let text = String::from_iter((0..length).map(|_| *parts.choose(&mut rng).unwrap()));
            assert_eq!(words(&text), any_words(&text, links::next_beginning(&text, 0)), "{text:?}");
        }
    }
}
