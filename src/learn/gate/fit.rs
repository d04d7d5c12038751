//! How well a model fits the list's labels. The fit is reckoned as F1 would be, but it is no measure of accuracy.
//!
//! A name that the model finds where there is no label is a discovery, and nobody says whether it is right. Labelled
//! names that training never showed stand in for the unlisted ones: the model is taken to find them as often.

use std::collections::{BTreeMap, BTreeSet};

use super::ValidationSet;
use crate::feedback::{Example, Label, LabelSource};
use crate::learn::Learner;
use crate::learn::data::ListCoverage;
use crate::learn::replay::Seen;
use crate::model::{Decoding, Model, Scorer, TextLogits, entities};
use crate::text::{ByteSpan, words};

const SURE: f32 = 0.9;
/// How often a discovery is taken to be right, with a sure score and without. Only the first kind raises the fit.
const SURE_IS_RIGHT: f32 = 0.75;
const UNSURE_IS_RIGHT: f32 = 0.35;
/// And a bootstrapped label that the model agrees with.
const BOOTSTRAPPED_IS_RIGHT: f32 = 0.8;
/// A found name that holds a label and up to this many more words counts as the label's full form.
const EXTRA_WORDS: usize = 3;
/// With few unseen names, their recall leans to that of all names, as if this many more had it.
const PRIOR_NAMES: f32 = 10.0;
/// For each label. A model that claims more has not found names but taken leave of the list.
const MOST_UNLISTED: f32 = 4.0;

/// A list is thin if a model that agrees this well with it still makes this many discoveries for each label.
const SOUND_AGREEMENT: f32 = 0.8;
const THIN_DISCOVERIES: f32 = 0.7;

/// Labelled texts to estimate the fit on.
pub struct FitEstimator<'a> {
    /// Without the labels of disputed names.
    pub texts: Vec<Example>,
    pub disputed: BTreeSet<&'a str>,
    /// Types whose names are not counted.
    pub ignored_types: BTreeSet<String>,
    /// The names that training has shown.
    pub seen: &'a Seen,
    pub coverage: &'a ListCoverage,
}

#[derive(Clone, Copy, Default)]
struct Recall {
    all: f32,
    found: f32,
}

/// Counts of one type's labels.
#[derive(Clone, Copy, Default)]
pub struct TypeMetrics {
    pub labels: f32,
    /// As they stand, or lengthened.
    pub found: f32,
    pub exact: f32,
    pub capitalised: f32,
}

#[derive(Default)]
pub struct LabelMetrics {
    labels: Recall,
    /// Under each type that a label has.
    pub by_type: BTreeMap<String, TypeMetrics>,
    /// The score of each name found, by its text's number, its span and its type.
    pub found: BTreeMap<(usize, ByteSpan, String), f32>,
    /// With each label weighed by how thinly its kind is listed, so that they resemble all names.
    weighed: Recall,
    unseen: Recall,
    /// The labels of each source, and those of them that it finds as they stand.
    listed: Recall,
    pretrained: Recall,
    bootstrapped: Recall,
    /// Found names that touch a label, and those that do not.
    touching: f32,
    discoveries: f32,
    right_discoveries: f32,
    scores: f32,
}

impl<'a> FitEstimator<'a> {
    /// What is said of a disputed name, by a label or by a model, is left out.
    pub fn new(mut texts: Vec<Example>, learner: &'a Learner, validation: &'a ValidationSet) -> Self {
        let disputed: BTreeSet<_> = validation.disputes.keys().map(String::as_str).collect();
        for Example { text, labels, .. } in &mut texts {
            labels.retain(|label| !disputed.contains(label.span.of(text)));
        }
        let mut ignored_types = learner.retired_types().clone();
        // Or unlearning the answers of a distrusted user would count as a loss.
        ignored_types
            .extend(learner.unlisted_types().into_iter().filter(|name| validation.untrusted_types.contains(name)));
        Self { texts, disputed, ignored_types, seen: learner.seen_names(), coverage: learner.list_coverage() }
    }

    pub fn labels(&self) -> usize {
        self.texts.iter().map(|one| one.labels.len()).sum()
    }

    /// `logits` are those of `model` on the texts.
    pub fn metrics(&self, model: &Model, logits: &[TextLogits], decoding: Decoding) -> LabelMetrics {
        let (mut metrics, types) = (LabelMetrics::default(), model.types());
        for (number, (example, logits)) in self.texts.iter().zip(logits).enumerate() {
            let mut found = entities(&decoding.decode(&logits.spans, &[]));
            found.retain(|&(span, index, _)| {
                !self.disputed.contains(span.of(&example.text)) && !self.ignored_types.contains(&types[index])
            });
            self.count(example, &found, types, &mut metrics);
            metrics
                .found
                .extend(found.into_iter().map(|(span, index, score)| ((number, span, types[index].clone()), score)));
        }
        metrics
    }

