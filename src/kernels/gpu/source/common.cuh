// Number formats, wide loads and stores, sums across a warp, and dropout.

#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define INLINE static __device__ __forceinline__
#define UNROLL _Pragma("unroll")
// Every access to global memory goes through these, so that the emulator can check it.
#define READ(pointer) (*(pointer))
#define WRITE(pointer) (*(pointer))
#endif

#define THREADS 128
#define WARPS (THREADS / 32)
#define ALL_LANES 0xffffffffu
// Unrolled, so that arrays which it indexes stay in registers.
#define FOR(index, count) UNROLL for (unsigned index = 0; index < (count); index++)

INLINE unsigned lane_index() { return threadIdx.x % 32; }
INLINE unsigned warp_index() { return blockIdx.x * WARPS + threadIdx.x / 32; }
INLINE unsigned thread_index() { return blockIdx.x * THREADS + threadIdx.x; }

// Two values, rounded to the nearest bf16.
INLINE unsigned bf16_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    unsigned both;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
#else
    float values[2] = {low, high};
    unsigned both = 0;
    FOR(i, 2) {
        unsigned bits = __float_as_uint(values[i]);
        both |= (values[i] != values[i] ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16) << 16 * i;
    }
    return both;
#endif
}

INLINE float bf16_low(unsigned both) { return __uint_as_float(both << 16); }
INLINE float bf16_high(unsigned both) { return __uint_as_float(both & 0xffff0000u); }

#if HALF
typedef unsigned short Value;
typedef unsigned Pair;
INLINE Pair pair_of(float low, float high) { return bf16_pair(low, high); }
INLINE float low_of(Pair pair) { return bf16_low(pair); }
INLINE float high_of(Pair pair) { return bf16_high(pair); }
INLINE Pair both_lows(Pair a, Pair b) { return (a & 0xffff) | b << 16; }
INLINE Pair both_highs(Pair a, Pair b) { return a >> 16 | (b & 0xffff0000u); }
INLINE Value rounded(float x) { return (Value)bf16_pair(x, 0); }
INLINE float widened(Value x) { return bf16_low(x); }
#else
typedef float Value;
typedef struct {
    float low, high;
} Pair;
INLINE Pair pair_of(float low, float high) {
    Pair pair = {low, high};
    return pair;
}
INLINE float low_of(Pair pair) { return pair.low; }
INLINE float high_of(Pair pair) { return pair.high; }
INLINE Pair both_lows(Pair a, Pair b) { return pair_of(a.low, b.low); }
INLINE Pair both_highs(Pair a, Pair b) { return pair_of(a.high, b.high); }
INLINE Value rounded(float x) { return x; }
INLINE float widened(Value x) { return x; }
#endif

// Aligned, so that each is moved by the widest loads and stores.
typedef struct __attribute__((aligned(8))) {
    Pair pairs[2];
} Four;
typedef struct __attribute__((aligned(16))) {
    Pair pairs[4];
} Eight;
typedef struct __attribute__((aligned(16))) {
    float at[8];
} Floats;

INLINE Floats unpacked(Eight values) {
    Floats x;
    FOR(i, 4) {
        x.at[2 * i] = low_of(values.pairs[i]);
        x.at[2 * i + 1] = high_of(values.pairs[i]);
    }
    return x;
}

INLINE Eight load_or_zeros(const Value* from, bool is_there) {
    Eight values = {0};
    if (is_there) values = READ((const Eight*)from);
    return values;
}

INLINE Floats load(const Value* from) { return unpacked(READ((const Eight*)from)); }

INLINE void store(Value* to, Floats x) {
    Eight values;
    FOR(i, 4) values.pairs[i] = pair_of(x.at[2 * i], x.at[2 * i + 1]);
#if defined(__CUDACC__) && HALF
    // Left to itself, nvcc splits some of these stores in four.
    __stwb((uint4*)to, make_uint4(values.pairs[0], values.pairs[1], values.pairs[2], values.pairs[3]));
#else
    WRITE((Eight*)to) = values;
#endif
}

INLINE Floats load_floats(const float* from) { return READ((const Floats*)from); }
INLINE void store_floats(float* to, Floats x) { WRITE((Floats*)to) = x; }

// Every lane gets the sum.
INLINE float warp_sum(float x) {
    FOR(step, 5) x += __shfl_xor_sync(ALL_LANES, x, 1 << step);
    return x;
}

// As `Mask` in `kernels/dropout.rs`. A threshold of 0 drops nothing.
typedef struct {
    unsigned offset, threshold;
    float scale;
} Mask;

// `x` lies `skipped` values into the masked matrix.
INLINE Floats dropout(Floats x, Mask mask, unsigned skipped) {
    if (mask.threshold == 0) return x;
    FOR(i, 8) {
        unsigned draw = (mask.offset + skipped + i) * 0x9e3779b1u;
        draw = (draw ^ draw >> 16) * 0x85ebca6bu;
        draw = (draw ^ draw >> 13) * 0xc2b2ae35u;
        x.at[i] *= draw < mask.threshold ? 0.0f : mask.scale;
    }
    return x;
}
