#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, bail};
use candle_core::{DType, Device, Shape, Tensor};

use super::check::compare;
use super::emulator::Emulator;
use super::fused::Fused;
use super::launch::{Argument, Runner};
use super::plain::Plain;
use super::product::Product;
use super::samples::{Sample, Sizes};
use super::*;
use crate::kernels::attention::Heads;
use crate::kernels::testing::{assert_close, random};

const CPU: &Device = &Device::Cpu;
const SMALL: Sizes = Sizes { lengths: &[5, 2], width: 16, heads: 2 };

fn assert_agrees(operation: Operation, sizes: Sizes, dtype: DType) -> Result<()> {
    let fused = Fused::new(Arc::new(Emulator::new(dtype)), Device::Cpu, dtype);
    let verdict = compare(operation, &[sizes], &fused, &Plain::new(Device::Cpu, DType::F32), (CPU, dtype))?;
    assert_eq!(verdict.fault, None, "{operation:?} in {dtype:?} at {sizes:?}");
    Ok(())
}

#[test]
fn every_kernel_is_run_by_the_check_at_start_up_and_passes_it() -> Result<()> {
    for dtype in [DType::BF16, DType::F32] {
        let emulator = Arc::new(Emulator::new(dtype));
        let kernels = FusedKernels::checked(emulator.clone(), CPU, dtype)?;
        for (number, (operation, name)) in Operation::NAMED.into_iter().enumerate() {
            assert_eq!(operation as usize, number);
            println!("{dtype:?} {name}: {:?}", kernels.status(operation));
            assert!(kernels.status(operation).is_ok(), "{name} in {dtype:?}: {:?}", kernels.status(operation));
        }
        let is_faulty = |kernel: &String| include_str!("emulator/faulty.cu").contains(&format!("KERNEL {kernel}("));
        assert!(emulator.idle_kernels().iter().all(is_faulty), "{:?}", emulator.idle_kernels());
    }
    Ok(())
}

#[test]
fn the_kernels_agree_at_the_edges_of_their_sizes() -> Result<()> {
    for dtype in [DType::BF16, DType::F32] {
        for (operation, _) in Operation::NAMED {
            assert_agrees(operation, Sizes { lengths: &[2], width: 8, heads: 1 }, dtype)?;
            assert_agrees(operation, Sizes { lengths: &[3], width: 1024, heads: 32 }, dtype)?;
            assert_agrees(operation, Sizes { lengths: &[17, 0, 32], width: 280, heads: 7 }, dtype)?;
        }
    }
    assert_agrees(Operation::Attention, Sizes { lengths: &[257], width: 56, heads: 1 }, DType::BF16)?;
    // Three stages of sums, and more values than the grid has threads.
    assert_agrees(Operation::ScatterAdd, Sizes { lengths: &[13_001], width: 8, heads: 1 }, DType::F32)?;
    assert_agrees(Operation::SumOfSquares, Sizes { lengths: &[1031], width: 1024, heads: 1 }, DType::F32)
}

#[test]
fn attention_takes_huge_scores_and_keeps_a_nan_within_its_sequence() -> Result<()> {
    let heads = Heads { count: 1, width: 8 };
    // Every score is far below what `exp` can take, so the zeros past a sequence's end are far above them.
    let row = |token| [[20.0; 8], [-20.0 + 0.0625 * token as f32; 8], random(8, token).try_into().unwrap()].concat();
    let mut qkv: Vec<f32> = (0..19).flat_map(row).collect();
    let grad = random(19 * 8, 1);
    let (mut expected, mut expected_grad) = (vec![0.0; grad.len()], vec![0.0; qkv.len()]);
    heads.forward(&qkv, &mut expected);
    heads.backward(&qkv, &grad, &mut expected_grad);

    qkv.extend([f32::NAN; 24]);
    let fused = Fused::new(Arc::new(Emulator::new(DType::F32)), Device::Cpu, DType::F32);
    let sequences = Sequences::new(&[0..19, 19..20], heads);
    let attended = fused.attend(&Tensor::from_vec(qkv, (20, 24), CPU)?, &sequences)?;
    let grad = Tensor::from_vec([grad, vec![f32::NAN; 8]].concat(), (20, 8), CPU)?;
    let grad_qkv = fused.attend_backward(&grad, &attended, &sequences)?.flatten_all()?.to_vec1()?;
    let output: Vec<f32> = attended.output.flatten_all()?.to_vec1()?;
    assert_close(&output[..19 * 8], &expected, 1e-3, "output");
    assert_close(&grad_qkv[..19 * 24], &expected_grad, 1e-2, "gradient");
    assert!(output[19 * 8..].iter().all(|x| x.is_nan()));
    Ok(())
}

