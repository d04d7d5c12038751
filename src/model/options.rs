//! The `[model]` settings: where and how the arithmetic is done.

use anyhow::{Context, Result};
use serde::Deserialize;

use super::backend::gpu;
use super::{ComputeBackend, Shape};
use crate::kernels::{Int8Tile, Kernels, Products};
use crate::runtime::UsageError;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    pub device: DeviceChoice,
    pub kernels: Kernels,
    pub precision: Precision,
    /// Whether a trainer fits early exits, and a tagger takes them.
    pub early_exit: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { device: DeviceChoice::Auto, kernels: Kernels::default(), precision: Precision::Int8, early_exit: true }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceChoice {
    #[default]
    Auto,
    Cpu,
    Cuda,
    /// The GPU's path on the CPU. It runs out of memory on a batch of more than this many tokens.
    #[cfg(test)]
    #[serde(skip)]
    StandIn(usize),
    /// The same with the fused kernels, in their emulator.
    #[cfg(test)]
    #[serde(skip)]
    Emulated,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// Of inference on the CPU. On a GPU it means `bf16`, in training too.
    #[default]
    Int8,
    F32,
}

impl Options {
    pub fn validate(&self) -> Result<(), UsageError> {
        if self.device == DeviceChoice::Cuda && !cfg!(feature = "cuda") {
            let advice = "model.device is \"cuda\", but this build has no GPU support: build with `--features cuda`";
            return Err(UsageError(advice.into()));
        }
        // A tagger would otherwise find out only when its first model arrives.
        if self.device == DeviceChoice::Cuda {
            self.gpu().map_err(|error| UsageError(format!("{error:#}")))?;
        }
        self.tile().map(drop)
    }

    pub fn on_cpu(&self) -> Self {
        Self { device: DeviceChoice::Cpu, ..self.clone() }
    }

    /// The light encoder runs on the CPU, where its small operations wait for no device.
    pub fn for_shape(&self, shape: &Shape) -> Self {
        if shape.is_light() { self.on_cpu() } else { self.clone() }
    }

    pub(super) fn tile(&self) -> Result<Int8Tile, UsageError> {
        let lacking = || UsageError("model.kernels names instructions that this CPU lacks: use \"auto\"".into());
        self.kernels.for_inference().ok_or_else(lacking)
    }

    /// The back end on the GPU, or none if the model is to run on the CPU.
    fn gpu(&self) -> Result<Option<ComputeBackend>> {
        let wants_half = self.precision != Precision::F32;
        let wants_fused = self.kernels != Kernels::Portable;
        match self.device {
            DeviceChoice::Cuda => {
                gpu::open(wants_half, wants_fused).map(Some).context("model.device is \"cuda\", but no GPU can be used")
            }
            DeviceChoice::Auto if cfg!(feature = "cuda") => Ok(gpu::open(wants_half, wants_fused)
                .inspect_err(|error| tracing::warn!("no GPU can be used, so the model runs on the CPU: {error:#}"))
                .ok()),
            DeviceChoice::Auto | DeviceChoice::Cpu => Ok(None),
            #[cfg(test)]
            DeviceChoice::StandIn(tokens) => Ok(Some(super::testing::stand_in(wants_half, tokens))),
            #[cfg(test)]
            DeviceChoice::Emulated if wants_fused => Ok(Some(super::testing::emulated(wants_half))),
            #[cfg(test)]
            DeviceChoice::Emulated => Ok(Some(super::testing::stand_in(wants_half, usize::MAX))),
        }
    }

    /// None if the int8 back end serves.
    pub(super) fn serving_backend(&self) -> Result<Option<ComputeBackend>> {
        if let Some(gpu) = self.gpu()? {
            return Ok(Some(gpu));
        }
        Ok((self.precision == Precision::F32).then(|| ComputeBackend::cpu(Products::F32)))
    }

    pub fn training_backend(&self) -> Result<ComputeBackend> {
        Ok(self.gpu()?.unwrap_or_else(|| ComputeBackend::cpu(self.kernels.for_training())))
    }
}
