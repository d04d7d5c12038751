//! How a stream itself writes the listed names. A model's card keeps it, so a result follows from its two versions.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{CaseRule, LONGEST_EVERYDAY_PHRASE, Place, Shape, Style, Writing};
use crate::kb::KnowledgeBase;
use crate::kb::candidates::Candidates;
use crate::text::{Boundaries, words};

/// The names of a type that must have been seen, and the share of them that must agree, to settle its style.
const LEAST_NAMES: usize = 8;
const AGREEMENT: f64 = 0.75;
/// A proper noun is an everyday word too from this many uses in lower case, if they are one in so many of all.
const LEAST_LOWER_CASE: usize = 2;
const USES_PER_LOWER_CASE: usize = 4;
/// It is none any more once they are as rare as this.
const USES_PER_SLIP: usize = 10;
/// An everyday word is only a name here if it has had its capital this often, and never gone without.
const LEAST_CAPITALISED: usize = 20;
const MOST_NAMES: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Casing {
    /// Types whose names careful text writes in lower case.
    pub lower_case_types: BTreeSet<String>,
    pub capitalised_types: BTreeSet<String>,
    /// Names, in lower case, that it also uses as everyday words.
    pub everyday_names: BTreeSet<String>,
    /// Everyday words that it uses as names alone.
    pub proper_names: BTreeSet<String>,
}

#[derive(Clone, Copy, Default)]
struct Uses {
    lower_case: usize,
    capitalised: usize,
}

/// By type, and then by name in lower case.
type Counts<'a> = BTreeMap<&'a str, BTreeMap<String, (Shape, Uses)>>;

impl Casing {
    pub const NONE: Self = Self {
        lower_case_types: BTreeSet::new(),
        capitalised_types: BTreeSet::new(),
        everyday_names: BTreeSet::new(),
        proper_names: BTreeSet::new(),
    };

    pub fn is_empty(&self) -> bool {
        *self == Self::NONE
    }

