//! The weights while they learn: AdamW, and the moving average that is served.

mod flat;
mod group;

use anyhow::Result;
use candle_core::Tensor;

use super::Options;
use crate::kernels::adam::{MOMENTUM, SQUARE_MOMENTUM, Step};
use crate::kernels::gpu::Operation;
use crate::model::{CLASS_LAYERS, ComputeBackend, NO_ENTITY, Weights};
use group::Group;

pub const WARM_UP_STEPS: u16 = 20;
const MAX_GRADIENT_NORM: f32 = 1.5;
const WEIGHT_DECAY: f32 = 0.01;
const EPSILON: f32 = 1e-8;
/// A new type starts as the mean of the others, this much less likely. It then changes no answer, and soon can.
const NEW_TYPE_HANDICAP: f64 = 1.0;

/// A weight belongs to the first of these that its name starts with. The last is the encoder's.
const GROUPS: [&str; 4] = [CLASS_LAYERS[0], CLASS_LAYERS[1], "head.", ""];

pub struct Optimiser {
    /// First, to be dropped before the tensors.
    pub backend: ComputeBackend,
    frozen: Weights,
    /// As the operations read them.
    placed_frozen: Weights,
    groups: Vec<Group>,
    /// Since the moments were last zero.
    pub steps: u64,
}

impl Optimiser {
    /// Those of `weights` that `learns` names will change. `saved` is from [`Self::moments`], or empty.
    pub fn new(
        backend: ComputeBackend,
        weights: Weights,
        learns: impl Fn(&str) -> bool,
        saved: &Weights,
        steps: u64,
    ) -> Result<Self> {
        let (mut frozen, mut groups) = (weights, Vec::new());
        for prefix in GROUPS {
            let own = Weights(frozen.0.extract_if(.., |name, _| learns(name) && name.starts_with(prefix)).collect());
            if !own.0.is_empty() {
                groups.push(Group::new(prefix, &own, saved, &backend)?);
            }
        }
        let placed = frozen.0.iter().map(|(name, weight)| Ok((name.clone(), backend.place(weight)?)));
        let placed_frozen = Weights(placed.collect::<Result<_>>()?);
        backend.device().synchronize()?;
        Ok(Self { backend, frozen, placed_frozen, groups, steps })
    }

    fn collect(&self, start: &Weights, part: impl Fn(&Group) -> Result<Vec<(String, Tensor)>>) -> Result<Weights> {
        let mut all = start.clone();
        self.groups.iter().try_for_each(|group| part(group).map(|tensors| all.0.extend(tensors)))?;
        Ok(all)
    }

    /// The current weights, as the operations read them.
    pub fn placed(&self) -> Result<Weights> {
        self.collect(&self.placed_frozen, |group| {
            group.layout.views(&group.state.weights.to_dtype(self.backend.dtype())?)
        })
    }

    pub fn placed_average(&self) -> Result<Weights> {
        self.collect(&self.placed_frozen, |group| {
            group.layout.views(&group.state.average.to_dtype(self.backend.dtype())?)
        })
    }

    /// The places where [`Self::step`] looks for the gradients.
    pub fn gradients(&self) -> Result<Weights> {
        self.collect(&Weights::default(), |group| group.layout.views(&group.gradient))
    }

    /// On the host. Like [`Self::average`] and [`Self::moments`], this may share memory with the optimiser, so that
    /// the next step changes it.
    pub fn current(&self) -> Result<Weights> {
        self.collect(&self.frozen, |group| group.on_host(&group.state.weights))
    }

    pub fn average(&self) -> Result<Weights> {
        self.collect(&self.frozen, |group| group.on_host(&group.state.average))
    }

    pub fn moments(&self) -> Result<Weights> {
        self.collect(&Weights::default(), |group| Ok(group.moments()?.0.into_iter().collect()))
    }

    pub fn add_classes(&mut self, count: usize) -> Result<()> {
        let mut grown = Vec::new();
        for (index, group) in self.groups.iter().enumerate().filter(|(_, group)| CLASS_LAYERS.contains(&group.prefix)) {
            let weights = with_more_classes(group.on_host(&group.state.weights)?, count)?;
            let moments = with_more_classes(group.moments()?.0, count)?;
            grown.push((index, Group::new(group.prefix, &weights, &moments, &self.backend)?));
        }
        self.backend.device().synchronize()?;
        for (index, group) in grown {
            self.groups[index] = group;
        }
        Ok(())
    }

    /// Moves all weights but those of the `idle` layers. False if the gradient is not finite. Then nothing has
    /// changed, and neither has it after an error.
    pub fn step(&mut self, idle: &[&str], options: &Options, average_steps: usize) -> Result<bool> {
        let mut groups: Vec<_> = self.groups.iter_mut().filter(|group| !idle.contains(&group.prefix)).collect();
        let squares: Vec<_> = groups.iter().map(|group| group.squares(&self.backend)).collect::<Result<_, _>>()?;
        let norm = Tensor::stack(&squares, 0)?.sum_all()?.to_scalar::<f32>()?.sqrt();
        if !norm.is_finite() {
            return Ok(false);
        }
        let step_of = |group: &Group| {
            let rate = if group.prefix.is_empty() { options.learning_rate } else { options.head_learning_rate };
            schedule((self.steps + 1) as f32, rate, norm, average_steps)
        };
        if let Some(gpu) = self.backend.as_gpu() {
            // The fused step needs no memory. candle's may run out of it, so all are computed before any is replaced.
            let stepped = |group: &Group| {
                gpu.run(Operation::AdamStep, |on| on.adam_step(&group.gradient, &group.state, step_of(group)))
            };
            let new: Vec<_> = groups.iter().map(|group| stepped(group)).collect::<Result<_>>()?;
            self.backend.device().synchronize()?;
            for (group, state) in groups.iter_mut().zip(new) {
                group.state = state;
            }
        } else {
            groups.iter().try_for_each(|group| group.step_in_place(step_of(group)))?;
        }
        self.steps += 1;
        Ok(true)
    }
}

