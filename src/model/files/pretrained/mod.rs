//! Reads a BERT, RoBERTa, XLM-R or DistilBERT checkpoint into our own names, and gives it a new span head.

mod pytorch;
mod tokenizer;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use candle_core::{DType, Device, Tensor};
use rand::prelude::*;
use serde::Deserialize;

use super::hub::FileSource;
use crate::model::{CLASS_LAYERS, Definition, Encoder, LIGHT, Shape, Transformer, Weights, light_encoder};

/// Whole, or as an index of shards.
const WEIGHTS: [&str; 4] =
    ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"];
/// A token classifier has no longest span, from which the overlap of its windows would follow.
const OVERLAP_WORDS: usize = 10;
const SPAN_WIDTH: usize = 256;
/// Few spans are entities, and a model that starts out knowing so has less to unlearn.
const INITIAL_NO_ENTITY_BIAS: f32 = 4.0;

#[derive(Deserialize)]
struct Config {
    #[serde(alias = "n_layers")]
    num_hidden_layers: usize,
    #[serde(alias = "n_heads")]
    num_attention_heads: usize,
    #[serde(alias = "activation")]
    hidden_act: Option<String>,
    layer_norm_eps: Option<f32>,
    pad_token_id: Option<usize>,
    position_embedding_type: Option<String>,
    #[serde(default)]
    id2label: BTreeMap<usize, String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Bert,
    Roberta,
    DistilBert,
}

impl Family {
    /// A layer's prefix, then the checkpoint's names of Q, K and V and of the parts in [`OUR_PARTS`].
    fn names(self) -> (&'static str, [&'static str; 3], [&'static str; 5]) {
        match self {
            Self::Bert | Self::Roberta => (
                "encoder.layer",
                ["attention.self.query", "attention.self.key", "attention.self.value"],
                [
                    "attention.output.dense",
                    "attention.output.LayerNorm",
                    "intermediate.dense",
                    "output.dense",
                    "output.LayerNorm",
                ],
            ),
            Self::DistilBert => (
                "transformer.layer",
                ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
                ["attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"],
            ),
        }
    }
}

const OUR_PARTS: [&str; 5] = ["mix", "mix_norm", "up", "down", "down_norm"];

/// A checkpoint whose files are at hand.
pub struct PretrainedFiles {
    family: Family,
    config: Config,
    tokenizer_json: String,
    pub(in crate::model) weights: Vec<PathBuf>,
}

/// From a folder or the hub. The weights come last, so that a model which cannot be used is refused before them.
pub fn fetch_encoder(name: &str) -> Result<PretrainedFiles> {
    let source = FileSource::open(name)?;
    let config = source.get("config.json")?;
    let (family, config) =
        read_config(&fs::read(&config)?).with_context(|| format!("cannot use {}", config.display()))?;
    let tokenizer_json = tokenizer::read(&source).with_context(|| format!("cannot use the tokenizer of {name}"))?;
    Ok(PretrainedFiles { family, config, tokenizer_json, weights: fetch_weights(&source)? })
}

fn fetch_weights(source: &FileSource) -> Result<Vec<PathBuf>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let (file, path) = source.first_of(&WEIGHTS)?;
    if !file.ends_with(".json") {
        return Ok(vec![path]);
    }
    let index: Index =
        serde_json::from_slice(&fs::read(&path)?).with_context(|| format!("cannot use {}", path.display()))?;
    BTreeSet::from_iter(index.weight_map.values()).into_iter().map(|shard| source.get(shard)).collect()
}

impl PretrainedFiles {
    fn read_checkpoint(&self) -> Result<Weights> {
        let mut checkpoint = Weights::default();
        for path in &self.weights {
            let shard = match path.extension().is_some_and(|extension| extension == "safetensors") {
                true => Weights::read(path)?,
                false => pytorch::read(path).with_context(|| format!("cannot read {}", path.display()))?,
            };
            checkpoint.0.extend(shard.0);
        }
        Ok(checkpoint)
    }

    fn with_span_head(
        self,
        name: &str,
        checkpoint: Weights,
        max_span_words: usize,
        rng: &mut impl Rng,
    ) -> Result<(Definition, Weights)> {
        let mut weights = rename(self.family, &self.config, &checkpoint)?;
        drop(checkpoint);
        let shape = shape_of(&self.config, &weights, max_span_words)?;
        add_head(&shape, &mut weights, rng)?;
        Ok((Definition::new(name.into(), shape, Vec::new(), Some(self.tokenizer_json.into()))?, weights))
    }
}

/// A model with no types yet, on the light encoder or the one that a folder or a hub name gives.
pub fn load_encoder(name: &str, max_span_words: usize, rng: &mut impl Rng) -> Result<(Definition, Weights)> {
    if name == LIGHT {
        return light_encoder(None, max_span_words, rng);
    }
    let files = fetch_encoder(name)?;
    let loaded = files.read_checkpoint().and_then(|read| files.with_span_head(name, read, max_span_words, rng));
    loaded.with_context(|| format!("cannot use the encoder {name}"))
}