    /// Whether a name is meant at `place`, where it is written in another case than the list's.
    pub(in crate::kb) fn allows(&self, shape: Shape, r#type: &str, presumed: Style, place: &Place) -> bool {
        let style = self.style(r#type, presumed);
        let has_names = !self.everyday_names.is_empty() || !self.proper_names.is_empty();
        if !has_names || style == Style::CommonNouns || place.words.len() > LONGEST_EVERYDAY_PHRASE {
            return shape.allows(style, place);
        }
        let name = place.in_lower_case();
        match shape {
            Shape::Phrase | Shape::EverydayPhrase if self.everyday_names.contains(&name) => {
                Shape::EverydayPhrase.allows(Style::ProperNouns, place)
            }
            Shape::LowerCase => true,
            _ if self.everyday_names.contains(&name) => false,
            Shape::ShortEverydayWord | Shape::LongEverydayWord if self.proper_names.contains(&name) => {
                Shape::LongWord.allows(Style::ProperNouns, place)
            }
            _ => shape.allows(style, place),
        }
    }

    fn style(&self, r#type: &str, presumed: Style) -> Style {
        match presumed {
            // People and places in lower case are sloppy writing, which makes no name of "target".
            Style::ProperNouns if self.lower_case_types.contains(r#type) => Style::Unknown,
            _ if self.lower_case_types.contains(r#type) => Style::CommonNouns,
            _ if self.capitalised_types.contains(r#type) => Style::ProperNouns,
            _ => presumed,
        }
    }

    /// `surface` as the stream would have it within a sentence.
    pub fn as_written(&self, surface: &str, r#type: &str) -> String {
        if !self.lower_case_types.contains(r#type) {
            return surface.into();
        }
        let is_capitalised =
            |word: &str| word.contains(char::is_lowercase) && !word.chars().skip(1).any(char::is_uppercase);
        let words = surface.split_inclusive([' ', '-']);
        words.map(|word| if is_capitalised(word) { word.to_lowercase() } else { word.into() }).collect()
    }

    /// With what `texts` show of the names in `kb`. Whatever they leave open stays as it is, so labels do not flap.
    pub fn refined<'a>(&self, kb: &KnowledgeBase, texts: impl IntoIterator<Item = &'a str>) -> Self {
        if !kb.tables.decides_case {
            return Self::NONE;
        }
        let mut counts = Counts::new();
        texts.into_iter().for_each(|text| count(kb, text, &mut counts));
        let mut casing = self.clone();
        for (r#type, names) in counts {
            casing.settle_style(r#type, &names);
            let style = casing.style(r#type, Style::presumed_for(r#type));
            if style != Style::CommonNouns && !casing.lower_case_types.contains(r#type) {
                names.into_iter().for_each(|(name, (shape, uses))| casing.settle_name(name, shape, uses, style));
            }
        }
        casing
    }

    fn settle_style(&mut self, r#type: &str, names: &BTreeMap<String, (Shape, Uses)>) {
        let is_telling = |shape: &Shape| matches!(shape, Shape::ShortWord | Shape::LongWord | Shape::Phrase);
        let uses = Vec::from_iter(names.values().filter(|(shape, _)| is_telling(shape)).map(|&(_, uses)| uses));
        if uses.len() < LEAST_NAMES {
            return;
        }
        let share = uses.iter().filter(|uses| uses.lower_case > uses.capitalised).count() as f64 / uses.len() as f64;
        if share >= AGREEMENT {
            self.capitalised_types.remove(r#type);
            self.lower_case_types.insert(r#type.into());
        } else if share <= 1.0 - AGREEMENT {
            self.lower_case_types.remove(r#type);
            self.capitalised_types.insert(r#type.into());
        }
    }

    fn settle_name(&mut self, name: String, shape: Shape, Uses { lower_case, capitalised }: Uses, style: Style) {
        let all = lower_case + capitalised;
        if lower_case > 0 {
            self.proper_names.remove(&name);
        }
        if all > USES_PER_SLIP * lower_case.max(1) {
            self.everyday_names.remove(&name);
        }
        let is_a_name = style == Style::ProperNouns || capitalised >= lower_case;
        let is_a_word = lower_case >= LEAST_LOWER_CASE && all <= USES_PER_LOWER_CASE * lower_case;
        let is_presumed_a_word = matches!(shape, Shape::ShortEverydayWord | Shape::LongEverydayWord);
        if is_a_name && is_a_word && self.everyday_names.len() < MOST_NAMES {
            self.everyday_names.insert(name);
        } else if is_presumed_a_word
            && lower_case == 0
            && all >= LEAST_CAPITALISED
            && self.proper_names.len() < MOST_NAMES
        {
            self.proper_names.insert(name);
        }
    }
}

/// Only where the writer had a choice: not in chat, in headlines, or at the start of a sentence.
fn count<'a>(kb: &'a KnowledgeBase, text: &str, counts: &mut Counts<'a>) {
    let words = words(text);
    let writing = Writing::new(Boundaries { text, words: &words });
    for (run, entries) in Candidates::new(kb, &Casing::NONE, &writing).longest_in_any_case() {
        let place = Place { writing: &writing, words: run };
        let (is_lower_case, is_capitalised) = (place.is_lower_case_by_choice(), place.is_capitalised_in_a_sentence());
        if place.words.len() > LONGEST_EVERYDAY_PHRASE || !(is_lower_case || is_capitalised) {
            continue;
        }
        let mut shapes = BTreeMap::new();
        for entry in entries.iter().filter(|entry| !entry.is_blocked()) {
            match entry.case {
                CaseRule::Decided(Shape::Ambiguous | Shape::Acronym | Shape::LowerCase) => {}
                CaseRule::Decided(shape) => _ = shapes.insert(kb.tables.types[entry.r#type as usize].as_str(), shape),
                CaseRule::Exact | CaseRule::Any => {}
            }
        }
        for (r#type, shape) in shapes {
            let (_, uses) =
                counts.entry(r#type).or_default().entry(place.in_lower_case()).or_insert((shape, Uses::default()));
            uses.lower_case += usize::from(is_lower_case);
            uses.capitalised += usize::from(is_capitalised);
        }
    }
}
