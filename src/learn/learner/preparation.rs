//! What happens to a round before its steps: names are swapped, and the teacher has its say.

use anyhow::Result;

use super::Learner;
use crate::learn::TrainingItem;
use crate::learn::data::{Instance, InstanceBuilder, TargetSource, UserWeights, pseudo_labels};
use crate::learn::gate::Tuning;
use crate::model::Model;

/// The averaged model starts to teach after this many steps. Where the texts have already come round again it starts
/// after fewer, before it knows their labels by heart.
pub const STEPS_BEFORE_PSEUDO_LABELS: u64 = 250;
const FEWEST_STEPS_BEFORE_PSEUDO_LABELS: u64 = 130;

impl Learner {
    /// None if the trainer may rest.
    pub fn prepare(&mut self, items: &[TrainingItem]) -> Result<Vec<Instance>> {
        let anchored = self.anchored(items)?;
        let items = anchored.as_deref().unwrap_or(items);
        let names = self.names.and(self.name_prior.confirmed());
        let shown: Vec<_> = items.iter().map(|item| names.swap(item, &mut self.rng)).collect();
        // The teacher mends the list's gaps, and has nothing to add to answers.
        let teacher = if items.iter().all(|item| item.example.is_unlabelled) { None } else { self.teacher()? };
        let source = match teacher {
            Some(teacher) => match pseudo_labels::advise(&teacher, self.progress.pseudo_label_bias, &shown)? {
                advice if self.options.rest && !advice.is_news => return Ok(Vec::new()),
                advice => advice.source,
            },
            None => shown
                .iter()
                .map(|one| {
                    one.teacher_scores.clone().map_or_else(
                        || if self.trusts_labels() { TargetSource::TrustLabels } else { TargetSource::Own },
                        TargetSource::Distilled,
                    )
                })
                .collect(),
        };
        let (mut instances, weights) = (Vec::new(), &UserWeights::new(items, self.options.user_weight));
        for ((original, shown), source) in items.iter().zip(&shown).zip(source) {
            let draft = InstanceBuilder { original, shown, source, weights, name_prior: &self.name_prior };
            instances.extend(draft.instances(&self.definition, &self.options, &mut self.rng)?);
            shown.entities().for_each(|(span, _)| _ = self.progress.seen.insert(span.of(shown.text())));
            // A swap draws every name of the list alike, which says nothing of how much of the text the list covers.
            for label in original.standing_labels().filter(|_| !original.example.is_unlabelled) {
                let types: Vec<_> =
                    label.types.iter().filter_map(|name| Some(self.definition.class_of(name)? - 1)).collect();
                self.progress.coverage.observe(self.definition.words(label.span.of(original.text())).len(), &types);
            }
        }
        Ok(instances)
    }

    /// An encoder that starts from nothing has no grounds to doubt a label, and would take it for part of any phrase.
    fn trusts_labels(&self) -> bool {
        self.is_light() && self.is_young()
    }

    fn teacher(&self) -> Result<Option<Model>> {
        let steps = self.card.steps.saturating_sub(self.progress.first_step);
        let is_replaying = 2 * self.card.texts >= 3 * self.card.new_texts;
        let first = if is_replaying { FEWEST_STEPS_BEFORE_PSEUDO_LABELS } else { STEPS_BEFORE_PSEUDO_LABELS };
        let is_ready = self.options.parts().teacher && steps >= first && !self.recent.is_empty();
        is_ready.then(|| Ok(self.averaged(false)?.1)).transpose()
    }

    /// Where calibration finds the threshold too high, the teacher's is lowered. It is never
    /// raised: the measure cannot see what the list lacks altogether, and following it would end at the list.
    pub fn tune(&mut self, tuning: Option<Tuning>) {
        let Some(Tuning { entity_bias, thin_coverage }) = tuning else { return };
        if let Some(coverage) = thin_coverage {
            tracing::info!("the list is thin: it has about {:.0}% of the names that the model finds", 100.0 * coverage);
        }
        (self.progress.pseudo_label_bias, self.progress.thin_coverage) = (entity_bias.max(0.0), thin_coverage);
    }

    /// The teacher may not have started.
    pub fn is_young(&self) -> bool {
        self.card.steps < STEPS_BEFORE_PSEUDO_LABELS
    }
}
