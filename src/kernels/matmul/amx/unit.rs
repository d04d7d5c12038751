//! The matrix unit's instructions, which stable Rust has only as assembly.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::marker::PhantomData;

use super::squares::{PANEL, SIDE, Square};

/// Whether the CPU has the unit for `bf16`, and Linux lets this process use it.
pub fn request() -> bool {
    const TILE_AND_BF16: u32 = 1 << 24 | 1 << 22;
    const ARCH_PRCTL: i64 = 158;
    const REQUEST_PERMISSION: i64 = 0x1023;
    const TILE_DATA: i64 = 18;
    let packs = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512bf16");
    if !cfg!(target_os = "linux") || !packs || __cpuid_count(7, 0).edx & TILE_AND_BF16 != TILE_AND_BF16 {
        return false;
    }
    let error: i64;
    // SAFETY: this call touches no memory of ours. It only has Linux save the unit's registers too.
    unsafe {
        asm!("syscall", inlateout("rax") ARCH_PRCTL => error, in("rdi") REQUEST_PERMISSION, in("rsi") TILE_DATA,
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    error == 0
}

#[repr(C, align(64))]
pub struct Sums(pub [[f32; PANEL]; PANEL]);

/// This thread's unit, with each of its eight registers shaped as a [`Square`].
pub struct Unit(PhantomData<*const ()>);

impl Unit {
    /// # Safety
    /// [`request`] must have succeeded, and this thread must make no other unit while this one lives.
    pub unsafe fn claim() -> Self {
        // The palette, then each register's bytes in a row, then its rows.
        let mut shapes = [0_u8; 64];
        shapes[0] = 1;
        for register in 0..8 {
            (shapes[16 + 2 * register], shapes[48 + register]) = ((size_of::<Square>() / SIDE) as u8, SIDE as u8);
        }
        // SAFETY: the caller vouches for the instruction, which reads these 64 bytes.
        unsafe { asm!("ldtilecfg [{}]", in(reg) shapes.as_ptr(), options(nostack, readonly)) };
        Self(PhantomData)
    }

    /// The product of two panels.
    #[inline(always)]
    pub fn multiply(&self, left: &[[Square; 2]], right: &[[Square; 2]], sums: &mut Sums) {
        assert!(left.len() == right.len() && !left.is_empty());
        // SAFETY: the unit is set up. It reads each pair of squares once, and writes the four quarters of `sums`.
        unsafe {
            asm!(
                "tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3",
                "2:",
                "tileloadd tmm4, [{left} + {line}]",
                "tileloaddt1 tmm6, [{right} + {line}]",
                "tdpbf16ps tmm0, tmm4, tmm6",
                "tileloaddt1 tmm7, [{right} + {line} + 1024]",
                "tdpbf16ps tmm1, tmm4, tmm7",
                "tileloadd tmm5, [{left} + {line} + 1024]",
                "tdpbf16ps tmm2, tmm5, tmm6",
                "tdpbf16ps tmm3, tmm5, tmm7",
                "add {left}, 2048", "add {right}, 2048", "dec {steps}", "jnz 2b",
                "tilestored [{sums} + {line} * 2], tmm0",
                "tilestored [{sums} + {line} * 2 + 64], tmm1",
                "tilestored [{sums} + {line} * 2 + 2048], tmm2",
                "tilestored [{sums} + {line} * 2 + 2048 + 64], tmm3",
                left = inout(reg) left.as_ptr() => _,
                right = inout(reg) right.as_ptr() => _,
                steps = inout(reg) left.len() => _,
                sums = in(reg) sums,
                line = in(reg) 64_usize,
                options(nostack),
            );
        }
    }
}

impl Drop for Unit {
    /// Else each switch of threads would save its 8 KB.
    fn drop(&mut self) {
        // SAFETY: the CPU has the instruction, as it has the one in `claim`.
        unsafe { asm!("tilerelease", options(nostack, nomem)) };
    }
}
