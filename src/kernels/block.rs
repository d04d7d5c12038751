//! A small product in `f32` that needs no packing, for attention.
#![allow(unsafe_code)]

use std::sync::LazyLock;

use multiversion::multiversion;
use multiversion::target::target_cfg_f;

pub const LANES: usize = 16;
pub const ROWS: usize = 8;
pub type Lanes = [f32; LANES];

/// Makes `sums[row]` the sum over `k` of `factors[k][first + row] · vectors[k]`.
pub type Multiply = fn(factors: &[Lanes], first: usize, vectors: &[Lanes], sums: &mut [Lanes; ROWS]);

pub fn best() -> Multiply {
    static BEST: LazyLock<Multiply> = LazyLock::new(|| wide().filter(agrees_with_plain).unwrap_or(narrow));
    *BEST
}

#[multiversion(targets("x86_64+avx2+fma"))]
pub fn narrow(factors: &[Lanes], first: usize, vectors: &[Lanes], sums: &mut [Lanes; ROWS]) {
    const FUSED: bool = target_cfg_f!(any(target_feature = "fma", target_arch = "aarch64"));
    // Four rows of sums fit the registers of AVX2 and of NEON.
    const AT_ONCE: usize = 4;
    for (out, first) in sums.as_chunks_mut::<AT_ONCE>().0.iter_mut().zip((first..).step_by(AT_ONCE)) {
        let mut sums = [[0.0; LANES]; AT_ONCE];
        for (factors, vector) in factors.iter().zip(vectors) {
            for (sums, &factor) in sums.iter_mut().zip(&factors[first..][..AT_ONCE]) {
                for (sum, &x) in sums.iter_mut().zip(vector) {
                    *sum = if FUSED { factor.mul_add(x, *sum) } else { factor * x + *sum };
                }
            }
        }
        *out = sums;
    }
}

/// Written out, because the compiler turns the loops above into gathers when it is given AVX-512.
#[cfg(target_arch = "x86_64")]
fn wide() -> Option<Multiply> {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    #[target_feature(enable = "avx512f")]
    fn run(factors: &[Lanes], first: usize, vectors: &[Lanes], out: &mut [Lanes; ROWS]) {
        let mut sums = [_mm512_setzero_ps(); ROWS];
        for (factors, &vector) in factors.iter().zip(vectors) {
            // SAFETY: here and below, both types are plain bits of one size.
            let vector = unsafe { transmute::<Lanes, __m512>(vector) };
            for (sum, &factor) in sums.iter_mut().zip(&factors[first..][..ROWS]) {
                *sum = _mm512_fmadd_ps(_mm512_set1_ps(factor), vector, *sum);
            }
        }
        *out = unsafe { transmute::<[__m512; ROWS], [Lanes; ROWS]>(sums) };
    }

    // SAFETY: it is handed out only if the CPU has the feature.
    let multiply: Multiply = |factors, first, vectors, out| unsafe { run(factors, first, vectors, out) };
    is_x86_feature_detected!("avx512f").then_some(multiply)
}

#[cfg(not(target_arch = "x86_64"))]
fn wide() -> Option<Multiply> {
    None
}

/// Small whole numbers keep every sum exact.
fn agrees_with_plain(multiply: &Multiply) -> bool {
    let lanes = |k: usize| std::array::from_fn(|lane| ((k * LANES + lane).pow(2) % 101) as f32 - 50.0);
    let (factors, vectors): (Vec<Lanes>, Vec<Lanes>) = (0..37).map(|k| (lanes(k), lanes(k + 50))).unzip();
    [0, ROWS].into_iter().all(|first| {
        let mut sums = [[1.0; LANES]; ROWS];
        multiply(&factors, first, &vectors, &mut sums);
        let plain = |row: usize, lane: usize| factors.iter().zip(&vectors).map(|(a, b)| a[first + row] * b[lane]).sum();
        sums == std::array::from_fn(|row| std::array::from_fn::<f32, LANES, _>(|lane| plain(row, lane)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_version_agrees_with_the_plain_one() {
        assert!(wide().into_iter().chain([narrow as Multiply]).all(|multiply| agrees_with_plain(&multiply)));
        assert!(!agrees_with_plain(&((|factors, _, vectors, sums| narrow(factors, 0, vectors, sums)) as Multiply)));
    }
}
