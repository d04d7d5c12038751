//! 95% intervals from a sample of texts. The mistakes within one text are not independent, so texts are the units.

use serde::Serialize;

const Z: f64 = 1.96;
/// As so many texts weighs the cautious guess that a text's entities are all right or all wrong.
const CAUTIOUS_TEXTS: f64 = 2.0;

/// In percent.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    pub fn margin(self) -> f64 {
        (self.high - self.low) / 2.0
    }
}

/// Student's t for so many texts, by its expansion around the normal quantile.
fn quantile(texts: f64) -> f64 {
    let freedom = (texts - 1.0).max(1.0);
    Z + (Z.powi(3) + Z) / (4.0 * freedom) + (5.0 * Z.powi(5) + 16.0 * Z.powi(3) + 3.0 * Z) / (96.0 * freedom.powi(2))
}

/// The share of hits, from each text's hits and tries. It is Wilson's interval on the number of independent tries that
/// would vary as much. None if there was no try.
pub fn share(texts: impl Iterator<Item = (usize, usize)>) -> Option<Estimate> {
    let texts = Vec::from_iter(texts.filter(|&(_, tries)| tries > 0).map(|(hits, tries)| (hits as f64, tries as f64)));
    let (hits, tries) = texts.iter().copied().reduce(|all, one| (all.0 + one.0, all.1 + one.1))?;
    let (share, count) = (hits / tries, texts.len() as f64);

    // A few mistakes say little of how they cluster.
    let with_a_miss = texts.iter().filter(|(hits, tries)| hits < tries).count();
    let telling = with_a_miss.min(texts.iter().filter(|(hits, _)| *hits > 0.0).count()) as f64;
    let squares: f64 = texts.iter().map(|(hits, tries)| (hits - share * tries).powi(2)).sum();
    let seen_effect = if telling == 0.0 { 0.0 } else { squares / (tries * share * (1.0 - share)) };
    let design_effect = (telling * seen_effect + CAUTIOUS_TEXTS * tries / count) / (telling + CAUTIOUS_TEXTS);

    let size = tries / design_effect.max(1.0) * (Z / quantile(count)).powi(2);
    let middle = (share * size + Z * Z / 2.0) / (size + Z * Z);
    let margin = Z * (share * (1.0 - share) * size + Z * Z / 4.0).sqrt() / (size + Z * Z);
    let [value, low, high] = [share, middle - margin, middle + margin].map(|one| 100.0 * one.clamp(0.0, 1.0));
    Some(Estimate { value, low, high })
}

/// The second share less the first, from each text's hits and tries for both. None if either had no try.
pub fn difference(texts: &[[(usize, usize); 2]]) -> Option<Estimate> {
    let total = |side: usize, of: fn((usize, usize)) -> usize| texts.iter().map(|text| of(text[side])).sum::<usize>();
    let tries = [0, 1].map(|side| total(side, |(_, tries)| tries) as f64);
    if tries.contains(&0.0) {
        return None;
    }
    let shares = [0, 1].map(|side| total(side, |(hits, _)| hits) as f64 / tries[side]);
    let influence = |text: &[(usize, usize); 2], side: usize| {
        (text[side].0 as f64 - shares[side] * text[side].1 as f64) / tries[side]
    };
    let count = texts.iter().filter(|text| text[0].1 + text[1].1 > 0).count() as f64;
    // With one text more on which they differ, or two that have agreed so far would pass for equal at once.
    let squares: f64 = texts.iter().map(|text| (influence(text, 1) - influence(text, 0)).powi(2)).sum();
    let margin = quantile(count) * (squares + count.powi(-2)).sqrt();
    let gap = shares[1] - shares[0];
    let [value, low, high] = [gap, gap - margin, gap + margin].map(|one| 100.0 * one.clamp(-1.0, 1.0));
    Some(Estimate { value, low, high })
}

/// How many more texts would shrink the `margin` that `texts` have left to `goal`.
pub fn more_texts(texts: usize, margin: f64, goal: f64) -> usize {
    (texts as f64 * ((margin / goal).powi(2) - 1.0)).ceil() as usize
}
