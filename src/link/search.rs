//! The entries whose names a few edits make into a mention. Each edit has a chance of keeping the meaning.

use super::evidence::{Evidence, Hidden};
use super::index::{Index, MOST_WORDS, Name, WordId};
use super::spelling::{Role, respellings};
use super::words::{LegalForm, Words, is_marker};

/// Of the names with one word, so many short ones are compared.
const NAMES_PER_WORD: usize = 256;
const EDITS_PER_WORD: usize = 10;
const MOST_OMITTED_WORDS: usize = 3;
const LEAST_CHANCE: f32 = 0.02;
/// Aliases that replace a word in some names need not mean the same in another.
const SYNONYM_CHANCE: f32 = 0.8;
/// Beside the odds of a name that matches as likely as not.
const ODDS_OF_NO_ENTRY: f32 = 0.3;
/// Near names err together, so each of the runners-up counts for less.
const RIVALS_WEIGHT: f32 = 0.5;
const KEPT_RIVALS: usize = 8;
const COMPLETED_WORDS: usize = 64;

/// Some of the mention's words, and what a name may have for them.
struct Edit {
    /// A bit for each.
    from: u32,
    to: Vec<WordId>,
    chance: f32,
}

struct Search<'a> {
    evidence: Evidence<'a>,
    mention: &'a Words,
    is_personal: bool,
    /// For each of the mention's words, if the list has it.
    ids: Vec<Option<WordId>>,
    /// The likeliest first.
    edits: Vec<Edit>,
}

#[derive(Clone)]
pub struct Guess {
    /// All that have the name.
    pub entries: Vec<u32>,
    /// That one of them is right.
    pub chance: f32,
    /// The next entries, each with its chance as a share of that one.
    pub rivals: Vec<(u32, f32)>,
}

/// The likeliest name for `mention`, with its chance against the others and against none.
pub fn nearest_name(index: &Index, mention: &Words, is_personal: bool, hidden: Hidden) -> Option<Guess> {
    let odds = |&(name, chance): &(&Name, f32)| {
        // An entry with many aliases is one that is often written about.
        let (chance, aliases) = (chance.min(0.99), index.of_entry(name.entry).len() as f32);
        (chance / (1.0 - chance)).powf(1.5) * aliases.powf(0.3)
    };
    let found = near_names(index, mention, is_personal, hidden);
    let best = found.iter().max_by(|a, b| odds(a).total_cmp(&odds(b)))?;
    let (namesakes, rivals): (Vec<_>, Vec<_>) =
        found.iter().partition(|one| (one.0.bag, one.1) == (best.0.bag, best.1));
    // One that is just as near counts in full.
    let weight = |rival| odds(rival) * (odds(rival) / odds(best)).max(RIVALS_WEIGHT);
    let chance = odds(best) / (ODDS_OF_NO_ENTRY + odds(best) + rivals.iter().copied().map(weight).sum::<f32>());
    let mut rivals = Vec::from_iter(rivals.into_iter().map(|rival| (rival.0.entry, odds(rival) / odds(best))));
    rivals.sort_by(|a, b| b.1.total_cmp(&a.1));
    let rivals = rivals.into_iter().take(KEPT_RIVALS).collect();
    Some(Guess { entries: namesakes.iter().map(|(name, _)| name.entry).collect(), chance, rivals })
}

/// The nearest of each entry, with the chance that it means the same as `mention`.
pub fn near_names<'a>(index: &'a Index, mention: &'a Words, is_personal: bool, hidden: Hidden) -> Vec<(&'a Name, f32)> {
    if mention.words.len() > MOST_WORDS {
        return Vec::new();
    }
    let evidence = Evidence { index, hidden };
    let ids = mention.texts().map(|word| evidence.find(word)).collect();
    let mut search = Search { evidence, mention, is_personal, ids, edits: Vec::new() };
    search.find_edits();
    let names = search.candidates().filter(|name| hidden.shows(name));
    let mut found = Vec::from_iter(names.filter_map(|name| Some((name, search.chance_of(name)?))));
    found.retain(|&(_, chance)| chance >= LEAST_CHANCE);
    found.sort_by(|a, b| a.0.entry.cmp(&b.0.entry).then(b.1.total_cmp(&a.1)));
    found.dedup_by_key(|(name, _)| name.entry);
    found
}

/// The names that have all of `words`, of which the last may be the start of a longer one.
pub fn completions<'a>(index: &'a Index, words: &Words) -> Vec<&'a Name> {
    let Some((last, others)) = words.words.split_last() else { return Vec::new() };
    let vocabulary = &index.vocabulary;
    let Some(whole) = others.iter().map(|word| vocabulary.find(&word.text)).collect::<Option<Vec<_>>>() else {
        return Vec::new();
    };
    let completes = |word: &WordId| vocabulary.text(*word).starts_with(&last.text);
    let ends = Vec::from_iter(vocabulary.around(&last.text, COMPLETED_WORDS).iter().copied().filter(completes));
    let fits = |name: &&Name| {
        whole.iter().all(|word| index.words(name).contains(word)) && index.words(name).iter().any(completes)
    };
    let names = whole.iter().chain(&ends).flat_map(|&word| index.with_word(word).take(NAMES_PER_WORD));
    let mut found = Vec::from_iter(names.filter(fits));
    found.sort_by_key(|name| index.words(name).len());
    found
}

