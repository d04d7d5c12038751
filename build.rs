//! With the `cuda` feature, compiles the GPU's kernels in both precisions. Without it, does nothing.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const SOURCE: &str = "src/kernels/gpu/source";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return;
    }
    println!("cargo::rerun-if-changed={SOURCE}");
    println!("cargo::rerun-if-env-changed=CUDA_COMPUTE_CAP");
    let generation = env::var("CUDA_COMPUTE_CAP").map_or("80".into(), |cap| cap.replace('.', ""));
    let nvcc = env::var_os("CUDA_HOME").map_or("nvcc".into(), |home| PathBuf::from(home).join("bin/nvcc"));
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for (file, half) in [("bf16.fatbin", 1), ("f32.fatbin", 0)] {
        // A fatbin has machine code for that generation, and PTX, which the driver compiles for a later one.
        let status = Command::new(&nvcc)
            .args(["--fatbin", &format!("-arch=sm_{generation}"), &format!("-DHALF={half}")])
            .args([&format!("{SOURCE}/kernels.cu"), "-o"])
            .arg(folder.join(file))
            .status()
            .unwrap_or_else(|error| panic!("{} did not start: {error}", nvcc.display()));
        assert!(status.success(), "nvcc did not compile {SOURCE}/kernels.cu");
    }
}
