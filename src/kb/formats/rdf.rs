//! RDF terms, as the results of a SPARQL query hold them.

use std::borrow::Cow;

/// `Oslo` for `"Oslo"@en` or `"Oslo"^^<…>`. If the cell `is_a_term` for sure, also for `"Oslo"` and `<Oslo>`.
pub fn value(cell: &str, is_a_term: bool) -> Cow<'_, str> {
    if is_a_term && let Some(iri) = cell.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')) {
        return iri.into();
    }
    match cell.strip_prefix('"').and_then(|rest| rest.rsplit_once('"')) {
        Some((literal, suffix)) if is_an_annotation(suffix) || (is_a_term && suffix.is_empty()) => unescape(literal),
        _ => cell.into(),
    }
}

/// A language or a data type.
fn is_an_annotation(suffix: &str) -> bool {
    let is_a_language = |tag: &str| !tag.is_empty() && tag.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    suffix.starts_with("^^") || suffix.strip_prefix('@').is_some_and(is_a_language)
}

fn unescape(literal: &str) -> Cow<'_, str> {
    if !literal.contains('\\') {
        return literal.trim().into();
    }
    // The escapes are JSON's, and one more.
    let json = format!("\"{}\"", literal.replace("\\'", "'"));
    serde_json::from_str::<String>(&json).map_or(literal.into(), |text| text.trim().to_owned().into())
}