#[test]
fn sizes_that_no_kernel_takes_go_to_the_plain_version_without_ending_the_kernels_use() -> Result<()> {
    let dispatcher = Dispatcher::new(CPU, DType::F32, Some(emulator::kernels(DType::F32)));
    let plain = Plain::new(Device::Cpu, DType::F32);
    for (width, heads) in [(26, 2), (1032, 1)] {
        let sample =
            Sample { sizes: Sizes { width, heads, ..SMALL }, device: CPU, rounded: DType::F32, stored: DType::F32 };
        for (operation, name) in Operation::NAMED {
            let outputs = dispatcher.run(operation, |on| sample.outputs(operation, on))?;
            for (actual, expected) in outputs.iter().zip(sample.outputs(operation, &plain)?) {
                assert_close(&actual.flatten_all()?.to_vec1()?, &expected.flatten_all()?.to_vec1()?, 1e-4, name);
            }
            assert!(dispatcher.is_fused(operation), "{name}");
        }
    }
    Ok(())
}

#[test]
fn a_wrong_index_or_size_is_an_error_and_reaches_no_kernel() -> Result<()> {
    let emulator = Arc::new(Emulator::new(DType::F32));
    let idle = emulator.idle_kernels();
    let fused = Fused::new(emulator.clone(), Device::Cpu, DType::F32);
    let table = Tensor::zeros((3, 24), DType::F32, CPU)?;
    let lookup = |rows| Lookup { table: &table, rows };
    let sequences = |tokens| Sequences::new(tokens, Heads { count: 1, width: 8 });
    assert!(fused.gather(lookup(&[0, 3]), None).is_err());
    assert!(fused.gather(lookup(&[0, 1]), Some(lookup(&[0]))).is_err());
    assert!(fused.scatter_add(&table, &[0, 1, 2], None, 2).is_err());
    assert!(fused.gelu_backward(&table, &table.narrow(0, 0, 2)?).is_err());
    assert!(fused.gelu(&table.to_dtype(DType::BF16)?).is_err());
    assert!(fused.bias_gradient(&table.narrow(1, 0, 8)?, &table.get(0)?).is_err());
    assert!(fused.input_gradient(&table, &table, None).is_err());
    assert!(fused.attend(&table, &sequences(&[0..2, 2..4])).is_err());
    assert!(fused.attend(&table, &sequences(&[0..1, 2..4])).is_err());
    assert_eq!(emulator.idle_kernels(), idle);
    Ok(())
}

#[derive(Clone, Copy)]
enum Fault {
    /// One value of its output is wrong.
    Miscalculates(f32),
    Fails(&'static str),
}

/// The emulator, whose kernel `gelu` has a fault once it has been launched `sound` times.
struct Faulty {
    emulator: Emulator,
    fault: Fault,
    sound: AtomicUsize,
}

fn faulty(fault: Fault, sound: usize) -> Arc<Faulty> {
    Arc::new(Faulty { emulator: Emulator::new(DType::BF16), fault, sound: sound.into() })
}

impl Runner for Faulty {
    fn allocate(&self, shape: &Shape, dtype: DType, device: &Device) -> Result<Tensor> {
        self.emulator.allocate(shape, dtype, device)
    }

    unsafe fn launch(&self, kernel: &'static str, blocks: [u32; 2], arguments: &[Argument]) -> Result<()> {
        // SAFETY: the emulator checks every access.
        unsafe { self.emulator.launch(kernel, blocks, arguments)? };
        if kernel != "gelu" || self.sound.try_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(1)).is_ok()
        {
            return Ok(());
        }
        match (self.fault, arguments[1]) {
            (Fault::Miscalculates(wrong), Argument::Write(out)) => {
                Ok(out.flatten_all()?.slice_set(&Tensor::new(&[wrong], CPU)?.to_dtype(out.dtype())?, 0, 5)?)
            }
            (Fault::Fails(message), _) => bail!(message),
            _ => bail!("the second argument is not the output"),
        }
    }

    fn multiply(&self, product: &Product) -> Result<()> {
        self.emulator.multiply(product)
    }
}

