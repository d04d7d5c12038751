//! Words that a text uses without meaning a name.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::kb::names::hash;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Frequency {
    FunctionWord,
    Everyday,
    Rare,
}

pub fn is_everyday(key: u64) -> bool {
    frequency(key) != Frequency::Rare
}

/// `key` is that of a token.
pub fn frequency(key: u64) -> Frequency {
    static WORDS: LazyLock<HashMap<u64, Frequency>> = LazyLock::new(|| {
        let mut words = HashMap::new();
        for word in listed(include_str!("everyday_words.txt")) {
            words.extend(inflections(word).map(|form| (hash(&form).0, Frequency::Everyday)));
        }
        words.extend(listed(include_str!("function_words.txt")).map(|word| (hash(word).0, Frequency::FunctionWord)));
        words
    });
    WORDS.get(&key).copied().unwrap_or(Frequency::Rare)
}

fn listed(file: &str) -> impl Iterator<Item = &str> {
    file.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
}

/// The regular ones. Those that English lacks do no harm, unless they are a name.
fn inflections(word: &str) -> impl Iterator<Item = String> {
    let stem = word.strip_suffix('e').unwrap_or(word);
    let before_e = match word.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'o', 'u'])) {
        Some(stem) => format!("{stem}i"),
        None => stem.into(),
    };
    let takes_es = word.ends_with(['s', 'x', 'h']) || before_e.ends_with('i');
    let plural = if takes_es { format!("{before_e}es") } else { format!("{word}s") };
    [word.into(), plural, format!("{before_e}ed"), format!("{stem}ing")].into_iter()
}
