//! Makes a search's chance into a score, by trials on the list itself: each hides an alias, or a whole entry.

use super::evidence::Hidden;
use super::index::{Index, Name};
use super::search::{Guess, nearest_name};
use super::words::{Word, Words};

const TRIALS: usize = 300;
const MOST_WORDS: usize = 3;
/// Of the trials, one in this many hides the whole entry, as for a mention of something that the list lacks.
const ABSENT_ONE_IN: usize = 10;
/// What a trial is taken to show that the list has too few names for: a search's chances, and how often each is right.
const ASSUMED_CHANCES: [(f32, f32); 4] = [(0.35, 0.3), (0.75, 0.55), (0.95, 0.78), (0.997, 0.96)];
/// So many are assumed in any case.
const ASSUMED_TRIALS: usize = 100;

/// A logistic curve over the chance's log odds.
#[derive(Clone, Copy, Debug)]
pub struct Calibration {
    slope: f32,
    intercept: f32,
}

struct Trial {
    log_odds: f32,
    is_right: f32,
    weight: f32,
}

impl Calibration {
    /// `is_proper` if the names are written with capitals.
    pub fn new(index: &Index, is_personal: bool, is_proper: impl Fn(u32) -> bool) -> Self {
        // A text has few of the long names that a catalogue is full of, and explains its acronyms.
        let is_like_a_mention = |name: &&Name| index.words(name).len() <= MOST_WORDS && !name.is_acronym;
        let has_an_alias = |name: &&Name| index.of_entry(name.entry).any(|other| other.bag != name.bag);
        let absent = sample(index, |_| true, TRIALS / ABSENT_ONE_IN);
        let aliases =
            sample(index, |name| is_like_a_mention(name) && has_an_alias(name), TRIALS - TRIALS / ABSENT_ONE_IN);
        let assumed = (ASSUMED_TRIALS + TRIALS - absent.len() - aliases.len()) as f32 / ASSUMED_CHANCES.len() as f32;
        let assume = |(chance, is_right)| Trial { log_odds: log_odds(chance), is_right, weight: assumed };
        let mut trials = Vec::from(ASSUMED_CHANCES.map(assume));

        let absent = absent.into_iter().map(|name| (name, Some(name.entry)));
        for (name, entry) in absent.chain(aliases.into_iter().map(|name| (name, None))) {
            let word = |&id| Word { text: index.vocabulary.text(id).into(), is_capitalised: is_proper(name.entry) };
            let words = index.words(name).iter().map(word).collect();
            let mention = Words { words, legal_form: name.legal_form, is_acronym: name.is_acronym };
            let found = nearest_name(index, &mention, is_personal, Hidden { bag: Some(name.bag), entry });
            trials.extend(found.map(|Guess { entries, chance, .. }| Trial {
                log_odds: log_odds(chance),
                is_right: f32::from(entries.contains(&name.entry)),
                weight: 1.0,
            }));
        }
        Self::fit(&trials)
    }

    /// By Newton's method. The assumed trials keep it well-posed.
    fn fit(trials: &[Trial]) -> Self {
        let mut curve = Self { slope: 0.0, intercept: 0.0 };
        for _ in 0..12 {
            let ([mut by_slope, mut by_intercept], [mut xx, mut x, mut one]) = ([0.0; 2], [0.0; 3]);
            for &Trial { log_odds, is_right, weight } in trials {
                let chance = curve.at(log_odds);
                let (error, variance) = (weight * (is_right - chance), weight * chance * (1.0 - chance));
                by_slope += error * log_odds;
                by_intercept += error;
                xx += variance * log_odds * log_odds;
                x += variance * log_odds;
                one += variance;
            }
            curve.slope += (one * by_slope - x * by_intercept) / (xx * one - x * x);
            curve.intercept += (xx * by_intercept - x * by_slope) / (xx * one - x * x);
        }
        curve
    }

    fn at(self, log_odds: f32) -> f32 {
        1.0 / (1.0 + (-self.slope * log_odds - self.intercept).exp())
    }

    /// It stays below an exact link's.
    pub fn score(self, chance: f32) -> f32 {
        self.at(log_odds(chance)).min(0.99)
    }
}

fn log_odds(chance: f32) -> f32 {
    let chance = chance.clamp(0.001, 0.999);
    (chance / (1.0 - chance)).ln()
}

/// Up to `count` of the `wanted` names, of every length.
fn sample(index: &Index, wanted: impl Fn(&&Name) -> bool, count: usize) -> Vec<&Name> {
    let names = Vec::from_iter(index.names.iter().filter(wanted));
    names.iter().copied().step_by(names.len().div_ceil(count).max(1)).collect()
}
