//! The weights while they learn: AdamW, and the moving average that is served.

use std::collections::BTreeMap;

use anyhow::Result;
use candle_core::{Tensor, Var};

use super::Options;
use crate::kernels::adam::{self, MOMENTUM, SQUARE_MOMENTUM, Step};
use crate::model::{CLASS_LAYERS, NO_ENTITY, Weights, read_values, write_values};

pub const WARM_UP_STEPS: u16 = 20;
const MAX_GRADIENT_NORM: f32 = 1.5;
const WEIGHT_DECAY: f32 = 0.01;
const EPSILON: f32 = 1e-8;
/// A new type starts as the mean of the others, this much less likely. It then changes no answer, and soon can.
const NEW_TYPE_HANDICAP: f64 = 1.0;

pub struct Optimiser {
    frozen: Weights,
    learning: BTreeMap<String, Parameter>,
    /// Since the moments were last zero.
    pub steps: u64,
}

struct Parameter {
    weights: Var,
    mean: Tensor,
    square: Tensor,
    average: Tensor,
}

impl Parameter {
    fn apply(&mut self, step: Step, gradient: &Tensor) -> candle_core::Result<()> {
        if gradient.device().is_cpu() { self.apply_fused(step, gradient) } else { self.apply_plain(step, gradient) }
    }

    fn apply_fused(&mut self, step: Step, gradient: &Tensor) -> candle_core::Result<()> {
        read_values(gradient, |gradient| {
            write_values(&self.weights, |weights| {
                write_values(&self.mean, |mean| {
                    write_values(&self.square, |square| {
                        write_values(&self.average, |average| {
                            step.apply(gradient, weights, mean, square, average);
                            Ok(())
                        })
                    })
                })
            })
        })
    }

    fn apply_plain(&mut self, step: Step, gradient: &Tensor) -> candle_core::Result<()> {
        let toward = |old: &Tensor, new: &Tensor, share: f32| old + ((new - old)? * f64::from(share))?;
        let gradient = (gradient.detach() * f64::from(step.clip))?;
        self.mean = toward(&self.mean, &gradient, 1.0 - MOMENTUM)?;
        self.square = toward(&self.square, &gradient.sqr()?, 1.0 - SQUARE_MOMENTUM)?;
        let change = ((&self.mean / (self.square.sqrt()? + f64::from(step.epsilon))?)? * f64::from(step.rate))?;
        let weights = ((self.weights.detach() * f64::from(step.retained))? - change)?;
        self.average = toward(&self.average, &weights, step.blend)?;
        self.weights.set(&weights)
    }
}

impl Optimiser {
    /// Those of `weights` that `learns` names will change. `saved` is from [`Self::moments`], or empty.
    pub fn new(weights: Weights, learns: impl Fn(&str) -> bool, saved: &Weights, steps: u64) -> Result<Self> {
        let (learning, frozen): (BTreeMap<_, _>, _) = weights.0.into_iter().partition(|(name, _)| learns(name));
        let parameter = |(name, weights): (String, Tensor)| {
            let saved = |part: &str| {
                saved.get(&format!("{name}/{part}")).ok().filter(|saved| saved.shape() == weights.shape()).cloned()
            };
            let parameter = Parameter {
                mean: saved("mean").map_or_else(|| weights.zeros_like(), Ok)?,
                square: saved("square").map_or_else(|| weights.zeros_like(), Ok)?,
                average: saved("average").map_or_else(|| weights.copy(), Ok)?,
                weights: Var::from_tensor(&weights)?,
            };
            Ok((name, parameter))
        };
        Ok(Self {
            frozen: Weights(frozen),
            learning: learning.into_iter().map(parameter).collect::<Result<_>>()?,
            steps,
        })
    }

    fn with_frozen(&self, part: impl Fn(&Parameter) -> &Tensor) -> Weights {
        let mut weights = self.frozen.clone();
        self.learning.iter().for_each(|(name, parameter)| weights.insert(name, part(parameter).clone()));
        weights
    }

    /// Like [`Self::average`] and [`Self::moments`], this shares memory with the optimiser: the next step changes it.
    pub fn current(&self) -> Weights {
        self.with_frozen(|parameter| &parameter.weights)
    }

    pub fn average(&self) -> Weights {
        self.with_frozen(|parameter| &parameter.average)
    }

    pub fn moments(&self) -> Weights {
        let mut saved = Weights::default();
        for (name, Parameter { mean, square, average, .. }) in &self.learning {
            for (part, tensor) in [("mean", mean), ("square", square), ("average", average)] {
                saved.insert(format!("{name}/{part}"), tensor.clone());
            }
        }
        saved
    }

