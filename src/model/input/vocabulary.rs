//! A pretrained tokenizer, applied to one word at a time.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use tokenizers::pre_tokenizers::metaspace::PrependScheme;
use tokenizers::{PreTokenizerWrapper, Tokenizer};

use crate::model::Shape;
use crate::text;

pub struct Vocabulary {
    pub tokenizer: Tokenizer,
    /// The tokens that begin and end a window.
    pub opening: u32,
    pub closing: u32,
    pub mask: u32,
    /// For a word that the tokenizer removes, which still needs a state.
    unknown: u32,
    /// SentencePiece's token for a space alone, which says nothing of the word that it begins.
    bare_space: Option<u32>,
}

fn special_token(tokenizer: &Tokenizer, [bert, roberta]: [&str; 2]) -> Result<u32> {
    let id = tokenizer.token_to_id(bert).or_else(|| tokenizer.token_to_id(roberta));
    id.with_context(|| format!("tokenizer.json has neither {bert} nor {roberta}"))
}

impl Vocabulary {
    pub fn new(tokenizer_json: &str, shape: &Shape) -> Result<Self> {
        let mut tokenizer: Tokenizer = tokenizer_json.parse().map_err(|error| anyhow!("tokenizer.json: {error}"))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(|error| anyhow!(error))?;
        // Its own cache lives on in each thread after the tokenizer is gone, and the splitter's does the same job.
        let mut uncached = tokenizer.get_model().clone();
        uncached.resize_cache(0);
        tokenizer.with_model(uncached);
        let largest = tokenizer.get_vocab(true).into_values().max().unwrap_or(0) as usize;
        ensure!(
            largest < shape.vocabulary,
            "tokenizer.json has the id {largest}, but the encoder has {} tokens",
            shape.vocabulary
        );
        let opening = special_token(&tokenizer, ["[CLS]", "<s>"])?;
        let closing = special_token(&tokenizer, ["[SEP]", "</s>"])?;
        let unknown = special_token(&tokenizer, ["[UNK]", "<unk>"]).unwrap_or(closing);
        let mask = special_token(&tokenizer, ["[MASK]", "<mask>"]).unwrap_or(unknown);
        let bare_space = match tokenizer.get_pre_tokenizer() {
            Some(PreTokenizerWrapper::Metaspace(spaces)) if spaces.get_prepend_scheme() == PrependScheme::Never => {
                tokenizer.token_to_id(&spaces.get_replacement().to_string())
            }
            _ => None,
        };
        Ok(Self { tokenizer, opening, closing, mask, unknown, bare_space })
    }

    /// At least one token and at most `limit`. `word` comes with the space before it, if it has one.
    pub fn pieces(&self, word: &str, limit: usize) -> Result<Arc<[u32]>> {
        let is_unspaced = |bare: &&str| self.bare_space.is_some() && bare.starts_with(text::is_unspaced);
        let word = word.strip_prefix(' ').filter(is_unspaced).unwrap_or(word);
        let encoding = self.tokenizer.encode_fast(text::readable(word).as_ref(), false);
        let encoding = encoding.map_err(|error| anyhow!("the tokenizer failed: {error}"))?;
        let ids = encoding.get_ids();
        Ok(match self.bare_space.and_then(|space| ids.strip_prefix(&[space])).unwrap_or(ids) {
            [] => [self.unknown].into(),
            ids => ids[..ids.len().min(limit)].into(),
        })
    }

    /// Whatever its spacing. A word in capitals is read as a name would be written, where that takes fewer tokens.
    pub fn pieces_without_context(&self, word: &str) -> Result<Arc<[u32]>> {
        let pieces = self.pieces(&format!(" {word}"), usize::MAX)?;
        let Some((second, _)) = word.char_indices().nth(1) else { return Ok(pieces) };
        if pieces.len() == 1 || word.chars().count() <= 3 || !word.chars().all(char::is_uppercase) {
            return Ok(pieces);
        }
        let as_name = self.pieces(&format!(" {}{}", &word[..second], word[second..].to_lowercase()), usize::MAX)?;
        Ok(if as_name.len() < pieces.len() { as_name } else { pieces })
    }
}
