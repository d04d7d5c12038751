//! Links one text's mentions together: full names first, and then the short forms that follow them.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use super::catalogue::Catalogue;
use super::context::Context;
use super::search::Guess;
use super::words::Words;
use super::{Link, Linker, Mention, Method, Votes};
use crate::text::Boundaries;
use crate::text::short_forms::{self, Definition};

/// A link must be likelier right than wrong, and so a tie gives none.
const LEAST_SCORE: f32 = 0.51;
/// From this score on, a long form overrules what the list has for its abbreviation.
const SURE: f32 = 0.8;
/// That a short form stands for the long one in its text.
const SHORT_FORM_CHANCE: f32 = 0.97;
/// A factor on a guess's odds. See [`Document::guess_in_context`].
const TERM_IS_NAMED: f32 = 10.0;
/// How many answers weigh as much as a name's one listed id, and as anything less certain.
const ANSWERS_PER_LISTING: f32 = 1.5;
const ANSWERS_PER_GUESS: f32 = 0.4;

#[derive(Clone, Copy)]
struct Choice {
    entry: u32,
    score: f32,
    method: Method,
}

impl Choice {
    fn for_a_short_form(self) -> Self {
        Self { score: SHORT_FORM_CHANCE * self.score, method: Method::ShortForm, ..self }
    }
}

pub struct Document<'a> {
    boundaries: Boundaries<'a>,
    mentions: &'a [Mention<'a>],
    /// For each mention.
    catalogues: Vec<Option<&'a Catalogue>>,
    votes: &'a Votes,
    /// By abbreviation, the first.
    definitions: HashMap<&'a str, Definition>,
    context: OnceCell<Context<'a>>,
}

