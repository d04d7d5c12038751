//! A pretrained model that gives each word a tag such as `B-PER`, served as if it scored spans.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{FrozenEncoder, Pooling, WordValues};
use crate::kernels::rowwise;
use crate::model::files::load_token_classifier;
use crate::model::{Authority, Decoding, Level, Options, Query, Scored, Scorer, SpanLogits, WeightSource};
use crate::runtime::UsageError;
use crate::text::{ByteSpan, is_joiner, is_unspaced};

const MAX_SPAN_WORDS: usize = 16;
/// A span is scored if none of its words is likelier than this to be outside any name, or if it is wanted.
const SURELY_OUTSIDE: f32 = 0.995;
const SHORT_FORMS: [&str; 11] = ["Bros", "Co", "Corp", "Ft", "Inc", "Jr", "Ltd", "Mt", "No", "Sr", "St"];
/// That the stop after one of those, or after an initial, belongs to its name.
const STOPS_LOG_ODDS: f32 = 4.0;
/// Keeps logarithms finite.
const LEAST_CHANCE: f32 = 1e-7;

pub struct TokenClassifier {
    version: String,
    types: Vec<String>,
    authority: Authority,
    encoder: FrozenEncoder,
    weight: Vec<f32>,
    bias: Vec<f32>,
    /// For each label. None for `O`, and for the types that are left out.
    tags: Vec<Option<Tag>>,
}

#[derive(Clone, Copy)]
struct Tag {
    r#type: usize,
    begins: bool,
}

/// One word's chances of beginning a name of a type, and of continuing one.
#[derive(Clone, Copy, Default)]
struct Chances {
    begins: f32,
    continues: f32,
}

/// The type in a label of the IO, IOB, BIOES or BILOU scheme, and whether it begins a name.
fn parse_label(label: &str) -> Option<(&str, bool)> {
    match label.split_at_checked(2) {
        Some(("B-" | "S-" | "U-" | "B_", name)) => Some((name, true)),
        Some(("I-" | "E-" | "L-" | "I_", name)) => Some((name, false)),
        _ => Some((label, false)).filter(|_| label != "O"),
    }
}

