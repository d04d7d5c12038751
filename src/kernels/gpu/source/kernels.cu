// All the GPU's kernels. nvcc compiles this file for the GPU, and the tests compile it as C under `emulator.c`, so it
// keeps to what both languages have. Each does so twice: with HALF=1 for bf16, and with HALF=0 for f32.
//
// Matrices are row-major, rows are multiples of eight values, and a tensor has under 2^31 values. Sums are in f32 and
// in a fixed order, with no atomics.

#include "common.cuh"

#include "adam.cuh"
#include "elementwise.cuh"
#include "norm.cuh"
#include "rows.cuh"
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
#include "tiles.cuh"

#include "attention.cuh"
#endif