impl<'a> Document<'a> {
    pub fn new(linker: &'a Linker, boundaries: Boundaries<'a>, mentions: &'a [Mention<'a>], votes: &'a Votes) -> Self {
        let catalogues = mentions.iter().map(|mention| linker.catalogue(mention.r#type)).collect();
        let last_first = short_forms::definitions(boundaries).into_iter().rev();
        let definitions = last_first.map(|one| (singular(one.short.of(boundaries.text)), one)).collect();
        Self { boundaries, mentions, catalogues, votes, definitions, context: OnceCell::new() }
    }

    pub fn links(&self) -> Vec<Option<Link>> {
        let alone = Vec::from_iter((0..self.mentions.len()).map(|index| self.by_its_name(index)));
        let (by_end, by_part, surnames) = (OnceCell::new(), OnceCell::new(), OnceCell::new());
        let link = |(index, mention): (usize, &Mention)| {
            let catalogue = self.catalogues[index]?;
            let name = self.name(index);
            let choice = if mention.picked.is_some() {
                alone[index]
            } else if !catalogue.is_personal
                && self.title(index).is_some()
                && surnames.get_or_init(|| self.surnames()).contains(name)
            {
                // "Mr Jordan" is no country.
                None
            } else if let Some(definition) = self.definitions.get(singular(name)) {
                let ending_there = by_end.get_or_init(|| self.by_end()).get(&(definition.long.end, mention.r#type));
                // "Air India" is not India.
                let is_enough = |&&long: &&usize| {
                    self.mentions[long].span.contains(definition.long)
                        || !self.name(long).starts_with(char::is_uppercase)
                };
                self.by_definition(
                    index,
                    definition,
                    ending_there.filter(is_enough).and_then(|&long| alone[long]),
                    alone[index],
                )
            } else if self.may_be_a_part(index) {
                let whole = by_part.get_or_init(|| self.by_part(&alone)).get(&(name, mention.r#type)).copied();
                self.by_whole_name(index, whole, alone[index])
            } else {
                alone[index]
            };
            let Choice { entry, score, method } = choice.filter(|choice| choice.score >= LEAST_SCORE)?;
            Some(Link { id: catalogue.id(entry).into(), name: catalogue.name(entry).map(Into::into), score, method })
        };
        self.mentions.iter().enumerate().map(link).collect()
    }

    fn name(&self, index: usize) -> &'a str {
        let name = self.mentions[index].span.of(self.boundaries.text);
        if self.mentions[index].listed.is_some() { name } else { short_forms::without_title(name) }
    }

    /// However unlikely.
    fn by_its_name(&self, index: usize) -> Option<Choice> {
        let (catalogue, mention) = (self.catalogues[index]?, &self.mentions[index]);
        if let Some(id) = mention.picked {
            return Some(Choice { entry: catalogue.find(id)?, score: 1.0, method: Method::Feedback });
        }
        let listed = Vec::from_iter(mention.listed.iter().flatten().filter_map(|id| catalogue.find(id)));
        let (mut chances, method) = match listed[..] {
            // The list has it, but as no entry.
            [] if mention.listed.is_some() => (Vec::new(), Method::Learned),
            [] => (self.guess_in_context(index, catalogue), Method::Similar),
            [entry] => (vec![(entry, 1.0)], Method::Exact),
            _ => (shares_by_weight(catalogue, &listed), Method::Chosen),
        };
        let unvoted = chances.len();
        if let Some(votes) = self.votes.on(self.name(index), mention.r#type) {
            let strength = if method == Method::Exact { ANSWERS_PER_LISTING } else { ANSWERS_PER_GUESS };
            let votes = votes.iter().filter_map(|(id, &count)| match catalogue.find(id) {
                None if !id.is_empty() => None,
                entry => Some((entry, count as f32)),
            });
            add_votes(&mut chances, strength, &Vec::from_iter(votes));
        }
        if unvoted > 1 {
            self.weigh_by_context(mention, catalogue, &mut chances);
        }
        let (place, &(entry, score)) = chances.iter().enumerate().max_by(|a, b| a.1.1.total_cmp(&b.1.1))?;
        Some(Choice { entry, score, method: if place < unvoted { method } else { Method::Learned } })
    }

    /// A text varies its terms, so one may stand for an entry that it has under a listed name. It keeps to one spelling
    /// of a proper name, and "Niger" says nothing for "Nigeria".
    fn guess_in_context(&self, index: usize, catalogue: &Catalogue) -> Vec<(u32, f32)> {
        let name = self.spelled_out(index, catalogue);
        let Some(Guess { entries, chance, rivals }) = catalogue.guess(&name) else { return Vec::new() };
        let alone = chances_of(catalogue, &entries, chance);
        let is_a_term = !catalogue.is_personal && name.starts_with(char::is_lowercase);
        if !is_a_term || chance >= SURE {
            return alone;
        }
        let near = alone.iter().copied().chain(rivals.into_iter().map(|(entry, share)| (entry, share * chance)));
        let named = Vec::from_iter(near.filter(|&(entry, _)| self.context().names(self.mentions[index].r#type, entry)));
        let total = 1.0 + (TERM_IS_NAMED - 1.0) * named.iter().map(|(_, chance)| chance).sum::<f32>();
        let raised = named.into_iter().map(|(entry, chance)| (entry, (TERM_IS_NAMED * chance / total).min(SURE)));
        raised
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .filter(|best| best.1 > chance / total)
            .map_or(alone, |best| vec![best])
    }

    fn context(&self) -> &Context<'a> {
        self.context.get_or_init(|| {
            let certain = self.mentions.iter().zip(&self.catalogues).filter_map(|(mention, &catalogue)| {
                let only = mention.listed.as_deref().filter(|ids| ids.len() == 1).map(|ids| ids[0]);
                Some((mention.r#type, catalogue?, catalogue?.find(mention.picked.or(only)?)?))
            });
            Context::new(self.boundaries, certain)
        })
    }

    fn weigh_by_context(&self, mention: &Mention<'a>, catalogue: &Catalogue, chances: &mut [(u32, f32)]) {
        let entries = Vec::from_iter(chances.iter().map(|&(entry, _)| entry));
        let factors = self.context().factors(mention.span, mention.r#type, catalogue, &entries);
        let mut total = (1.0 - chances.iter().map(|&(_, chance)| chance).sum::<f32>()).max(0.0);
        for ((_, chance), factor) in chances.iter_mut().zip(factors) {
            *chance *= factor;
            total += *chance;
        }
        chances.iter_mut().for_each(|(_, chance)| *chance = (*chance / total).min(0.99));
    }

    /// The name with the long form of each abbreviation in it, as for "severe AKI".
    fn spelled_out(&self, index: usize, catalogue: &Catalogue) -> String {
        let (text, span) = (self.boundaries.text, self.mentions[index].span);
        // "Mr. Cooper" is also a company.
        let name = if catalogue.is_personal { self.name(index) } else { span.of(text) };
        if self.definitions.is_empty() {
            return name.into();
        }
        let words = name.split_whitespace().map(|word| {
            match self.definitions.get(singular(word.trim_matches(['(', ')', ',']))) {
                Some(definition) if span.contains(definition.long) => "",
                Some(definition) => definition.long.of(text),
                None => word,
            }
        });
        Vec::from_iter(words).join(" ")
    }

    fn by_end(&self) -> HashMap<(usize, &'a str), usize> {
        self.mentions.iter().enumerate().map(|(index, mention)| ((mention.span.end, mention.r#type), index)).collect()
    }

    /// `before` is the link of the mention that ends where the long form does, and `own` the abbreviation's.
    fn by_definition(
        &self,
        index: usize,
        definition: &Definition,
        before: Option<Choice>,
        own: Option<Choice>,
    ) -> Option<Choice> {
        let (catalogue, long) = (self.catalogues[index]?, definition.long.of(self.boundaries.text));
        let spelled = guess(catalogue, long).into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
        let spelled = spelled.map(|(entry, score)| Choice { entry, score, method: Method::Similar });
        // The mention may be only the end of the long form: "acute renal failure (ARF)".
        let long_form = match (before, spelled) {
            (Some(before), Some(spelled))
                if before.method == Method::Exact && before.entry != spelled.entry && spelled.score >= 0.95 =>
            {
                Some(spelled)
            }
            _ => before.or(spelled),
        };
        match own.filter(|own| own.method != Method::Similar && own.score >= LEAST_SCORE) {
            Some(own) if long_form.is_some_and(|long| long.entry == own.entry) && own.method == Method::Exact => {
                Some(own)
            }
            Some(own) if long_form.is_none_or(|long| long.score < SURE) && may_be(catalogue, own.entry, long) => {
                Some(own)
            }
            _ => long_form.map(Choice::for_a_short_form),
        }
    }

    fn surnames(&self) -> HashSet<&'a str> {
        let people = (0..self.mentions.len()).filter(|&index| short_forms::is_personal(self.mentions[index].r#type));
        people.filter_map(|index| short_forms::surname(self.name(index))).collect()
    }

    fn may_be_a_part(&self, index: usize) -> bool {
        let is_personal = self.catalogues[index].is_some_and(|catalogue| catalogue.is_personal);
        let is_one_word = !self.name(index).contains(char::is_whitespace);
        is_one_word
            && self.name(index).starts_with(char::is_uppercase)
            && (is_personal || self.mentions[index].listed.is_none())
    }

    /// For the first and the last word of each longer name: its link, if all names with that word have the same.
    fn by_part(&self, alone: &[Option<Choice>]) -> HashMap<(&'a str, &'a str), Option<Choice>> {
        let mut parts = HashMap::new();
        for (index, mention) in self.mentions.iter().enumerate() {
            let (name, choice) = (self.name(index), alone[index].filter(|choice| choice.score >= LEAST_SCORE));
            let Some((first, _)) = name.split_once(char::is_whitespace) else { continue };
            for part in [first].into_iter().chain(short_forms::surname(name)) {
                let known: &mut Option<Choice> = parts.entry((part, mention.r#type)).or_insert(choice);
                *known = known.filter(|known| choice.is_some_and(|choice| choice.entry == known.entry));
            }
        }
        // Mr Smith and Mrs Smith are two.
        let mut is_a_man = HashMap::new();
        for (index, mention) in self.mentions.iter().enumerate() {
            let Some(title @ ("Mr" | "Mrs" | "Ms" | "Miss")) = self.title(index) else { continue };
            let key = (self.name(index), mention.r#type);
            if *is_a_man.entry(key).or_insert(title == "Mr") != (title == "Mr") {
                parts.insert(key, None);
            }
        }
        parts
    }

    /// Before the mention, or within it.
    fn title(&self, index: usize) -> Option<&'a str> {
        let start = self.mentions[index].span.end - self.name(index).len();
        short_forms::title_before(self.boundaries, self.boundaries.words.partition_point(|word| word.start < start))
    }

    /// `whole` is what [`Self::by_part`] has for the mention, and `own` its link by its name.
    fn by_whole_name(&self, index: usize, whole: Option<Option<Choice>>, own: Option<Choice>) -> Option<Choice> {
        let Some(whole) = whole else { return own };
        let is_a_person = self.catalogues[index]?.is_personal || self.title(index).is_some();
        match (whole, own) {
            (Some(whole), Some(own)) if own.entry == whole.entry && own.method == Method::Exact => Some(own),
            (Some(whole), _) if is_a_person => Some(whole.for_a_short_form()),
            (None, _) if is_a_person => None,
            // "Goldman" follows "Goldman Sachs", but "York" does not follow "New York".
            (Some(whole), _) if own.is_none_or(|own| own.score < LEAST_SCORE) && self.starts_its_name(index, whole) => {
                Some(Choice { score: SURE * whole.score, ..whole.for_a_short_form() })
            }
            _ => own,
        }
    }

    fn starts_its_name(&self, index: usize, whole: Choice) -> bool {
        let name = self.catalogues[index].and_then(|catalogue| catalogue.name(whole.entry));
        name.is_some_and(|name| Words::of(name).texts().next() == Words::of(self.name(index)).texts().next())
    }
}

fn singular(abbreviation: &str) -> &str {
    abbreviation.strip_suffix('s').filter(|rest| rest.ends_with(char::is_uppercase)).unwrap_or(abbreviation)
}

/// Whether an entry that is listed under an abbreviation may be the one whose long form is `long`.
fn may_be(catalogue: &Catalogue, entry: u32, long: &str) -> bool {
    let (index, long) = (&catalogue.index, Words::of(long));
    let mut words = index.of_entry(entry).filter(|name| !name.is_acronym).flat_map(|name| index.words(name)).peekable();
    words.peek().is_none() || words.any(|&word| long.texts().any(|own| own == index.vocabulary.text(word)))
}

/// The entries with the nearest name, and the chance of each.
fn guess(catalogue: &Catalogue, name: &str) -> Vec<(u32, f32)> {
    catalogue.guess(name).map_or_else(Vec::new, |guess| chances_of(catalogue, &guess.entries, guess.chance))
}

/// Namesakes share their name's `chance`.
fn chances_of(catalogue: &Catalogue, namesakes: &[u32], chance: f32) -> Vec<(u32, f32)> {
    shares_by_weight(catalogue, namesakes).into_iter().map(|(entry, share)| (entry, share * chance)).collect()
}

/// An entry with no weight counts as the lightest of the others.
fn shares_by_weight(catalogue: &Catalogue, entries: &[u32]) -> Vec<(u32, f32)> {
    let given = entries.iter().map(|&entry| catalogue.weight(entry)).filter(|&weight| weight > 0.0);
    let (lightest, heaviest) = (given.clone().reduce(f32::min).unwrap_or(1.0), given.reduce(f32::max).unwrap_or(1.0));
    let weight = |&entry: &u32| catalogue.weight(entry).max(lightest) / heaviest;
    let total: f32 = entries.iter().map(weight).sum();
    entries.iter().map(|entry| (*entry, weight(entry) / total)).collect()
}

/// `chances` weigh as much as `strength` votes. A vote for no entry lowers them all.
fn add_votes(chances: &mut Vec<(u32, f32)>, strength: f32, votes: &[(Option<u32>, f32)]) {
    let total = strength + votes.iter().map(|(_, count)| count).sum::<f32>();
    chances.iter_mut().for_each(|(_, chance)| *chance *= strength / total);
    for (entry, count) in votes.iter().filter_map(|&(entry, count)| Some((entry?, count))) {
        match chances.iter_mut().find(|(known, _)| *known == entry) {
            Some((_, chance)) => *chance = (*chance + count / total).min(1.0),
            None => chances.push((entry, count / total)),
        }
    }
}
