//! Types that are spelled in several ways, each of which the model would learn as a type of its own.

use std::collections::BTreeMap;

use unicode_normalization::UnicodeNormalization;

use super::{Lint, LintKind};
use crate::kb::List;

/// Each word, and the short form that means the same.
const SHORT_FORMS: [(&str, &str); 7] = [
    ("person", "per"),
    ("pers", "per"),
    ("people", "per"),
    ("organisation", "org"),
    ("organization", "org"),
    ("location", "loc"),
    ("miscellaneous", "misc"),
];

struct Spelling {
    rows: usize,
    first_place: String,
}

pub fn check(lists: &[List]) -> Vec<Lint> {
    let mut spellings = BTreeMap::new();
    for list in lists {
        for row in list.rows().filter(|row| !row.r#type.is_empty()) {
            let first = || Spelling { rows: 0, first_place: list.place(row.number) };
            spellings.entry(row.r#type).or_insert_with(first).rows += 1;
        }
    }
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (r#type, spelling) in spellings {
        alike.entry(stem(r#type)).or_default().push((r#type, spelling));
    }
    let mut lints = Vec::new();
    for mut types in alike.into_values().filter(|types| types.len() > 1) {
        types.sort_by_key(|(_, spelling)| std::cmp::Reverse(spelling.rows));
        let others = Vec::from_iter(types[1..].iter().map(|(r#type, _)| format!("{type:?}")));
        lints.push(Lint {
            kind: LintKind::TypeSpelling,
            surface: types[0].0.into(),
            message: format!("and {} look like one type, but count as several", others.join(" and ")),
            places: types.into_iter().map(|(_, spelling)| spelling.first_place).collect(),
        });
    }
    lints
}

/// Whether it is a spelling of one of the field's usual types.
pub fn is_a_usual_type(name: &str) -> bool {
    let stem = stem(name);
    SHORT_FORMS.iter().any(|(_, short)| *short == stem) || ["gpe", "product", "event", "company"].contains(&&*stem)
}

/// What is left without Unicode form, letter case, separators, a BIO prefix and a plural ending.
fn stem(r#type: &str) -> String {
    let bare = r#type.strip_prefix("B-").or(r#type.strip_prefix("I-")).unwrap_or(r#type);
    let mut stem =
        String::from_iter(bare.nfkc()).to_lowercase().replace(|c: char| c.is_whitespace() || "_-.".contains(c), "");
    if let Some(start) = stem.strip_suffix("ies") {
        stem = format!("{start}y");
    } else if stem.len() > 3 && stem.ends_with('s') {
        stem.pop();
    }
    SHORT_FORMS.iter().find(|(long, _)| *long == stem).map_or(stem, |(_, short)| (*short).into())
}
