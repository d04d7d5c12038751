//! A model of random weights, which needs no file.

use anyhow::Result;
use candle_core::{Device, Tensor};
use rand::Rng;
use serde_json::json;

use super::{Definition, Shape, Snapshot, Weights};

const SPECIAL_TOKENS: [&str; 3] = ["[CLS]", "[SEP]", "[UNK]"];

/// The model, and the words that it knows. Each is one token.
pub fn random_model(shape: Shape, types: Vec<String>, rng: &mut impl Rng) -> Result<(Snapshot, Vec<String>)> {
    let words: Vec<String> = (SPECIAL_TOKENS.len()..shape.vocabulary).map(|number| format!("w{number}")).collect();
    let tokens = SPECIAL_TOKENS.into_iter().chain(words.iter().map(String::as_str));
    let vocabulary: serde_json::Map<_, _> = tokens.zip(0..).map(|(token, id)| (token.into(), json!(id))).collect();
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "unk_token": "[UNK]", "vocab": vocabulary},
    });

    let mut weights = Weights::default();
    for (name, dimensions) in shape.tensors(types.len()) {
        let centre = f32::from(name.ends_with("norm.weight"));
        let spread = match dimensions[..] {
            // Scores then vary, and tokens are still told apart at the top.
            [_, inputs] if name.starts_with("head.") => 2.0 / (inputs as f32).sqrt(),
            [_, inputs] => 1.0 / (inputs as f32).sqrt(),
            _ => 0.05,
        };
        let values = (0..dimensions.iter().product()).map(|_| centre + rng.random_range(-spread..spread)).collect();
        weights.insert(name, Tensor::from_vec(values, dimensions, &Device::Cpu)?);
    }
    let definition = Definition::new("random".into(), shape, types, Some(tokenizer.to_string().into()))?;
    Ok((Snapshot::untrained(definition, weights), words))
}
