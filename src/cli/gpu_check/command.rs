//! `spanstream gpu-check`.

use anyhow::Result;

use crate::cli::gpu_check::Check;
use crate::model::DeviceChoice;
use crate::runtime::UsageError;

pub fn run() -> Result<()> {
    if !cfg!(feature = "cuda") {
        return Err(UsageError("this build has no GPU support: build with `scripts/build-cuda`".into()).into());
    }
    Check::base_size(DeviceChoice::Cuda).run(&mut std::io::stdout())
}