/// Which words of a mention and of a name stand for each other.
struct Alignment {
    /// A bit for each of the mention's words that the name has.
    covered: u32,
    /// For each of the name's words, the place of the mention's.
    places: [Option<u32>; MOST_WORDS],
    chance: f32,
}

impl<'a> Search<'a> {
    fn role(&self, place: usize) -> Role {
        let words = &self.mention.words;
        // A capital at the start may be the sentence's.
        match words[place].is_capitalised {
            _ if self.is_personal && place + 1 < words.len() => Role::GivenName,
            true if words.len() == 1 => Role::LoneName,
            true if place > 0 || words[1].is_capitalised => Role::Proper,
            _ if self.is_personal => Role::Proper,
            _ => Role::Common,
        }
    }

    fn find_edits(&mut self) {
        for place in 0..self.ids.len() {
            let mut edits = self.edits_of(place);
            edits.sort_by(|a, b| b.chance.total_cmp(&a.chance));
            self.edits.extend(edits.into_iter().take(EDITS_PER_WORD));
        }
        self.edits.sort_by(|a, b| b.chance.total_cmp(&a.chance));
    }

    /// Of the word at `place`, alone or with the next.
    fn edits_of(&self, place: usize) -> Vec<Edit> {
        let (evidence, vocabulary) = (self.evidence, &self.evidence.index.vocabulary);
        let (word, id) = (&*self.mention.words[place].text, self.ids[place]);
        let (one, two) = (1 << place, 3 << place);
        let mut edits = Vec::from_iter(id.map(|id| Edit { from: one, to: vec![id], chance: 1.0 }));
        let next = self.mention.words.get(place + 1).map(|next| &*next.text);
        let joined = next.and_then(|next| vocabulary.find(&[word, next].concat()));
        if !word.starts_with(char::is_numeric) {
            edits.extend(joined.map(|id| Edit { from: two, to: vec![id], chance: 0.95 }));
        }
        if is_marker(word) || self.mention.is_acronym {
            return edits;
        }
        for (cut, _) in word.char_indices().take(32).skip(2) {
            let parts = [&word[..cut], &word[cut..]].map(|part| vocabulary.find(part).filter(|_| part.len() > 1));
            let Some(parts) = parts[0].zip(parts[1]).map(|(first, second)| [first, second]) else { continue };
            let is_a_phrase = |name: &Name| evidence.index.words(name).windows(2).any(|pair| pair == parts);
            if evidence.with_words(&parts).any(is_a_phrase) {
                edits.push(Edit { from: one, to: parts.into(), chance: 0.93 });
            }
        }
        for (other, prior) in respellings(vocabulary, word, self.role(place), id.is_some()) {
            let chance = id.map_or(prior, |id| evidence.replacing(&[id], &[other]).chance(prior));
            if !is_marker(vocabulary.text(other)) {
                edits.push(Edit { from: one, to: vec![other], chance });
            }
        }

        let mut spellings = Vec::from_iter(edits.iter().filter(|edit| edit.from == one && edit.to.len() == 1));
        spellings.sort_by(|a, b| b.chance.total_cmp(&a.chance));
        let mut sources = Vec::from_iter(spellings.iter().take(2).map(|edit| (one, edit.to.clone(), edit.chance)));
        if let (Some(id), Some(&Some(next))) = (id, self.ids.get(place + 1)) {
            sources.push((two, vec![id, next], 1.0));
        }
        for (from, words, spelled) in sources {
            // If the words meant the same all alone, the list would have them as an alias.
            let anchored = if words.len() == self.ids.len() { 0.4 } else { 1.0 };
            for to in evidence.synonyms(&words) {
                if to.iter().chain(&words).all(|&word| !is_marker(vocabulary.text(word))) {
                    let chance = anchored * SYNONYM_CHANCE * spelled * evidence.replacing(&words, &to).chance(0.0);
                    edits.push(Edit { from, to, chance });
                }
            }
        }
        edits
    }

    /// A name may come several times.
    fn candidates(&self) -> impl Iterator<Item = &'a Name> {
        let index = self.evidence.index;
        let rarest = |edit: &Edit| edit.to.iter().map(|&word| index.with_word(word)).min_by_key(ExactSizeIterator::len);
        let sharing = self.edits.iter().filter_map(rarest).flat_map(|names| names.take(NAMES_PER_WORD));

