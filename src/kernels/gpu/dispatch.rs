//! Chooses between the fused and the plain version of each operation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use candle_core::{DType, Device};
use parking_lot::Mutex;

use super::check::{self, Verdict};
use super::fused::Fused;
use super::launch::{Runner, Unsupported};
use super::plain::Plain;
use super::{Operation, Operations, is_out_of_memory};

/// The kernels of one precision, and which of them may be used.
pub struct FusedKernels {
    runner: Arc<dyn Runner>,
    /// For each operation, from the check at start-up.
    verdicts: Vec<Verdict>,
    is_used: Vec<AtomicBool>,
}

impl FusedKernels {
    /// Loads and checks them, once in a process. None, with a warning, if they cannot be loaded.
    pub fn of_gpu(device: &Device, dtype: DType) -> Result<Option<Arc<Self>>> {
        static KNOWN: Mutex<Vec<(DType, Option<Arc<FusedKernels>>)>> = Mutex::new(Vec::new());
        let mut known = KNOWN.lock();
        if let Some((_, kernels)) = known.iter().find(|(known, _)| *known == dtype) {
            return Ok(kernels.clone());
        }
        let kernels = match load(device, dtype) {
            Ok(runner) => Some(Arc::new(Self::checked(runner, device, dtype)?)),
            Err(error) if is_out_of_memory(&error) => return Err(error),
            Err(error) => {
                tracing::warn!("the fused kernels cannot be loaded, so candle's slower operations are used: {error:#}");
                None
            }
        };
        known.push((dtype, kernels.clone()));
        Ok(kernels)
    }

    /// Compares each operation with the plain one on `device`, and warns of those that will not be used.
    pub(super) fn checked(runner: Arc<dyn Runner>, device: &Device, dtype: DType) -> Result<Self> {
        let fused = Fused::new(runner.clone(), device.clone(), dtype);
        let plain = Plain::new(device.clone(), DType::F32);
        let mut verdicts = Vec::new();
        for (operation, name) in Operation::NAMED {
            let verdict = check::compare(operation, &check::START_UP_SIZES, &fused, &plain, (device, dtype))?;
            // A kernel that touches memory which is not its own leaves nothing to fall back on.
            device.synchronize().with_context(|| {
                // Closing its libraries would then panic.
                let _ = std::mem::ManuallyDrop::new(device.clone());
                format!("the fused \"{name}\" has stopped the GPU; set model.kernels = \"portable\" to do without it")
            })?;
            if let Some(fault) = &verdict.fault {
                warn_of(operation, fault);
            }
            verdicts.push(verdict);
        }
        let is_used = verdicts.iter().map(|verdict| verdict.fault.is_none().into()).collect();
        Ok(Self { runner, verdicts, is_used })
    }

    /// For the emulator, whose kernels have tests of their own.
    #[cfg(test)]
    pub(super) fn unchecked(runner: Arc<dyn Runner>) -> Self {
        let verdicts = Operation::NAMED.iter().map(|_| Verdict { distance: 0.0, fault: None }).collect();
        Self { runner, verdicts, is_used: Operation::NAMED.map(|_| true.into()).into() }
    }

    /// How far it was from the plain version at start-up, or why it is not used.
    pub fn status(&self, operation: Operation) -> Result<f32, &str> {
        match &self.verdicts[operation as usize] {
            Verdict { fault: Some(fault), .. } => Err(fault),
            Verdict { distance, .. } if self.uses(operation) => Ok(*distance),
            _ => Err("it failed after start-up"),
        }
    }

    fn uses(&self, operation: Operation) -> bool {
        self.is_used[operation as usize].load(Ordering::Relaxed)
    }
}

#[cfg(feature = "cuda")]
fn load(device: &Device, dtype: DType) -> Result<Arc<dyn Runner>> {
    Ok(Arc::new(super::cuda::Cuda::load(device, dtype)?))
}

#[cfg(not(feature = "cuda"))]
fn load(_: &Device, _: DType) -> Result<Arc<dyn Runner>> {
    anyhow::bail!("this build has no GPU support")
}

fn warn_of(operation: Operation, fault: &str) {
    tracing::warn!("the GPU's fused \"{}\" is replaced by candle's slower operations: {fault}", operation.name());
}

pub struct Dispatcher {
    plain: Plain,
    fused: Option<(Fused, Arc<FusedKernels>)>,
}

impl Dispatcher {
    pub fn new(device: &Device, dtype: DType, kernels: Option<Arc<FusedKernels>>) -> Self {
        let fused = kernels.map(|kernels| (Fused::new(kernels.runner.clone(), device.clone(), dtype), kernels));
        Self { plain: Plain::new(device.clone(), dtype), fused }
    }

    pub fn kernels(&self) -> Option<&FusedKernels> {
        self.fused.as_ref().map(|(_, kernels)| &**kernels)
    }

    pub fn is_fused(&self, operation: Operation) -> bool {
        self.kernels().is_some_and(|kernels| kernels.uses(operation))
    }

    /// `call` must call the method that `operation` names, and no other. If the fused version fails, as cuBLASLt may
    /// for a size that was not checked, the plain one is called in its place from then on.
    pub fn run<T>(&self, operation: Operation, call: impl Fn(&dyn Operations) -> Result<T>) -> Result<T> {
        if let Some((fused, kernels)) = &self.fused
            && kernels.uses(operation)
        {
            match call(fused) {
                Err(error) if error.is::<Unsupported>() => {}
                // A step that has changed some weights in place cannot be left to what may run out of memory.
                Err(error) if !is_out_of_memory(&error) && operation != Operation::AdamStep => {
                    // What the plain version cannot do either is the caller's fault, and not the kernel's.
                    let result = call(&self.plain)?;
                    kernels.is_used[operation as usize].store(false, Ordering::Relaxed);
                    warn_of(operation, &format!("{error:#}"));
                    return Ok(result);
                }
                result => return result,
            }
        }
        call(&self.plain)
    }

    pub fn release_memory(&self) -> Result<()> {
        self.kernels().map_or(Ok(()), |kernels| kernels.runner.release_memory())
    }
}
