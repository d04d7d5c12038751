//! Where a text's entities differ from its gold labels.

use serde::Serialize;

use crate::records::Entity;
use crate::text::{ByteSpan, Offsets};

/// Shown on each side of a mistake.
const CONTEXT_CHARS: usize = 30;

#[derive(Serialize)]
pub struct Mistake {
    /// `missed`, `spurious`, `wrong_type` or `wrong_span`.
    pub kind: &'static str,
    pub gold: Option<Mention>,
    pub predicted: Option<Mention>,
    pub context: String,
    #[serde(skip)]
    span: ByteSpan,
}

#[derive(Serialize)]
pub struct Mention {
    /// In code points, as is `end`.
    pub start: usize,
    pub end: usize,
    pub text: String,
    pub r#type: String,
}

/// In text order. Both lists are sorted, and no two of `predicted` overlap.
pub fn mistakes(text: &str, predicted: &[Entity], gold: &[(ByteSpan, String)]) -> Vec<Mistake> {
    let offsets = Offsets::new(text);
    let mention = |span: ByteSpan, name: &str| {
        let place = offsets.code_points(span);
        Mention { start: place.start, end: place.end, text: span.of(text).into(), r#type: name.into() }
    };
    let wrong = Vec::from_iter(predicted.iter().filter(|entity| !super::is_correct(entity, gold)));
    let mut is_paired = vec![false; wrong.len()];
    let mut mistakes = Vec::new();
    for (span, name) in gold {
        if predicted.binary_search_by_key(span, Entity::span).is_ok_and(|index| predicted[index].r#type == *name) {
            continue;
        }
        let nearest = wrong.partition_point(|entity| entity.span().end <= span.start);
        let rival = wrong.get(nearest).filter(|entity| entity.span().overlaps(*span));
        let kind = match rival {
            None => "missed",
            Some(entity) if entity.span() == *span => "wrong_type",
            Some(_) => "wrong_span",
        };
        if rival.is_some() {
            is_paired[nearest] = true;
        }
        let (gold, predicted) =
            (Some(mention(*span, name)), rival.map(|entity| mention(entity.span(), &entity.r#type)));
        mistakes.push(Mistake { kind, gold, predicted, context: context(text, *span), span: *span });
    }
    for (entity, _) in wrong.iter().zip(is_paired).filter(|(_, is_paired)| !is_paired) {
        let (span, predicted) = (entity.span(), Some(mention(entity.span(), &entity.r#type)));
        mistakes.push(Mistake { kind: "spurious", gold: None, predicted, context: context(text, span), span });
    }
    mistakes.sort_by_key(|mistake| mistake.span);
    mistakes
}

fn context(text: &str, span: ByteSpan) -> String {
    let before: usize = text[..span.start].chars().rev().take(CONTEXT_CHARS).map(char::len_utf8).sum();
    let after: usize = text[span.end..].chars().take(CONTEXT_CHARS).map(char::len_utf8).sum();
    text[span.start - before..span.end + after].into()
}