    fn count(&self, example: &Example, found: &[(ByteSpan, usize, f32)], types: &[String], metrics: &mut LabelMetrics) {
        let length = |span: ByteSpan| words(span.of(&example.text)).len();
        for Label { span: label, types: listed, source } in &example.labels {
            let (label, name) = (*label, &listed[0]);
            let is_exact = found.iter().any(|&(span, index, _)| span == label && listed.contains(&types[index]));
            let holds = |span: ByteSpan| span != label && span.contains(label);
            let is_found =
                is_exact || found.iter().any(|one| holds(one.0) && length(one.0) <= length(label) + EXTRA_WORDS);
            let of_the_source = match source {
                LabelSource::List => &mut metrics.listed,
                LabelSource::Pretrained => &mut metrics.pretrained,
                LabelSource::Bootstrap => &mut metrics.bootstrapped,
            };
            of_the_source.all += 1.0;
            of_the_source.found += f32::from(is_exact);
            let index = types.iter().position(|known| known == name).unwrap_or(types.len());
            let weight = self.coverage.relative(index, length(label)).recip();
            let if_unseen = if self.seen.contains(label.of(&example.text)) { 0.0 } else { weight };
            for (recall, weight) in
                [(&mut metrics.labels, 1.0), (&mut metrics.weighed, weight), (&mut metrics.unseen, if_unseen)]
            {
                recall.all += weight;
                recall.found += weight * f32::from(is_found);
            }
            for name in listed {
                let of_the_type = metrics.by_type.entry(name.clone()).or_default();
                of_the_type.labels += 1.0;
                of_the_type.found += f32::from(is_found);
                of_the_type.exact += f32::from(is_exact);
                of_the_type.capitalised += f32::from(label.of(&example.text).starts_with(char::is_uppercase));
            }
        }
        for &(span, _, score) in found {
            metrics.scores += score;
            if example.labels.iter().any(|label| label.span.overlaps(span)) {
                metrics.touching += 1.0;
            } else {
                metrics.discoveries += 1.0;
                metrics.right_discoveries += if score >= SURE { SURE_IS_RIGHT } else { UNSURE_IS_RIGHT };
            }
        }
    }
}

fn ratio(part: f32, whole: f32) -> f32 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// All shares run from 0 to 1.
impl LabelMetrics {
    #[cfg(test)]
    pub fn of_one_type(name: &str, counts: TypeMetrics, all: f32) -> Self {
        Self { by_type: [(name.into(), counts)].into(), labels: Recall { all, found: 0.0 }, ..Self::default() }
    }

    pub fn labels(&self) -> f32 {
        self.labels.all
    }

