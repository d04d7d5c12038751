//! What changes between two taggers' entities on the same texts, name by name.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::records::TagResult;
use crate::text::ByteSpan;

/// On either side of an example.
const CONTEXT_BYTES: usize = 60;

/// What is compared of an entity.
#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub span: ByteSpan,
    pub r#type: String,
    pub kb_id: Option<String>,
}

impl Found {
    /// In text order.
    pub fn all_in(result: &TagResult) -> Vec<Self> {
        let entities = result.entities.iter();
        entities.map(|one| Self { span: one.span(), r#type: one.r#type.clone(), kb_id: one.kb_id.clone() }).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Gained,
    Lost,
    Retyped,
    /// It has the same type, and another id.
    Relinked,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ChangedName {
    pub kind: ChangeKind,
    pub name: String,
    /// Types, or for one that is relinked ids.
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub what: ChangedName,
    pub mentions: usize,
    pub examples: Vec<Excerpt>,
}

/// The words on either side of a name, each on one line.
#[derive(Serialize)]
pub struct Excerpt {
    pub before: String,
    pub after: String,
}

#[derive(Default, Serialize)]
pub struct DiffReport {
    pub texts: usize,
    pub changed_texts: usize,
    /// Mentions, as are the next three.
    pub gained: usize,
    pub lost: usize,
    pub retyped: usize,
    pub relinked: usize,
    /// By kind, and within that the commonest first.
    pub changes: Vec<Change>,
    /// The rarer changes that `changes` leaves out.
    pub further_changes: usize,
}

pub struct Diff {
    examples: usize,
    report: DiffReport,
    changes: BTreeMap<ChangedName, (usize, Vec<Excerpt>)>,
}

impl Diff {
    /// It keeps so many `examples` of each change.
    pub fn new(examples: usize) -> Self {
        Self { examples, report: DiffReport::default(), changes: BTreeMap::new() }
    }

    pub fn add(&mut self, text: &str, before: &[Found], after: &[Found]) {
        self.report.texts += 1;
        self.report.changed_texts += usize::from(before != after);
        let mut pairs = BTreeMap::<_, [Option<&Found>; 2]>::new();
        for (side, all) in [before, after].into_iter().enumerate() {
            all.iter().for_each(|found| pairs.entry(found.span).or_default()[side] = Some(found));
        }
        for (span, [old, new]) in pairs.into_iter().filter(|(_, [old, new])| old != new) {
            let types = [old, new].map(|found| found.map(|found| found.r#type.clone()));
            let (kind, count, [from, to]) = match (old, new) {
                (None, _) => (ChangeKind::Gained, &mut self.report.gained, types),
                (_, None) => (ChangeKind::Lost, &mut self.report.lost, types),
                _ if types[0] != types[1] => (ChangeKind::Retyped, &mut self.report.retyped, types),
                (Some(old), Some(new)) => {
                    (ChangeKind::Relinked, &mut self.report.relinked, [old.kb_id.clone(), new.kb_id.clone()])
                }
            };
            *count += 1;
            let name = on_one_line(span.of(text));
            let (mentions, examples) = self.changes.entry(ChangedName { kind, name, from, to }).or_default();
            *mentions += 1;
            if examples.len() < self.examples {
                examples.push(Excerpt::around(text, span));
            }
        }
    }

    /// With the `most` commonest changes of each kind.
    pub fn report(self, most: usize) -> DiffReport {
        let change = |(what, (mentions, examples))| Change { what, mentions, examples };
        let mut all = Vec::from_iter(self.changes.into_iter().map(change));
        all.sort_by_key(|change: &Change| (change.what.kind, std::cmp::Reverse(change.mentions)));
        let (total, mut counts) = (all.len(), BTreeMap::<_, usize>::new());
        all.retain(|change| *counts.entry(change.what.kind).and_modify(|count| *count += 1).or_insert(1) <= most);
        DiffReport { further_changes: total - all.len(), changes: all, ..self.report }
    }
}

impl Excerpt {
    fn around(text: &str, span: ByteSpan) -> Self {
        let start = text.ceil_char_boundary(span.start.saturating_sub(CONTEXT_BYTES));
        let end = text.floor_char_boundary(span.end + CONTEXT_BYTES);
        let dots = |is_cut| if is_cut { "…" } else { "" };
        Self {
            before: [dots(start > 0), &on_one_line(&text[start..span.start])].concat(),
            after: [&on_one_line(&text[span.end..end]), dots(end < text.len())].concat(),
        }
    }
}

fn on_one_line(text: &str) -> String {
    text.replace(['\n', '\r', '\t'], " ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_change_is_counted_by_name_with_its_context() {
        let text = "Åre,\nBo, Cy, Di, Ed";
        let found = |(name, r#type, id): (&str, &str, Option<&str>)| {
            let start = text.find(name).unwrap();
            Found {
                span: ByteSpan { start, end: start + name.len() },
                r#type: r#type.into(),
                kb_id: id.map(Into::into),
            }
        };
        let before = [("Åre", "LOC", None), ("Bo", "LOC", None), ("Cy", "PER", Some("1"))].map(found);
        let after = [("Bo", "PER", None), ("Cy", "PER", None), ("Di", "PER", None), ("Ed", "PER", None)].map(found);
        let mut diff = Diff::new(1);
        for (before, after) in [(&before[..], &after[..]), (&after, &after), (&after[..3], &after)] {
            diff.add(text, before, after);
        }
        let report = json!(diff.report(1));
        let counts = ["texts", "changed_texts", "gained", "lost", "retyped", "relinked", "further_changes"];
        assert_eq!(json!(counts.map(|key| &report[key])), json!([3, 2, 3, 1, 1, 1, 1]));
        let changes = report["changes"].as_array().unwrap().iter();
        assert_eq!(
            json!(Vec::from_iter(changes.map(|one| ["kind", "name", "from", "to", "mentions"].map(|key| &one[key])))),
            json!([
                ["gained", "Ed", null, "PER", 2],
                ["lost", "Åre", "LOC", null, 1],
                ["retyped", "Bo", "LOC", "PER", 1],
                ["relinked", "Cy", "1", null, 1]
            ])
        );
        assert_eq!(report["changes"][2]["examples"], json!([{"before": "Åre, ", "after": ", Cy, Di, Ed"}]));
    }
}
