//! The list of types to show a person, with the chance that each had of being on it.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use xxhash_rust::xxh3::xxh3_64;

use super::Options;
use super::prediction::TypeScore;
use crate::records::{Ask, Asked, Policy};
use crate::text::ByteSpan;

/// The same on a retry that meets the same model, so that a repeated record is the same record.
pub fn seed(result_id: &str, span: ByteSpan, model_version: &str) -> u64 {
    xxh3_64(format!("{result_id} {} {} {model_version}", span.start, span.end).as_bytes())
}

/// Whether this result is among the `share` that may have suggestions.
pub fn may_suggest(result_id: &str, share: f64) -> bool {
    StdRng::seed_from_u64(xxh3_64(result_id.as_bytes())).random_bool(share)
}

pub fn all(ranking: &[TypeScore]) -> Ask {
    let types = ranking.iter().map(|ranked| Asked { r#type: ranked.name.into(), propensity: 1.0 }).collect();
    Ask { policy: Policy::Top, types }
}

/// The top K or, with the chance `explore`, K types drawn uniformly. Either way the likeliest comes first.
pub fn draw(ranking: &[TypeScore], options: &Options, seed: u64) -> Ask {
    let (k, explore) = (options.top_k.min(ranking.len()), options.explore);
    let mut rng = StdRng::seed_from_u64(seed);
    let (policy, mut ranks) = if rng.random::<f64>() < explore {
        (Policy::Uniform, rand::seq::index::sample(&mut rng, ranking.len(), k).into_vec())
    } else {
        (Policy::Top, (0..k).collect())
    };
    ranks.sort_unstable();
    let by_drawing = explore * k as f64 / ranking.len() as f64;
    let asked = |rank: usize| {
        let by_rank = if rank < k { 1.0 - explore } else { 0.0 };
        Asked { r#type: ranking[rank].name.into(), propensity: (by_rank + by_drawing) as f32 }
    };
    Ask { policy, types: ranks.into_iter().map(asked).collect() }
}