/// The same for a token-classification model, whose weights also have its `classifier`. Its labels come last.
pub fn load_token_classifier(name: &str) -> Result<(Definition, Weights, Vec<String>)> {
    let files = fetch_encoder(name)?;
    let labels = Vec::from_iter(files.config.id2label.values().cloned());
    ensure!(
        labels.iter().any(|label| label == "O"),
        "it is no token-classification model for names: id2label in its config.json has no label \"O\""
    );
    let checkpoint = files.read_checkpoint()?;
    let mut classifier = Weights::default();
    for part in ["classifier.weight", "classifier.bias"] {
        classifier.insert(part, checkpoint.get(part)?.to_dtype(DType::F32)?);
    }
    let (definition, mut weights) =
        files.with_span_head(name, checkpoint, OVERLAP_WORDS, &mut StdRng::seed_from_u64(0))?;
    weights.0.extend(classifier.0);
    Ok((definition, weights, labels))
}

fn shape_of(config: &Config, weights: &Weights, max_span_words: usize) -> Result<Shape> {
    let (vocabulary, width) = weights.get("embeddings.words")?.dims2()?;
    let encoder = Encoder::Transformer(Transformer {
        positions: weights.get("embeddings.positions")?.dim(0)?,
        layers: config.num_hidden_layers,
        heads: config.num_attention_heads,
        inner_width: weights.get("layers.0.up.weight")?.dim(0)?,
        norm_epsilon: config.layer_norm_eps.unwrap_or(1e-12),
    });
    Ok(Shape { vocabulary, width, encoder, span_width: SPAN_WIDTH, max_span_words })
}

/// Completes an encoder's `weights` with an untrained span head.
pub fn add_head(shape: &Shape, weights: &mut Weights, rng: &mut impl Rng) -> Result<()> {
    for (name, dimensions) in shape.tensors(0).into_iter().filter(|(name, _)| name.starts_with("head.")) {
        // The span's state sums three products, so each starts smaller than a lone layer would.
        let bound = 0.5 / (dimensions[dimensions.len() - 1] as f32).sqrt();
        let values = (0..dimensions.iter().product()).map(|_| rng.random_range(-bound..bound)).collect();
        weights.insert(name, Tensor::from_vec(values, dimensions, &Device::Cpu)?);
    }
    weights.insert(format!("{}.bias", CLASS_LAYERS[0]), Tensor::new(&[INITIAL_NO_ENTITY_BIAS], &Device::Cpu)?);
    shape.check(weights, 0)
}

fn read_config(json: &[u8]) -> Result<(Family, Config)> {
    let config: serde_json::Value = serde_json::from_slice(json)?;
    let family = match config["model_type"].as_str().unwrap_or("bert") {
        "bert" => Family::Bert,
        "roberta" | "xlm-roberta" | "camembert" => Family::Roberta,
        "distilbert" => Family::DistilBert,
        other => bail!("its model_type is {other:?}, and only BERT, RoBERTa, XLM-R and DistilBERT are supported"),
    };
    let config: Config = serde_json::from_value(config)?;
    let activation = config.hidden_act.as_deref().unwrap_or("gelu");
    ensure!(activation == "gelu", "its activation is {activation:?}, and only \"gelu\" is supported");
    let positions = config.position_embedding_type.as_deref().unwrap_or("absolute");
    ensure!(positions == "absolute", "its position embeddings are {positions:?}, and only \"absolute\" is supported");
    Ok((family, config))
}

fn rename(family: Family, config: &Config, checkpoint: &Weights) -> Result<Weights> {
    const WORDS: &str = "embeddings.word_embeddings.weight";
    // A checkpoint with a task's head puts the encoder under a name such as `bert.`.
    let prefix = checkpoint.0.keys().find_map(|name| name.strip_suffix(WORDS)).unwrap_or("");
    let get = |name: &str| {
        let name = format!("{prefix}{name}");
        let older = name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta");
        anyhow::Ok(checkpoint.get(&older).or_else(|_| checkpoint.get(&name))?.to_dtype(DType::F32)?)
    };

    let mut positions = get("embeddings.position_embeddings.weight")?;
    if family == Family::Roberta {
        // RoBERTa counts positions from just after its padding token's id.
        let first = config.pad_token_id.unwrap_or(1) + 1;
        positions = positions.narrow(0, first, positions.dim(0)?.saturating_sub(first))?;
    }
    if family != Family::DistilBert {
        // Every token is of the first segment, so that embedding is a constant.
        positions = positions.broadcast_add(&get("embeddings.token_type_embeddings.weight")?.get(0)?)?;
    }
    let mut weights = Weights::default();
    weights.insert("embeddings.words", get(WORDS)?);
    weights.insert("embeddings.positions", positions);

    let (layers, qkv, parts) = family.names();
    for kind in ["weight", "bias"] {
        weights.insert(format!("embeddings.norm.{kind}"), get(&format!("embeddings.LayerNorm.{kind}"))?);
        for n in 0..config.num_hidden_layers {
            let get = |part: &str| get(&format!("{layers}.{n}.{part}.{kind}"));
            weights
                .insert(format!("layers.{n}.qkv.{kind}"), Tensor::cat(&[get(qkv[0])?, get(qkv[1])?, get(qkv[2])?], 0)?);
            for (ours, theirs) in OUR_PARTS.into_iter().zip(parts) {
                weights.insert(format!("layers.{n}.{ours}.{kind}"), get(theirs)?);
            }
        }
    }
    Ok(weights)
}
