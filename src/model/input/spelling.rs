//! The words that the encoder reads, and the spaces that it sees between them.

use tokenizers::Tokenizer;

use crate::text::{self, ByteSpan};

#[derive(Clone, Copy)]
pub struct Spelling {
    /// Chinese has no spaces around a run of letters and digits, and a name may end anywhere within one.
    letter_by_letter: bool,
}

impl Spelling {
    pub fn new(tokenizer: Option<&Tokenizer>) -> Self {
        let vocabulary = tokenizer.map(|tokenizer| tokenizer.get_vocab(false)).unwrap_or_default();
        let han = vocabulary.keys().filter(|token| token.contains(|c| ('\u{4e00}'..='\u{9fff}').contains(&c))).count();
        Self { letter_by_letter: 2 * han > vocabulary.len() }
    }

    pub fn words(self, text: &str) -> Vec<ByteSpan> {
        let words = text::words(text);
        if !self.letter_by_letter {
            return words;
        }
        let letters = |word: ByteSpan| {
            let step =
                if word.of(text).bytes().all(|byte| byte.is_ascii_alphanumeric()) { 1 } else { word.end - word.start };
            (word.start..word.end).step_by(step).map(move |start| ByteSpan { start, end: start + step })
        };
        words.into_iter().flat_map(letters).collect()
    }

    /// Whether a space comes before the word at `index`. Punctuation is spaced as in print, which the encoder was
    /// pretrained on, whatever the text does. Only a mark within a word, as in "5-FU" or "U.S", is read from the text.
    pub fn is_spaced(self, text: &str, words: &[ByteSpan], index: usize) -> bool {
        if index == 0 {
            return true;
        }
        let [before, word] = [index - 1, index].map(|index| text::without_markup(words[index].of(text)));
        let is_hangul = |word: &str| word.starts_with(|c| ('가'..='힣').contains(&c));
        let is_closed_up = matches!(&*word, "." | "," | ";" | ":" | "!" | "?" | ")" | "]" | "%" | "'" | "’")
            || matches!(&*before, "(" | "[")
            || (matches!(&*before, "'" | "’") && text::is_clitic(&word))
            || (is_hangul(&word) && is_hangul(&before) && text::touches(text, words, index))
            || is_within_a_word(text, words, index)
            || is_within_a_word(text, words, index - 1);
        !is_closed_up
    }
}

/// Whether the word at `index` is a mark that joins the words on both sides of it.
fn is_within_a_word(text: &str, words: &[ByteSpan], index: usize) -> bool {
    if index == 0 || index + 1 == words.len() {
        return false;
    }
    let [before, mark, after] = [words[index - 1], words[index], words[index + 1]];
    before.end == mark.start
        && mark.end == after.start
        && matches!(&*text::without_markup(mark.of(text)), "-" | "." | "/" | "&" | "," | ":")
        && [before, after].iter().all(|word| word.of(text).starts_with(char::is_alphanumeric))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelt(spelling: Spelling, text: &str) -> String {
        let words = spelling.words(text);
        let space = |index| if spelling.is_spaced(text, &words, index) { " " } else { "" };
        words
            .iter()
            .enumerate()
            .flat_map(|(index, word)| [space(index).into(), text::readable(word.of(text))])
            .collect()
    }

    #[test]
    fn punctuation_is_spaced_as_in_print_however_it_was_typed() {
        let natural = Spelling { letter_by_letter: false };
        for text in ["Ada's (5-FU), U.S. - 1,000%.", "Ada 's ( 5-FU ) , U.S. - 1,000 % ."] {
            assert_eq!(spelt(natural, text), " Ada's (5-FU), U.S. - 1,000%.");
        }
    }

    #[test]
    fn markup_and_particles_leave_the_spacing_as_it_is() {
        let natural = Spelling { letter_by_letter: false };
        assert_eq!(spelt(natural, "<b>Ada</b>&#39;s R&amp;D in 부산에서"), " Ada's R&D in 부산에서");
    }

    #[test]
    fn a_chinese_encoder_reads_letters_and_digits_one_by_one() {
        let chinese = Spelling { letter_by_letter: true };
        assert_eq!(spelt(chinese, "买mx5é吗 4S"), " 买 mx5é 吗 4 S");
        assert_eq!(spelt(chinese, "买mx5吗"), spelt(chinese, "买 m x 5 吗"));
    }
}
