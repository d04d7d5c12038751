//! The `[model]` settings: where and how the arithmetic is done.

use anyhow::{Context, Result};
use candle_core::Device;
use serde::Deserialize;

use super::Ops;
use crate::kernels::{ByteTile, Kernels};
use crate::settings::UsageError;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    pub device: DeviceChoice,
    pub kernels: Kernels,
    pub precision: Precision,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceChoice {
    #[default]
    Auto,
    Cpu,
    Cuda,
}

/// Of inference on the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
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
        self.tile().map(drop)
    }

    pub(super) fn tile(&self) -> Result<ByteTile, UsageError> {
        let lacking = || UsageError("model.kernels names instructions that this CPU lacks: use \"auto\"".into());
        self.kernels.for_inference().ok_or_else(lacking)
    }

    pub fn device(&self) -> Result<Device> {
        match self.device {
            DeviceChoice::Cpu => Ok(Device::Cpu),
            DeviceChoice::Cuda => Device::new_cuda(0).context("model.device is \"cuda\", but no GPU can be used"),
            DeviceChoice::Auto => Ok(Device::cuda_if_available(0).unwrap_or_else(|error| {
                tracing::warn!("no GPU can be used, so the model runs on the CPU: {error}");
                Device::Cpu
            })),
        }
    }

    pub fn training_ops(&self, device: &Device) -> Ops {
        if device.is_cpu() { Ops::Fused(self.kernels.for_training()) } else { Ops::Plain }
    }
}