    pub fn found_as(&self, r#type: &str) -> usize {
        self.found.keys().filter(|(_, _, name)| name == r#type).count()
    }

    pub fn sure_of(&self, r#type: &str) -> usize {
        self.found.iter().filter(|((_, _, name), score)| name == r#type && **score >= SURE).count()
    }

    /// With the labels as they stand, and without the discoveries.
    pub fn agreement(&self) -> f32 {
        ratio(
            2.0 * (self.listed.found + self.pretrained.found + self.bootstrapped.found),
            self.labels.all + self.touching,
        )
    }

    pub fn unseen_recall(&self) -> f32 {
        (self.unseen.found + PRIOR_NAMES * ratio(self.weighed.found, self.weighed.all))
            / (self.unseen.all + PRIOR_NAMES)
    }

    pub fn discoveries_per_label(&self) -> f32 {
        ratio(self.discoveries, self.labels.all)
    }

    /// The share of the names found that are labelled, if it is so low that the labels cannot speak for them.
    pub fn thin_coverage(&self) -> Option<f32> {
        let discoveries = self.discoveries_per_label();
        let is_thin = self.agreement() >= SOUND_AGREEMENT && discoveries >= THIN_DISCOVERIES;
        is_thin.then(|| 1.0 / (1.0 + discoveries.min(MOST_UNLISTED)))
    }

    /// How many names the list lacks.
    pub fn unlisted(&self) -> f32 {
        ratio(self.right_discoveries, self.unseen_recall()).min(MOST_UNLISTED * self.labels.all)
    }

    /// A name that contradicts a label is taken to be right half of the time.
    fn right(&self, unlisted: f32) -> f32 {
        let agreed = self.labels.found.min(self.touching);
        (agreed + self.touching) / 2.0 + self.right_discoveries.min(unlisted)
    }

    pub fn fit(&self, unlisted: f32) -> f32 {
        ratio(2.0 * self.right(unlisted), self.labels.all + unlisted + self.touching + self.discoveries)
    }

    /// Of what is served without a trained model. A label that the model does not find as it stands is taken to be
    /// right half of the time.
    pub fn fit_of_the_list(&self, unlisted: f32) -> f32 {
        let (served, agreed) = (self.listed.all + self.pretrained.all, self.listed.found + self.pretrained.found);
        ratio(served + agreed, served + self.labels.all + unlisted)
    }

    pub fn is_bootstrapped(&self) -> bool {
        self.bootstrapped.all > 0.0
    }

    /// Of a pretrained model's names, if there are any.
    pub fn pretrained_recall(&self) -> Option<f32> {
        (self.pretrained.all > 0.0).then(|| self.pretrained.found / self.pretrained.all)
    }

    pub fn precision(&self) -> f32 {
        let wrong_labels = (1.0 - BOOTSTRAPPED_IS_RIGHT) * self.bootstrapped.found;
        ratio(self.right(self.unlisted()) - wrong_labels, self.touching + self.discoveries)
    }

    pub fn mean_score(&self) -> f32 {
        ratio(self.scores, self.touching + self.discoveries)
    }

    /// Recall squared over the names found, which is precision times recall but for a constant.
    pub fn threshold_score(&self, coverage: f32) -> f32 {
        let recall = coverage * ratio(self.weighed.found, self.weighed.all) + (1.0 - coverage) * self.unseen_recall();
        ratio(recall * recall, self.touching + self.discoveries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kb::KnowledgeBase;
    use crate::kernels::testing::assert_close;

    const TEXT: &str = "Ada and Bo saw New York and Lima and Rome and Oslo";

    /// Lima, Rome and Oslo are unlisted, and Bo is listed but unseen.
    fn metrics(found: &[(&str, usize, f32)]) -> LabelMetrics {
        let kb = KnowledgeBase::of(&[("Ada", "PER"), ("Bo", "PER"), ("York", "PER")]);
        let (mut seen, mut metrics) = (Seen::default(), LabelMetrics::default());
        assert!(seen.insert("Ada") && seen.insert("York"));
        let span_of = |name: &str| TEXT.find(name).map(|start| ByteSpan { start, end: start + name.len() }).unwrap();
        let found: Vec<_> = found.iter().map(|&(name, index, score)| (span_of(name), index, score)).collect();
        let example = Example::from_list(String::new(), 0, TEXT.into(), &kb);
        let (disputed, ignored_types) = (BTreeSet::new(), BTreeSet::new());
        let estimator = FitEstimator {
            texts: Vec::new(),
            disputed,
            ignored_types,
            seen: &seen,
            coverage: &ListCoverage::default(),
        };
        estimator.count(&example, &found, &["LOC".into(), "PER".into()], &mut metrics);
        metrics
    }

    #[test]
    fn the_figures_have_the_values_worked_out_by_hand() {
        let found =
            metrics(&[("Ada", 1, 1.0), ("Bo", 0, 0.6), ("New York", 0, 0.9), ("Lima", 0, 1.0), ("Rome", 0, 0.5)]);
        let unseen_recall = 10.0 * (2.0 / 3.0) / 11.0;
        let (unlisted, right) = ((0.75 + 0.35) / unseen_recall, 2.5 + 0.75 + 0.35);
        assert_close(
            &[found.agreement(), found.unseen_recall(), found.unlisted(), found.precision(), found.mean_score()],
            &[1.0 / 3.0, unseen_recall, unlisted, right / 5.0, 0.8],
            1e-5,
            "figures",
        );
        let expected = [2.0 * right / (8.0 + unlisted), 4.0 / (6.0 + unlisted)];
        assert_close(&[found.fit(unlisted), found.fit_of_the_list(unlisted)], &expected, 1e-5, "fit");
    }

    #[test]
    fn a_list_is_thin_if_a_model_that_knows_it_finds_about_as_many_other_names() {
        let all = ["Ada", "Bo", "York", "Lima", "Rome", "Oslo"].map(|name| (name, 1, 1.0));
        assert_eq!(
            [&all[..], &all[..5], &all[2..]].map(|found| metrics(found).thin_coverage()),
            [Some(0.5), None, None]
        );
    }

    #[test]
    fn a_model_beats_the_list_by_sure_discoveries_and_loses_by_doubtful_ones_or_by_missing_labels() {
        let lead = |found: &[(&str, usize, f32)]| {
            let metrics = metrics(found);
            metrics.fit(metrics.unlisted()) - metrics.fit_of_the_list(metrics.unlisted())
        };
        let listed = [("Ada", 1, 1.0), ("Bo", 1, 1.0), ("York", 1, 1.0)];
        assert_eq!(lead(&listed), 0.0);
        assert!(lead(&[&listed[..], &[("Lima", 0, 0.95)]].concat()) > 0.0);
        assert!(lead(&[&listed[..], &[("Lima", 0, 0.5)]].concat()) < 0.0);
        assert!(lead(&listed[..2]) < 0.0);
    }
}