fn gelu_of_ones(dispatcher: &Dispatcher) -> Result<Vec<f32>> {
    let ones = Tensor::ones((1, 8), DType::BF16, CPU)?;
    Ok(dispatcher.run(Operation::Gelu, |on| on.gelu(&ones))?.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?)
}

#[test]
fn the_check_finds_one_wrong_value_and_a_failed_launch_and_passes_on_a_lack_of_memory() -> Result<()> {
    let check = |fault| {
        let fused = Fused::new(faulty(fault, 0), Device::Cpu, DType::BF16);
        compare(Operation::Gelu, &[SMALL], &fused, &Plain::new(Device::Cpu, DType::F32), (CPU, DType::BF16))
    };
    for (fault, message) in [
        (Fault::Miscalculates(-0.5), "it differs by"),
        (Fault::Miscalculates(f32::NAN), "it differs by inf"),
        (Fault::Fails("CUDA_ERROR_NOT_FOUND"), "CUDA_ERROR_NOT_FOUND"),
    ] {
        assert!(check(fault)?.fault.is_some_and(|fault| fault.contains(message)), "{message}");
    }
    assert!(check(Fault::Fails("CUDA_ERROR_OUT_OF_MEMORY")).is_err_and(|error| is_out_of_memory(&error)));
    Ok(())
}

#[test]
fn the_plain_version_takes_over_from_the_one_kernel_that_differs_at_start_up() -> Result<()> {
    let kernels = FusedKernels::checked(faulty(Fault::Miscalculates(-0.5), 0), CPU, DType::BF16)?;
    let dispatcher = Dispatcher::new(CPU, DType::BF16, Some(Arc::new(kernels)));
    assert_close(&gelu_of_ones(&dispatcher)?, &[0.8413; 8], 0.01, "GELU");
    for (operation, name) in Operation::NAMED {
        assert_eq!(dispatcher.is_fused(operation), operation != Operation::Gelu, "{name}");
    }
    Ok(())
}

#[test]
fn the_plain_version_takes_over_from_a_kernel_that_fails_later_unless_memory_is_short() -> Result<()> {
    for (message, takes_over) in [("CUBLAS_STATUS_NOT_SUPPORTED", true), ("CUDA_ERROR_OUT_OF_MEMORY", false)] {
        let kernels = Arc::new(FusedKernels::unchecked(faulty(Fault::Fails(message), 1)));
        let dispatcher = Dispatcher::new(CPU, DType::BF16, Some(kernels.clone()));
        let first = gelu_of_ones(&dispatcher)?;
        assert!(dispatcher.is_fused(Operation::Gelu));
        assert_eq!(gelu_of_ones(&dispatcher).ok(), takes_over.then_some(first));
        assert_eq!(kernels.status(Operation::Gelu).is_err(), takes_over);
    }
    Ok(())
}

#[test]
fn kernels_that_cannot_be_loaded_are_no_error() -> Result<()> {
    assert!(FusedKernels::of_gpu(CPU, DType::F32)?.is_none());
    Ok(())
}

#[test]
fn the_emulator_catches_what_would_go_wrong_on_a_gpu() -> Result<()> {
    let emulator = Emulator::new(DType::F32);
    let (input, output) = (Tensor::ones(8, DType::F32, CPU)?, Tensor::zeros(8, DType::F32, CPU)?);
    // SAFETY: the emulator checks every access.
    let run = |kernel, arguments: &[Argument]| unsafe { emulator.launch(kernel, [1, 1], arguments) };
    let arguments = [Argument::Read(&input), Argument::Write(&output)];
    for (kernel, fault) in [
        ("reads_past_the_end", "a read out of bounds"),
        ("writes_before_the_start", "a write out of bounds"),
        ("writes_to_its_input", "a write to an input"),
        ("is_misaligned", "a misaligned access"),
        ("shuffles_in_a_branch", "only part of a warp"),
        ("leaves_before_a_barrier", "only part of a block"),
        ("gelu", "takes 3 arguments"),
    ] {
        let error = run(kernel, &arguments).unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
    let error = run("gelu", &[arguments[0], arguments[1], Argument::Float(8.0)]).unwrap_err();
    assert_eq!(error.to_string(), "argument 2 of gelu is no unsigned");
    run("lacks_a_barrier", &arguments)?;
    assert!(output.to_vec1::<f32>()?.iter().all(|x| x.is_nan()));
    Ok(())
}