    pub fn add_classes(&mut self, count: usize) -> Result<()> {
        let is_class_layer = |name: &str| CLASS_LAYERS.iter().any(|layer| name.starts_with(layer));
        for (name, parameter) in self.learning.iter_mut().filter(|(name, _)| is_class_layer(name)) {
            let handicap = if name.ends_with("bias") { NEW_TYPE_HANDICAP } else { 0.0 };
            let with_zeros = |old: &Tensor| old.pad_with_zeros(0, 0, count);
            let grown = |old: &Tensor| match old.dim(0)? - 1 {
                0 => with_zeros(old),
                types => {
                    let new = (old.narrow(0, NO_ENTITY + 1, types)?.mean_keepdim(0)? - handicap)?;
                    Tensor::cat(&[vec![old], vec![&new; count]].concat(), 0)
                }
            };
            *parameter = Parameter {
                weights: Var::from_tensor(&grown(&parameter.weights.detach())?)?,
                mean: with_zeros(&parameter.mean)?,
                square: with_zeros(&parameter.square)?,
                average: grown(&parameter.average)?,
            };
        }
        Ok(())
    }

    /// False, with nothing changed, if the gradient is not finite.
    pub fn step(&mut self, loss: &Tensor, options: &Options) -> Result<bool> {
        let gradients = loss.backward()?;
        let mut squares = 0.0;
        for gradient in self.learning.values().filter_map(|parameter| gradients.get(&parameter.weights)) {
            squares += match gradient.device().is_cpu() {
                true => read_values(gradient, |values| Ok(adam::sum_of_squares(values)))?,
                false => gradient.sqr()?.sum_all()?.to_scalar()?,
            };
        }
        if !squares.is_finite() {
            return Ok(false);
        }
        self.steps += 1;
        for (name, parameter) in &mut self.learning {
            let Some(gradient) = gradients.get(&parameter.weights) else { continue };
            let rate = if name.starts_with("head.") { options.head_learning_rate } else { options.learning_rate };
            parameter.apply(schedule(self.steps as f32, rate, squares.sqrt(), options.average_steps), gradient)?;
        }
        Ok(true)
    }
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
    use candle_core::Device;
    use candle_nn::{AdamW, Optimizer, ParamsAdamW};

    use super::*;
    use crate::kernels::testing::{assert_close, random};

    fn optimiser_of(values: &Tensor) -> Result<Optimiser> {
        Optimiser::new(Weights([("w".into(), values.copy()?)].into()), |_| true, &Weights::default(), 0)
    }

    #[test]
    fn both_updates_agree_with_candles_adamw() -> Result<()> {
        let start = Tensor::new(random(50, 1), &Device::Cpu)?;
        let (mut fused, mut plain) = (optimiser_of(&start)?, optimiser_of(&start)?);
        let reference = Var::from_tensor(&start)?;
        let mut adamw = AdamW::new(vec![reference.clone()], ParamsAdamW::default())?;
        for step in 1..30_u8 {
            let gradient = Tensor::new(random(50, step.into()), &Device::Cpu)?;
            let factors = schedule(step.into(), 0.05, 1.0, 5);
            fused.learning.get_mut("w").unwrap().apply_fused(factors, &gradient)?;
            plain.learning.get_mut("w").unwrap().apply_plain(factors, &gradient)?;
            adamw.set_learning_rate(0.05 * (f64::from(step) / 20.0).min(1.0));
            adamw.backward_step(&(reference.as_tensor() * &gradient)?.sum_all()?)?;
        }
        assert_close(&fused.current().values("w")?, &reference.to_vec1()?, 1e-4, "fused");
        assert_close(&plain.current().values("w")?, &reference.to_vec1()?, 1e-4, "plain");
        assert_close(&fused.average().values("w")?, &plain.average().values("w")?, 1e-4, "average");
        assert_ne!(fused.average().values("w")?, fused.current().values("w")?);
        Ok(())
    }

    #[test]
    fn a_gradient_that_is_not_finite_changes_nothing() -> Result<()> {
        let mut optimiser = optimiser_of(&Tensor::new(&[1.0_f32, 0.0], &Device::Cpu)?)?;
        let loss = optimiser.current().get("w")?.log()?.sum_all()?;
        assert!(!optimiser.step(&loss, &Options::default())?);
        assert_eq!((optimiser.current().values("w")?, optimiser.steps), (vec![1.0, 0.0], 0));
        Ok(())
    }
}
