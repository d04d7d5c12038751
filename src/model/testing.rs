//! A tiny random encoder in the files and names of the hub, for tests.

use std::fs;

use candle_core::{DType, Device, Tensor};
use serde_json::json;
use tempfile::TempDir;

use super::backend::gpu::Gpu;
use super::{ComputeBackend, Weights};
use crate::kernels::gpu::emulator;
use crate::kernels::testing::random;

const WIDTH: usize = 32;
const INNER: usize = 48;
const POSITIONS: usize = 66;
const LAYERS: usize = 2;

/// The GPU's back end on the CPU, with candle's operations and memory for a batch of `tokens`.
pub fn stand_in(is_half: bool, tokens: usize) -> ComputeBackend {
    let mut gpu = Gpu::new(Device::Cpu, if is_half { DType::BF16 } else { DType::F32 }, None);
    gpu.memory_tokens = tokens;
    ComputeBackend::new(gpu)
}

/// The same with the fused kernels, in their emulator.
pub fn emulated(is_half: bool) -> ComputeBackend {
    let dtype = if is_half { DType::BF16 } else { DType::F32 };
    ComputeBackend::new(Gpu::new(Device::Cpu, dtype, Some(emulator::kernels(dtype))))
}

/// As candle passes on cudarc's `DriverError`.
pub fn out_of_memory() -> candle_core::Error {
    candle_core::Error::Cuda("DriverError(CUDA_ERROR_OUT_OF_MEMORY, \"out of memory\")".into()).bt()
}

/// `family` is a `model_type`. The vocabulary has `words` whole, and spells any other word of ASCII.
pub fn tiny_encoder(family: &str, words: &[&str]) -> TempDir {
    let letters = ('!'..='~').flat_map(|letter| [letter.to_string(), format!("##{letter}")]);
    let whole = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
        .iter()
        .chain(words)
        .filter(|word| word.len() > 1)
        .map(|word| word.to_string());
    let vocabulary: serde_json::Map<_, _> =
        whole.chain(letters).zip(0..).map(|(token, id)| (token, json!(id))).collect();
    let tokens = vocabulary.len();
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
                  "max_input_chars_per_word": 100, "vocab": vocabulary},
    });
    let mut config = json!({
        "model_type": family, "vocab_size": tokens, "max_position_embeddings": POSITIONS, "pad_token_id": 1,
        "initializer_range": 0.02, "position_embedding_type": "absolute",
    });
    let sizes = match family {
        "distilbert" => {
            json!({"dim": WIDTH, "n_layers": LAYERS, "n_heads": 4, "hidden_dim": INNER, "activation": "gelu"})
        }
        _ => json!({
            "hidden_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": 4, "intermediate_size": INNER,
            "hidden_act": "gelu", "layer_norm_eps": 1e-5, "type_vocab_size": 2, "hidden_dropout_prob": 0.1,
            "attention_probs_dropout_prob": 0.1,
        }),
    };
    config.as_object_mut().unwrap().extend(sizes.as_object().unwrap().clone());

    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    checkpoint(family, tokens).write(&folder.path().join("model.safetensors")).unwrap();
    folder
}

fn checkpoint(family: &str, tokens: usize) -> Weights {
    let (layers, attention, linears, norms) = match family {
        "distilbert" => (
            "transformer.layer",
            ["q_lin", "k_lin", "v_lin", "out_lin"],
            ["ffn.lin1", "ffn.lin2"],
            ["sa_layer_norm", "output_layer_norm"],
        ),
        _ => (
            "encoder.layer",
            ["self.query", "self.key", "self.value", "output.dense"],
            ["intermediate.dense", "output.dense"],
            ["attention.output.LayerNorm", "output.LayerNorm"],
        ),
    };
    let mut weights = Weights::default();
    let mut add = |name: String, dimensions: &[usize], centre: f32, spread: f32| {
        let values = random(dimensions.iter().product(), weights.len() as u64).into_iter().map(|x| centre + spread * x);
        weights
            .insert(format!("{family}.{name}"), Tensor::from_vec(values.collect(), dimensions, &Device::Cpu).unwrap());
    };
    for (name, rows, spread) in [("word", tokens, 1.0), ("position", POSITIONS, 0.5), ("token_type", 2, 0.1)] {
        add(format!("embeddings.{name}_embeddings.weight"), &[rows, WIDTH], 0.0, spread);
    }
    let mut parts = vec![("embeddings.LayerNorm".to_owned(), vec![WIDTH])];
    for n in 0..LAYERS {
        parts.extend(attention.map(|part| (format!("{layers}.{n}.attention.{part}"), vec![WIDTH, WIDTH])));
        parts.push((format!("{layers}.{n}.{}", linears[0]), vec![INNER, WIDTH]));
        parts.push((format!("{layers}.{n}.{}", linears[1]), vec![WIDTH, INNER]));
        parts.extend(norms.map(|part| (format!("{layers}.{n}.{part}"), vec![WIDTH])));
    }
    for (name, dimensions) in parts {
        add(format!("{name}.weight"), &dimensions, f32::from(dimensions.len() == 1), 0.25);
        add(format!("{name}.bias"), &dimensions[..1], 0.0, 0.1);
    }
    weights
}
