//! Which languages texts are in.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use whatlang::Lang;

use super::words;

/// Shorter passages are often taken for the wrong language.
const PASSAGE_BYTES: usize = 400;
const LEAST_PASSAGES: usize = 5;
const MOST_PASSAGES: usize = 200;
/// So that one long text does not decide.
const MOST_WORDS_OF_A_TEXT: usize = 300;
/// Common in English, and in no other language.
const ENGLISH_WORDS: [&str; 10] = ["the", "and", "that", "with", "this", "from", "were", "which", "said", "says"];

/// The commonest other language than English, if at least a third of `texts` is clearly in such languages.
pub fn other_language<'a>(texts: impl IntoIterator<Item = &'a str>) -> Option<&'static str> {
    let (mut counts, passages) = count_passages(texts);
    counts.remove(Lang::Eng.eng_name());
    let is_clear = 3 * counts.values().sum::<usize>() >= passages && passages >= LEAST_PASSAGES;
    counts.into_iter().filter(|_| is_clear).max_by_key(|&(_, count)| count).map(|(language, _)| language)
}

/// Those that a fifth of `texts` is clearly in, the commonest first.
pub fn languages<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<&'static str> {
    let (counts, passages) = count_passages(texts);
    let mut common = Vec::from_iter(counts.into_iter().filter(|&(_, count)| 5 * count >= passages));
    common.sort_by_key(|&(_, count)| Reverse(count));
    common.into_iter().map(|(language, _)| language).collect()
}

/// How many are clearly in each language, and how many there are.
fn count_passages<'a>(texts: impl IntoIterator<Item = &'a str>) -> (BTreeMap<&'static str, usize>, usize) {
    let mut passages = vec![String::new()];
    for text in texts {
        // As words, which leaves out markup.
        for word in words(text).into_iter().take(MOST_WORDS_OF_A_TEXT).map(|word| word.of(text)) {
            match passages.last_mut() {
                Some(passage) if passage.len() < PASSAGE_BYTES => passage.extend([" ", word]),
                _ => passages.push(word.into()),
            }
        }
        if passages.len() > MOST_PASSAGES {
            break;
        }
    }
    let mut counts = BTreeMap::<_, usize>::new();
    for language in passages.iter().filter_map(|passage| language_of(passage)) {
        *counts.entry(language.eng_name()).or_default() += 1;
    }
    (counts, passages.len())
}

fn language_of(passage: &str) -> Option<Lang> {
    // The library goes by letters, and takes much English from a template for some other language.
    let is_english = |word: &&str| ENGLISH_WORDS.iter().any(|english| english.eq_ignore_ascii_case(word));
    if 8 * passage.split(' ').filter(is_english).count() >= passage.split(' ').count() {
        return Some(Lang::Eng);
    }
    whatlang::detect(passage).filter(|found| found.is_reliable()).map(|found| found.lang())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_share_of_another_language_counts() {
        let english =
            "The harbour of Oslo was closed on Monday, and the ferries that leave from there have been delayed.";
        let spanish = "El puerto de Cádiz cerró el lunes, y los barcos que salen de allí llegaron con mucho retraso.";
        for (parts, expected) in [
            (vec![(english, 60)], None),
            (vec![("The report says that Dara flew to Lima today.", 60)], None),
            (vec![(spanish, 60)], Some("Spanish")),
            (vec![(spanish, 2)], None),
            (vec![(english, 55), (spanish, 5)], None),
            (vec![(english, 30), (spanish, 30)], Some("Spanish")),
            (vec![("周一港口关闭，所有的渡轮都推迟了。", 60)], Some("Mandarin")),
            (vec![("ERR 503 /v2/cart 0x1f 12:01:07", 200)], None),
        ] {
            let texts = parts.iter().flat_map(|&(text, count)| std::iter::repeat_n(text, count));
            assert_eq!(other_language(texts), expected, "{parts:?}");
        }
    }
}
