//! Makes a `tokenizer.json` of whatever files a checkpoint has for its tokenizer.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

use crate::model::files::hub::FileSource;

const FILES: [&str; 4] = ["tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model"];
/// Others with a `vocab.txt`, such as the Japanese ones, need a word splitter of their own.
const WORD_PIECE_CLASSES: [&str; 2] = ["BertTokenizer", "DistilBertTokenizer"];

pub fn read(source: &FileSource) -> Result<String> {
    let (file, path) = source.first_of(&FILES)?;
    match file {
        "tokenizer.json" => with_spaces_as_written(read_text(&path)?),
        "vocab.txt" => {
            let config = source.find("tokenizer_config.json")?.map(|path| read_json(&path)).transpose()?;
            word_piece(&read_text(&path)?, &config.unwrap_or_default())
        }
        "vocab.json" => Ok(byte_pairs(read_json(&path)?, &read_text(&source.get("merges.txt")?)?)),
        _ => bail!("it has only {file}: load it in transformers, and save_pretrained writes a tokenizer.json"),
    }
}

fn read_text(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn read_json(path: &Path) -> Result<Value> {
    serde_json::from_str(&read_text(path)?).with_context(|| format!("cannot read {}", path.display()))
}

/// SentencePiece puts a space before all that it is given. We give it single words, and a comma has none.
fn with_spaces_as_written(json: String) -> Result<String> {
    if !json.contains("\"Metaspace\"") {
        return Ok(json);
    }
    let mut tokenizer: Map<_, _> = serde_json::from_str(&json).context("cannot read tokenizer.json")?;
    tokenizer
        .insert("pre_tokenizer".into(), json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never"}));
    Ok(serde_json::to_string(&tokenizer)?)
}

fn word_piece(vocabulary: &str, config: &Value) -> Result<String> {
    let class = config["tokenizer_class"].as_str().unwrap_or(WORD_PIECE_CLASSES[0]);
    ensure!(WORD_PIECE_CLASSES.contains(&class.trim_end_matches("Fast")), "a {class} is not supported");
    let ids: Map<_, _> = vocabulary.lines().zip(0..).map(|(token, id)| (token.into(), json!(id))).collect();
    let is_cased = || ids.keys().any(|token| token.starts_with(|c: char| c.is_ascii_uppercase()));
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": config["tokenize_chinese_chars"].as_bool().unwrap_or(true),
            "strip_accents": config["strip_accents"].as_bool(),
            "lowercase": config["do_lower_case"].as_bool().unwrap_or_else(|| !is_cased()),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    });
    ensure!(ids.contains_key("[UNK]"), "vocab.txt has no [UNK]");
    Ok(tokenizer.to_string())
}

fn byte_pairs(vocabulary: Value, merges: &str) -> String {
    let merges = Vec::from_iter(merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version")));
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    });
    tokenizer.to_string()
}

#[cfg(test)]
mod tests {
    use tokenizers::Tokenizer;

    use super::*;
    use crate::model::{Batch, Definition, Encoder, Shape, Transformer};

    fn tokens(json: &str, text: &str) -> Result<String> {
        let sizes = Transformer { positions: 512, layers: 1, heads: 1, inner_width: 1, norm_epsilon: 0.0 };
        let encoder = Encoder::Transformer(sizes);
        let shape = Shape { vocabulary: 1 << 20, width: 1, encoder, span_width: 1, max_span_words: 10 };
        let mut batch = Batch::default();
        batch.push(&Definition::new(String::new(), shape, Vec::new(), Some(json.into()))?.split(text)?[0], []);
        let tokenizer: Tokenizer = json.parse().map_err(anyhow::Error::msg)?;
        let of_words = &batch.tokens[1..batch.tokens.len() - 1];
        Ok(Vec::from_iter(of_words.iter().filter_map(|&id| tokenizer.id_to_token(id))).join(" "))
    }

    #[test]
    fn no_word_starts_with_a_bare_space() -> Result<()> {
        let pieces = ["<s>", "</s>", "<unk>", "▁", "▁Oslo", ",", "北", "京", "Ø"].map(|piece| json!([piece, -1.0]));
        let spaces = json!({"type": "Metaspace", "replacement": "▁", "add_prefix_space": true});
        let json = json!({
            "version": "1.0", "added_tokens": [], "model": {"type": "Unigram", "unk_id": 2, "vocab": pieces},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]},
        });
        assert_eq!(tokens(&with_spaces_as_written(json.to_string())?, "Oslo, 北京 Ø")?, "▁Oslo , 北 京 Ø");
        // A stored model keeps the tokens that it was trained on.
        assert_eq!(tokens(&json.to_string(), "Oslo,")?, "▁Oslo ▁ ,");
        Ok(())
    }

    /// The expected tokens are those of `transformers` 5.27.
    #[test]
    #[ignore = "downloads tokenizers from the hub"]
    fn each_family_gives_the_tokens_that_transformers_does() -> Result<()> {
        let text = "Zoë paid Ørsted, U.S. firm, in Málaga.";
        let by_bytes = "ĠZo Ã« Ġpaid ĠÃ ĺ r sted , ĠU . S . Ġfirm , Ġin ĠM Ã¡ l aga .";
        let uncased = "zoe paid ø ##rst ##ed , u . s . firm , in malaga .";
        for (name, expected) in [
            ("distilbert/distilroberta-base", by_bytes),
            ("distilbert/distilbert-base-uncased", uncased),
            ("dslim/bert-base-NER", "Z ##o ##ë paid Ø ##rst ##ed , U . S . firm , in M ##á ##lag ##a ."),
            ("distilbert/distilbert-base-multilingual-cased", "Zo ##ë paid Ø ##rst ##ed , U . S . firm , in Málaga ."),
            ("FacebookAI/xlm-roberta-base", "▁Zo ë ▁paid ▁Ø r sted , ▁U . S . ▁firm , ▁in ▁Má laga ."),
        ] {
            assert_eq!(tokens(&read(&FileSource::open(name)?)?, text)?, expected, "{name}");
        }
        let file = |name, file| read_text(&FileSource::open(name)?.get(file)?);
        let vocabulary = file("distilbert/distilbert-base-uncased", "vocab.txt")?;
        assert_eq!(tokens(&word_piece(&vocabulary, &Value::Null)?, text)?, uncased);
        let [vocabulary, merges] = ["vocab.json", "merges.txt"].map(|name| file("distilbert/distilroberta-base", name));
        assert_eq!(tokens(&byte_pairs(serde_json::from_str(&vocabulary?)?, &merges?), text)?, by_bytes);
        Ok(())
    }
}
