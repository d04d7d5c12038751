//! What happens to a round before its steps: names are swapped, and pseudo-labels are made.

use anyhow::Result;

use super::Learner;
use crate::learn::TrainingItem;
use crate::learn::data::{Instance, InstanceBuilder, PseudoLabels, TargetSource, UserWeights};
use crate::learn::gate::Tuning;

/// The averaged model starts to make pseudo-labels after this many steps. Where the texts are already being replayed it
/// starts after fewer, before it knows their labels by heart.
pub const STEPS_BEFORE_PSEUDO_LABELS: u64 = 250;
const FEWEST_STEPS_BEFORE_PSEUDO_LABELS: u64 = 130;

impl Learner {
    /// Empty if the round brings nothing new, and the trainer may rest.
    pub(super) fn prepare(&mut self, items: &[TrainingItem]) -> Result<Vec<Instance>> {
        let anchored = self.anchored(items)?;
        let items = anchored.as_deref().unwrap_or(items);
        let swaps = self.swaps.and(self.name_prior.confirmed());
        let shown: Vec<_> = items.iter().map(|item| swaps.swap(item, &mut self.rng)).collect();
        let sources = match self.pseudo_labels(&shown)? {
            Some(labels) if self.options.rest && !labels.is_news => return Ok(Vec::new()),
            Some(labels) => labels.sources,
            None => shown.iter().map(|item| self.source_without_pseudo_labels(item)).collect(),
        };

        let weights = &UserWeights::new(items, self.options.user_weight);
        let mut instances = Vec::new();
        for ((original, shown), source) in items.iter().zip(&shown).zip(sources) {
            let builder = InstanceBuilder { original, shown, source, weights, name_prior: &self.name_prior };
            instances.extend(builder.build(&self.definition, &self.options, &mut self.rng)?);
            for (span, _) in shown.entities() {
                self.state.seen.insert(span.of(shown.text()));
            }
            // A swap draws every name of the list alike, which says nothing of how much of the text the list covers.
            self.observe_coverage(original);
        }
        Ok(instances)
    }

    fn observe_coverage(&mut self, item: &TrainingItem) {
        if item.example.is_unlabelled {
            return;
        }
        for label in item.standing_labels() {
            let types = label.types.iter().filter_map(|name| Some(self.definition.class_of(name)? - 1));
            let words = self.definition.words(label.span.of(item.text())).len();
            self.state.coverage.observe(words, &Vec::from_iter(types));
        }
    }

    fn pseudo_labels(&self, items: &[TrainingItem]) -> Result<Option<PseudoLabels>> {
        let steps = self.card.steps.saturating_sub(self.state.first_step);
        let is_replaying = 2 * self.card.texts >= 3 * self.card.new_texts;
        let first_step = if is_replaying { FEWEST_STEPS_BEFORE_PSEUDO_LABELS } else { STEPS_BEFORE_PSEUDO_LABELS };
        let is_ready = self.options.parts().pseudo_labels && steps >= first_step && self.has_met_labels();
        // They mend the list's gaps, and have nothing to add to answers.
        if !is_ready || items.iter().all(|item| item.example.is_unlabelled) {
            return Ok(None);
        }
        let model = self.averaged(false)?.1;
        PseudoLabels::new(&model, self.state.pseudo_label_bias, items).map(Some)
    }

    fn source_without_pseudo_labels(&self, item: &TrainingItem) -> TargetSource {
        match &item.teacher_scores {
            Some(scores) => TargetSource::Teacher(scores.clone()),
            // An encoder that starts from nothing has no grounds to doubt a label, and would take it for part of any
            // phrase.
            None if self.is_light() && self.is_young() => TargetSource::TrustedLabels,
            None => TargetSource::Learner,
        }
    }

    /// Where calibration finds the threshold too high, that of the pseudo-labels is lowered. It is never raised: the
    /// measure cannot see what the list lacks altogether, and following it would end at the list.
    pub fn tune(&mut self, Tuning { entity_bias, thin_coverage }: Tuning) {
        if let Some(coverage) = thin_coverage {
            tracing::info!("the list is thin: it has about {:.0}% of the names that the model finds", 100.0 * coverage);
        }
        self.state.pseudo_label_bias = entity_bias.max(0.0);
        self.state.thin_coverage = thin_coverage;
    }

    /// Pseudo-labels may not have started.
    pub fn is_young(&self) -> bool {
        self.card.steps < STEPS_BEFORE_PSEUDO_LABELS
    }
}