        // Where every word is common, a name can only be found whole.
        let mut bags = Vec::new();
        for first in &self.edits {
            let (mut covered, mut bag) = (0, 0_u64);
            for edit in [first].into_iter().chain(&self.edits) {
                if edit.from & covered == 0 {
                    covered |= edit.from;
                    bag = bag.wrapping_add(index.bag(&edit.to));
                }
            }
            bags.push(bag);
        }
        let whole = bags.first().copied().unwrap_or_default();
        bags.extend(self.ids.iter().flatten().map(|&word| whole.wrapping_sub(index.bag(&[word]))));
        sharing.chain(bags.into_iter().flat_map(move |bag| index.with_bag(bag).take(NAMES_PER_WORD)))
    }

    /// By the likeliest edits that fit.
    fn align(&self, name: &Name) -> Alignment {
        let words = self.evidence.index.words(name);
        let mut alignment = Alignment { covered: 0, places: [None; MOST_WORDS], chance: 1.0 };
        for edit in self.edits.iter().filter(|edit| edit.chance == 1.0 || !name.is_acronym) {
            let Alignment { covered, places, chance } = &mut alignment;
            let free = |word: &WordId| (0..words.len()).find(|&at| words[at] == *word && places[at].is_none());
            let (first, last) = (free(&edit.to[0]), edit.to.last().and_then(free));
            if let (Some(first), Some(last), 0) = (first, last, edit.from & *covered) {
                *covered |= edit.from;
                *chance *= edit.chance;
                places[first] = Some(edit.from.trailing_zeros());
                places[last] = places[first];
            }
        }
        alignment
    }

    /// That the mention means the same as `name`.
    fn chance_of(&self, name: &Name) -> Option<f32> {
        let (words, vocabulary) = (self.evidence.index.words(name), &self.evidence.index.vocabulary);
        if words.len().abs_diff(self.ids.len()) > MOST_OMITTED_WORDS {
            return None;
        }
        let Alignment { covered, places, mut chance } = self.align(name);
        let is_proper = (0..self.ids.len()).all(|place| self.role(place) != Role::Common);
        let extra = (0..self.ids.len()).filter(|place| covered >> place & 1 == 0);
        let missing = words.iter().zip(places).filter_map(|(&word, place)| place.is_none().then_some(word));
        if extra.clone().next().is_some() {
            chance *= self.chance_without(extra, name)? * if missing.clone().next().is_some() { 0.7 } else { 1.0 };
        }
        for word in missing {
            let prior = if is_proper { 0.05 } else { 0.2 };
            chance *= self.omission(vocabulary.text(word), Some(word), prior, name)?;
        }

        let is_a_number = |&(&word, _): &(&WordId, _)| vocabulary.text(word).starts_with(char::is_numeric);
        if !words.iter().zip(places).filter(is_a_number).map(|(_, place)| place).is_sorted() {
            return None;
        }
        if !places.iter().flatten().is_sorted() {
            chance *= if is_proper { 0.85 } else { 0.97 };
        }
        if name.is_acronym && !self.mention.words[0].is_capitalised {
            chance *= 0.1;
        }
        Some(chance * legal_forms_agree(self.mention.legal_form, name.legal_form))
    }

    /// That the mention means the same without the words at the places `extra`.
    fn chance_without(&self, extra: impl Iterator<Item = usize>, name: &Name) -> Option<f32> {
        let index = self.evidence.index;
        let names_with = |place: usize| self.ids[place].map_or(0, |id| index.with_word(id).len());
        let rarity =
            |place: usize| 1.0 + ((1 + index.names.len()) as f32 / (1 + names_with(place)) as f32).ln().max(0.0);
        let all: f32 = (0..self.ids.len()).map(rarity).sum();
        let (mut chance, mut kept) = (1.0, all);
        for place in extra {
            let omission = |prior| self.omission(&self.mention.words[place].text, self.ids[place], prior, name);
            // A severe headache is a headache, but West Virginia is not Virginia.
            chance *= match self.role(place) {
                Role::Common => omission(0.45)?.sqrt(),
                Role::Proper | Role::LoneName | Role::GivenName => omission(0.1)?,
            };
            kept -= rarity(place);
        }
        Some(chance * (kept.max(0.0) / all).powf(0.8))
    }

    /// That a name means the same without `word`. None if it never does.
    fn omission(&self, word: &str, id: Option<WordId>, prior: f32, name: &Name) -> Option<f32> {
        let names = id.map_or(0, |id| self.evidence.index.with_word(id).len());
        let pairs = id.map(|id| self.evidence.omitting(id, name.entry)).unwrap_or_default();
        // A word that many names have says less about each.
        (!is_marker(word)).then(|| pairs.chance(prior * ((2.0 + names as f32).ln() / 4.0).sqrt()))
    }
}

fn legal_forms_agree(a: LegalForm, b: LegalForm) -> f32 {
    match (a, b) {
        _ if a == b => 1.0,
        (LegalForm::None, _) | (_, LegalForm::None) => 0.95,
        (LegalForm::English(_), LegalForm::English(_)) => 0.7,
        _ => 0.2,
    }
}