/// Adds `count` rows to each of the tensors of a layer that has a row for each class.
fn with_more_classes(tensors: impl IntoIterator<Item = (String, Tensor)>, count: usize) -> Result<Weights> {
    let mut grown = Weights::default();
    for (name, old) in tensors {
        let types = old.dim(0)? - 1;
        let is_moment = name.ends_with("/mean") || name.ends_with("/square");
        let new = if types == 0 || is_moment {
            old.pad_with_zeros(0, 0, count)?
        } else {
            let handicap = if name.contains(".bias") { NEW_TYPE_HANDICAP } else { 0.0 };
            let row = (old.narrow(0, NO_ENTITY + 1, types)?.mean_keepdim(0)? - handicap)?;
            Tensor::cat(&[vec![&old], vec![&row; count]].concat(), 0)?
        };
        grown.insert(name, new);
    }
    Ok(grown)
}

fn schedule(step: f32, rate: f32, gradient_norm: f32, average_steps: usize) -> Step {
    let rate = rate * (step / f32::from(WARM_UP_STEPS)).min(1.0);
    let square_correction = (1.0 - SQUARE_MOMENTUM.powf(step)).sqrt();
    Step {
        clip: MAX_GRADIENT_NORM / gradient_norm.max(MAX_GRADIENT_NORM),
        rate: rate * square_correction / (1.0 - MOMENTUM.powf(step)),
        epsilon: EPSILON * square_correction,
        retained: 1.0 - rate * WEIGHT_DECAY,
        // At first the average is short, or the untrained head would linger in it.
        blend: (4.0 / (step + 3.0)).max(1.0 / average_steps as f32),
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Var};
    use candle_nn::{AdamW, Optimizer, ParamsAdamW};

    use super::*;
    use crate::kernels::Products;
    use crate::kernels::testing::{assert_close, random};
    use crate::model::testing::{emulated, stand_in};

    const IMPUTATION: &str = "head.imputation.bias";

    /// One of each kind, over the weights `w` and [`IMPUTATION`].
    fn optimisers(values: &[f32]) -> Result<[Optimiser; 3]> {
        let values = Tensor::new(values, &Device::Cpu)?;
        let weights = Weights([("w".into(), values.clone()), (IMPUTATION.into(), values)].into());
        let of = |backend| Optimiser::new(backend, weights.clone(), |_| true, &Weights::default(), 0);
        Ok([of(ComputeBackend::cpu(Products::F32))?, of(stand_in(false, usize::MAX))?, of(emulated(false))?])
    }

    fn step(optimiser: &mut Optimiser, gradient: &[f32]) -> Result<bool> {
        for place in optimiser.gradients()?.0.values() {
            place.slice_set(&Tensor::new(gradient, &Device::Cpu)?, 0, 0)?;
        }
        optimiser.step(&[CLASS_LAYERS[1]], &Options { learning_rate: 0.05, ..Options::default() }, 5)
    }

    #[test]
    fn all_updates_agree_with_candles_adamw_on_the_clipped_gradient() -> Result<()> {
        let start = random(50, 1);
        let (mut all, reference) = (optimisers(&start)?, Var::new(&start[..], &Device::Cpu)?);
        let mut adamw = AdamW::new(vec![reference.clone()], ParamsAdamW::default())?;
        for number in 1..30_u8 {
            let gradient: Vec<_> = random(50, number.into()).iter().map(|x| x * f32::from(number % 4) * 0.2).collect();
            all.iter_mut().try_for_each(|optimiser| step(optimiser, &gradient).map(drop))?;
            let norm = gradient.iter().map(|x| x * x).sum::<f32>().sqrt();
            let clipped = (Tensor::new(gradient, &Device::Cpu)? * f64::from((MAX_GRADIENT_NORM / norm).min(1.0)))?;
            adamw.set_learning_rate(0.05 * (f64::from(number) / 20.0).min(1.0));
            adamw.backward_step(&(reference.as_tensor() * clipped)?.sum_all()?)?;
        }
        for optimiser in &all {
            assert_close(&optimiser.current()?.values("w")?, &reference.to_vec1()?, 1e-4, optimiser.backend.name());
            assert_ne!(optimiser.average()?.values("w")?, optimiser.current()?.values("w")?);
            assert_eq!(optimiser.current()?.values(IMPUTATION)?, start, "an idle layer stays as it is");
            assert_close(&optimiser.average()?.values("w")?, &all[0].average()?.values("w")?, 1e-4, "average");
        }
        Ok(())
    }

    #[test]
    fn a_gradient_that_is_not_finite_changes_nothing() -> Result<()> {
        for mut optimiser in optimisers(&[1.0, 0.0])? {
            assert!(!step(&mut optimiser, &[1.0, f32::INFINITY])?);
            assert_eq!((optimiser.current()?.values("w")?, optimiser.steps), (vec![1.0, 0.0], 0));
        }
        Ok(())
    }
}
