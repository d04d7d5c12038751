//! Chooses among the entries that share a name, by what else the text says.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::catalogue::Catalogue;
use super::words::{Words, plain};
use crate::text::{Boundaries, ByteSpan, caseless, is_unspaced};

const MOST_KEYS: usize = 8;
const LONGEST_CELL: usize = 64;
const MOST_WORDS: usize = 5;
/// In another case, a code such as IN is a word.
const LONGEST_CODE: usize = 3;
const FLAGS: [&str; 4] = ["yes", "no", "true", "false"];
const MOST_ALIASES: usize = 16;

/// Factors on an entry's odds. Its context follows the name, as in "Paris, Texas".
const FOLLOWS: f32 = 3000.0;
/// The text has it under a name that leaves no doubt.
const IS_NAMED: f32 = 150.0;
/// Its context is somewhere in the text. The second is for a broad one, which news names for any reason.
const OCCURS: [f32; 2] = [50.0, 4.0];
/// Another entity has the same context, such as a city in the same state. It counts up to twice.
const IS_SHARED: [f32; 2] = [4.0, 1.5];

/// Stands for a name in another column of an entry's row, such as a city's country.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ContextKey(pub(super) u32);

impl ContextKey {
    /// Those of the cells that look like names.
    pub fn of_cells<'a>(cells: impl Iterator<Item = &'a str>) -> Vec<Self> {
        let parts = cells.filter(|cell| cell.len() <= LONGEST_CELL).flat_map(|cell| cell.split([',', ';', '|']));
        let is_a_flag = |part: &str| part.len() == 1 || FLAGS.iter().any(|flag| flag.eq_ignore_ascii_case(part));
        let names = parts.map(str::trim).filter(|part| starts_a_name(part) && !is_a_flag(part));
        let mut keys = Vec::from_iter(names.map(Self::of));
        keys.sort_unstable();
        keys.dedup();
        keys.truncate(MOST_KEYS);
        keys
    }

    fn of(name: &str) -> Self {
        let letters = |name: &str| String::from_iter(name.chars().filter(|c| c.is_alphanumeric()));
        let letters = if name.is_ascii() && !name.contains(['<', '&']) { letters(name) } else { letters(&plain(name)) };
        Self(xxh3_64(if letters.len() <= LONGEST_CODE { letters } else { caseless(&letters) }.as_bytes()) as u32)
    }
}

fn starts_a_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() && !c.is_lowercase())
}

pub struct Context<'a> {
    boundaries: Boundaries<'a>,
    /// Of every run of words that may be a name.
    occurring: OnceCell<HashSet<ContextKey>>,
    /// The entries that the text names beyond doubt, with their types.
    named: HashSet<(&'a str, u32)>,
    /// Their contexts.
    shared: HashSet<ContextKey>,
}

impl<'a> Context<'a> {
    pub fn new(boundaries: Boundaries<'a>, certain: impl Iterator<Item = (&'a str, &'a Catalogue, u32)>) -> Self {
        let (mut named, mut shared) = (HashSet::new(), HashSet::new());
        for (r#type, catalogue, entry) in certain {
            named.insert((r#type, entry));
            shared.extend(catalogue.context(entry));
        }
        Self { boundaries, occurring: OnceCell::new(), named, shared }
    }

    /// Whether the text has the entry under a name that leaves no doubt.
    pub fn names(&self, r#type: &'a str, entry: u32) -> bool {
        self.named.contains(&(r#type, entry))
    }

    /// Of the runs that start at these words.
    fn keys(&self, starts: Range<usize>) -> HashSet<ContextKey> {
        let Boundaries { text, words } = self.boundaries;
        let mut keys = HashSet::new();
        for start in starts.filter(|&start| words.get(start).is_some_and(|word| starts_a_name(word.of(text)))) {
            let most = if words[start].of(text).starts_with(is_unspaced) { 2 * MOST_WORDS } else { MOST_WORDS };
            let runs = words[start..].iter().take(most).map(|last| &text[words[start].start..last.end]);
            keys.extend(runs.take_while(|run| run.len() <= LONGEST_CELL).map(ContextKey::of));
        }
        keys
    }

    /// For each of `entries`, how much likelier the text makes it that the name at `span` stands for it.
    pub fn factors(&self, span: ByteSpan, r#type: &'a str, catalogue: &Catalogue, entries: &[u32]) -> Vec<f32> {
        let Boundaries { text, words } = self.boundaries;
        let (own_key, own_words) = (ContextKey::of(span.of(text)), Words::of(span.of(text)));
        let next = words.partition_point(|word| word.start < span.end);
        // "Paris and Texas" are two places.
        let is_a_joint = |word: &&ByteSpan| matches!(word.of(text), "," | "(" | "/" | "in" | "the");
        let following = self.keys(next..next + 1 + words[next..].iter().take(3).take_while(is_a_joint).count());
        let factor = |&entry: &u32| {
            let columns = catalogue.context(entry);
            let mut keys = Vec::from_iter(columns.iter().copied().chain(in_aliases(catalogue, entry, &own_words)));
            keys.retain(|&key| key != own_key);
            let occurring = || self.occurring.get_or_init(|| self.keys(0..words.len()));
            let of = |factors: [f32; 2], key: &ContextKey| factors[usize::from(catalogue.is_broad(*key))];
            let stated = match keys.iter().any(|key| following.contains(key)) {
                true => FOLLOWS,
                false => {
                    keys.iter().filter(|key| occurring().contains(key)).map(|key| of(OCCURS, key)).fold(1.0, f32::max)
                }
            };
            let mut shared =
                Vec::from_iter(columns.iter().filter(|key| self.shared.contains(key)).map(|key| of(IS_SHARED, key)));
            shared.sort_by(|a, b| b.total_cmp(a));
            stated * if self.names(r#type, entry) { IS_NAMED } else { shared.iter().take(2).product() }
        };
        entries.iter().map(factor).collect()
    }
}

/// What an entry's aliases add to `name`, as "Springfield, Illinois" does.
fn in_aliases(catalogue: &Catalogue, entry: u32, name: &Words) -> impl Iterator<Item = ContextKey> {
    let index = &catalogue.index;
    index.of_entry(entry).take(MOST_ALIASES).filter_map(move |alias| {
        let words = index.words(alias).iter().map(|&word| index.vocabulary.text(word));
        let added = Vec::from_iter(words.filter(|word| name.texts().all(|own| own != *word)));
        let holds_the_name = added.len() + name.words.len() == index.words(alias).len();
        (holds_the_name && !added.is_empty()).then(|| ContextKey::of(&added.concat()))
    })
}