impl TokenClassifier {
    /// `renamed` has the model's names for types, each with ours. An empty one leaves the type out.
    pub fn load(name: &str, renamed: &[(&str, &str)], options: &Options) -> Result<Self> {
        let cannot_use = || format!("cannot use the pretrained model {name}");
        let (definition, weights, labels) = load_token_classifier(name).with_context(cannot_use)?;
        let (types, tags) = tags_of(&labels, renamed)?;
        let sizes = [("weight", vec![tags.len(), definition.shape.width]), ("bias", vec![tags.len()])];
        weights.check(&sizes.map(|(part, sizes)| (format!("classifier.{part}"), sizes))).with_context(cannot_use)?;
        let values = |name| WeightSource::values(&weights, name);
        let (weight, bias) = (values("classifier.weight")?, values("classifier.bias")?);
        let of_the_tags = Vec::from_iter(tags.iter().map(|tag| tag.map(|tag| &types[tag.r#type])));
        let hash =
            xxh3_64_with_seed(bytemuck::cast_slice(&weight), xxh3_64_with_seed(&serde_json::to_vec(&of_the_tags)?, 0));
        let retired_types =
            renamed.iter().map(|(name, _)| name.to_string()).filter(|name| !types.contains(name)).collect();
        Ok(Self {
            version: format!("pretrained-{:08x}", hash as u32),
            // It has not met the list, and so has not earned the right to overrule it.
            authority: Authority { retired_types, ..Authority::default() }.at(Level::Lengthen, &types),
            encoder: FrozenEncoder::new(&definition, weights, options).with_context(cannot_use)?,
            types,
            weight,
            bias,
            tags,
        })
    }

    /// Adds a word's chances for each type.
    fn classify(&self, state: &[f32], chances: &mut Vec<Chances>) {
        let logit = |(row, bias): (&[f32], &f32)| row.iter().zip(state).map(|(a, b)| a * b).sum::<f32>() + bias;
        let mut probabilities = Vec::from_iter(self.weight.chunks(state.len()).zip(&self.bias).map(logit));
        rowwise::softmax(&mut probabilities, self.bias.len());
        let first = chances.len();
        chances.resize(first + self.types.len(), Chances::default());
        for (tag, probability) in self.tags.iter().zip(probabilities) {
            match *tag {
                Some(Tag { r#type, begins: true }) => chances[first + r#type].begins += probability,
                Some(Tag { r#type, begins: false }) => chances[first + r#type].continues += probability,
                None => {}
            }
        }
    }
}

fn tags_of(labels: &[String], renamed: &[(&str, &str)]) -> Result<(Vec<String>, Vec<Option<Tag>>)> {
    let theirs = BTreeSet::from_iter(labels.iter().filter_map(|label| Some(parse_label(label)?.0)));
    for (name, _) in renamed {
        let known = Vec::from_iter(&theirs);
        ensure!(theirs.contains(name), UsageError(format!("the pretrained model has no type {name:?}, but {known:?}")));
    }
    let ours = |name: &str| renamed.iter().rfind(|(from, _)| *from == name).map_or(name, |(_, to)| to).to_owned();
    let types =
        Vec::from_iter(BTreeSet::from_iter(theirs.iter().map(|name| ours(name)).filter(|name| !name.is_empty())));
    ensure!(!types.is_empty(), UsageError("every type of the pretrained model is left out".into()));
    let tag = |label: &String| {
        let (name, begins) = parse_label(label)?;
        Some(Tag { r#type: types.binary_search(&ours(name)).ok()?, begins })
    };
    let tags = labels.iter().map(tag).collect();
    Ok((types, tags))
}

/// A span's margin is the log odds of its words' tags against `O`, so that decoding finds the likeliest valid tags.
fn span_logits(read: &WordValues<Chances>, types: usize, &Query { text, wanted }: &Query) -> Vec<SpanLogits> {
    let words = &read.words;
    let ends_a_short_form = |word: usize| {
        let [before, stop] = [words[word.saturating_sub(1)], words[word]];
        let is_initial = before.of(text).len() == 1 && before.of(text).starts_with(char::is_uppercase);
        stop.of(text) == "." && before.end == stop.start && (is_initial || SHORT_FORMS.contains(&before.of(text)))
    };
    // Most models have learned only the first token of each spaced word, so their tags for these signs mean nothing.
    let is_sign = Vec::from_iter((0..words.len()).map(|word| is_joiner(text, words, word) || ends_a_short_form(word)));
    let of = |word: usize| &read.values[(word - usize::from(is_sign[word])) * types..][..types];
    let inside = |word| of(word).iter().map(|one| one.begins + one.continues).sum::<f32>();
    let outside = Vec::from_iter((0..words.len()).map(|word| (1.0 - inside(word)).max(LEAST_CHANCE)));

    let mut spans = BTreeSet::new();
    for first in (0..words.len()).filter(|&first| !is_sign[first]) {
        let lasts = (first..words.len()).take(MAX_SPAN_WORDS).take_while(|&last| outside[last] < SURELY_OUTSIDE);
        spans.extend(lasts.filter(|&last| !is_sign[last] || ends_a_short_form(last)).map(|last| (first, last)));
    }
    for span in wanted {
        let first = words.binary_search_by_key(&span.start, |word| word.start);
        let last = words.binary_search_by_key(&span.end, |word| word.end);
        spans
            .extend(first.ok().zip(last.ok()).filter(|&(first, last)| (first..first + MAX_SPAN_WORDS).contains(&last)));
    }

    let chance = |first: usize, word: usize, r#type: usize| {
        let Chances { begins, continues } = of(word)[r#type];
        let before = word.checked_sub(1).map_or_else(Chances::default, |before| of(before)[r#type]);
        let is_joined =
            word > 0 && words[word - 1].end == words[word].start && !words[word].of(text).starts_with(is_unspaced);
        match (word == first, is_joined) {
            // Models differ in whether a name's first word is marked, and in what they give the rest of "U.S.".
            (true, true) => (begins + continues) * (1.0 - before.begins - before.continues),
            (true, false) => begins + continues * (1.0 - before.begins - before.continues),
            (false, true) => begins + continues,
            (false, false) => continues,
        }
    };
    let logits = |(first, last): (usize, usize)| {
        let log_odds = |word, r#type| match is_sign[word] {
            true if ends_a_short_form(word) => STOPS_LOG_ODDS,
            true => 0.0,
            false => (chance(first, word, r#type).max(LEAST_CHANCE) / outside[word]).ln(),
        };
        let margins = (0..types).map(|r#type| (first..=last).map(|word| log_odds(word, r#type)).sum()).collect();
        SpanLogits { span: ByteSpan { start: words[first].start, end: words[last].end }, margins }
    };
    spans.into_iter().map(logits).collect()
}

impl Scorer for TokenClassifier {
    fn version(&self) -> &str {
        &self.version
    }

    fn types(&self) -> &[String] {
        &self.types
    }

    fn authority(&self) -> &Authority {
        &self.authority
    }

    fn score(&self, queries: &[Query]) -> Result<Vec<Scored>> {
        let texts = Vec::from_iter(queries.iter().map(|query| query.text));
        let read = self.encoder.read(&texts, Pooling::First, |state, chances| self.classify(state, chances))?;
        let decoding = Decoding { competition: true, ..Decoding::default() };
        let decode = |(read, query): (&WordValues<Chances>, &Query)| {
            let (spans, doubt) = decoding.decode_with_doubt(&span_logits(read, self.types.len(), query), query.wanted);
            Scored { spans, tokens: read.tokens, doubt }
        };
        Ok(read.iter().zip(queries).map(decode).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::entities;

    /// `tags` has a letter for each word: `B`, `I` or `O`.
    fn names(text: &str, tags: &str) -> Vec<String> {
        let chances =
            |tag| Chances { begins: 0.01 + 0.9 * f32::from(tag == 'B'), continues: 0.01 + 0.9 * f32::from(tag == 'I') };
        let read =
            WordValues { words: crate::text::words(text), values: tags.chars().map(chances).collect(), tokens: 0 };
        let decoding = Decoding { competition: true, ..Decoding::default() };
        let scored = decoding.decode(&span_logits(&read, 1, &Query { text, wanted: &[] }), &[]);
        entities(&scored).into_iter().map(|(span, ..)| span.of(text).into()).collect()
    }

    #[test]
    fn tags_of_any_scheme_become_whole_names() {
        assert_eq!(names("to New York now", "OBIO"), ["New York"]);
        assert_eq!(names("to New York now", "OIIO"), ["New York"]);
        assert_eq!(names("Oslo Lima", "BB"), ["Oslo", "Lima"]);
        assert_eq!(names("the U.S. side", "OBBBBO"), ["U.S."]);
        assert_eq!(names("the U.S. side", "OBOIOO"), ["U.S."]);
        assert_eq!(names("Saxony-Anhalt, Oslo-based", "BOBOBOO"), ["Saxony-Anhalt", "Oslo"]);
        assert_eq!(names("Acme Ltd. of St. Louis.", "BIOOBOIO"), ["Acme Ltd.", "St. Louis"]);
        assert_eq!(names("北京上海", "BIBI"), ["北京", "上海"]);
    }

    #[test]
    fn types_are_renamed_merged_and_left_out() {
        let labels = ["O", "B-PER", "I-PER", "B-LOC", "S-GPE", "MISC"].map(String::from);
        let (types, tags) = tags_of(&labels, &[("GPE", "LOC"), ("PER", "person"), ("MISC", "")]).unwrap();
        let tags = tags.iter().map(|tag| tag.map(|tag| (types[tag.r#type].as_str(), tag.begins)));
        let expected =
            [None, Some(("person", true)), Some(("person", false)), Some(("LOC", true)), Some(("LOC", true)), None];
        assert_eq!(Vec::from_iter(tags), expected);
        assert!(tags_of(&labels, &[("per", "person")]).is_err_and(|error| error.to_string().contains("\"PER\"")));
    }
}
