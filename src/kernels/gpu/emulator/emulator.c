// Runs CUDA kernels on one CPU thread, for tests. The kernels' source is compiled after this file.
//
// Each thread of a block is a coroutine, which runs as far ahead as it may: a lane until its warp exchanges values,
// and a warp until a barrier. Odd blocks take warps and lanes in reverse. So a missing barrier gives a wrong result.
// It is a fault to access global memory outside the launch's buffers or off its alignment, to write to an input, and
// for threads to part ways at a shuffle or a barrier.

#include <math.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

#define KERNEL static void
#define INLINE static inline
#define UNROLL
#define CHECKED(pointer, is_write) \
    (*(__typeof__(pointer))checked(pointer, sizeof *(pointer), __alignof__(*(pointer)), is_write))
#define READ(pointer) CHECKED(pointer, false)
#define WRITE(pointer) CHECKED(pointer, true)
// In a section of its own, which is filled with NaN before each block.
#define __shared__ static __attribute__((section("shared_memory")))
extern char __start_shared_memory[] __attribute__((visibility("hidden")));
extern char __stop_shared_memory[] __attribute__((visibility("hidden")));

enum { MAX_THREADS = 128, STACK_BYTES = 64 << 10 };

typedef struct {
    uintptr_t start, end;
    bool is_writable;
} Buffer;

typedef enum { FINISHED, AT_SHUFFLE, AT_MMA, AT_BARRIER, FAULTED } State;

static struct {
    unsigned x, y;
} threadIdx, blockIdx, gridDim;

static struct {
    void (*kernel)(const uint64_t*);
    const uint64_t* arguments;
    const Buffer* buffers;
    unsigned buffer_count;
    const char* fault;
} launched;

static struct {
    jmp_buf start, paused;
    bool has_started;
    State state;
    // Exchanges take turns with two sets of words, since a lane may come to the next before another has read this one.
    unsigned exchanges, words[2][6];
    char stack[STACK_BYTES] __attribute__((aligned(16)));
} threads[MAX_THREADS];

static jmp_buf scheduler;

static __attribute__((noinline)) void pause_thread(State state) {
    threads[threadIdx.x].state = state;
    if (!_setjmp(threads[threadIdx.x].paused)) _longjmp(scheduler, 1);
}

static void fail(const char* fault) {
    launched.fault = fault;
    pause_thread(FAULTED);
}

static void* checked(const void* pointer, size_t bytes, size_t alignment, bool is_write) {
    uintptr_t address = (uintptr_t)pointer;
    for (unsigned index = 0; index < launched.buffer_count; index++) {
        Buffer buffer = launched.buffers[index];
        if (address < buffer.start || address + bytes > buffer.end) continue;
        if (address % alignment != 0) fail("a misaligned access");
        if (is_write && !buffer.is_writable) fail("a write to an input");
        return (void*)pointer;
    }
    fail(is_write ? "a write out of bounds" : "a read out of bounds");
    return NULL;
}

INLINE float __uint_as_float(unsigned bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

INLINE unsigned __float_as_uint(float x) {
    unsigned bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static void __syncthreads(void) { pause_thread(AT_BARRIER); }

// Shows `words` to the warp, and returns the set in which `word_of` then finds every lane's.
static unsigned exchange(State state, const unsigned* words, unsigned count) {
    unsigned set = threads[threadIdx.x].exchanges++ % 2;
    memcpy(threads[threadIdx.x].words[set], words, count * sizeof *words);
    pause_thread(state);
    return set;
}

INLINE unsigned word_of(unsigned lane, unsigned set, unsigned index) {
    return threads[threadIdx.x / 32 * 32 + lane].words[set][index];
}

static float __shfl_xor_sync(unsigned lanes, float x, unsigned flipped) {
    if (lanes != 0xffffffffu) fail("a shuffle among part of a warp, which is not emulated");
    unsigned bits = __float_as_uint(x);
    return __uint_as_float(word_of(threadIdx.x % 32 ^ flipped, exchange(AT_SHUFFLE, &bits, 1), 0));
}

// mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32, with the operands spread over the lanes as PTX defines it.
static void mma_bf16(float c[4], const unsigned a[4], const unsigned b[2]) {
    unsigned words[6] = {a[0], a[1], a[2], a[3], b[0], b[1]};
    unsigned set = exchange(AT_MMA, words, 6), lane = threadIdx.x % 32;
    for (unsigned index = 0; index < 4; index++) {
        unsigned row = lane / 4 + 8 * (index / 2), column = 2 * (lane % 4) + index % 2;
        for (unsigned k = 0; k < 16; k += 2) {
            unsigned left = word_of(4 * (row % 8) + k % 8 / 2, set, row / 8 + 2 * (k / 8));
            unsigned right = word_of(4 * column + k % 8 / 2, set, 4 + k / 8);
            c[index] += __uint_as_float(left << 16) * __uint_as_float(right << 16);
            c[index] += __uint_as_float(left & 0xffff0000u) * __uint_as_float(right & 0xffff0000u);
        }
    }
}

static void thread_main(void) {
    if (_setjmp(threads[threadIdx.x].start)) launched.kernel(launched.arguments);
    pause_thread(FINISHED);
}

// Only a coroutine's first entry is by `setcontext`, which makes a system call.
static __attribute__((noinline)) void create_thread(unsigned thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = threads[thread].stack;
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, thread_main, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

static __attribute__((noinline)) State run_thread(unsigned thread) {
    bool has_started = threads[thread].has_started;
    threads[thread].has_started = true;
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(has_started ? threads[thread].paused : threads[thread].start, 1);
    return threads[threadIdx.x].state;
}

static unsigned in_order(unsigned index, unsigned count) { return blockIdx.x % 2 ? count - 1 - index : index; }

static State run_warp(unsigned warp) {
    State state;
    do {
        state = run_thread(32 * warp + in_order(0, 32));
        for (unsigned lane = 1; lane < 32 && !launched.fault; lane++) {
            bool agrees = run_thread(32 * warp + in_order(lane, 32)) == state;
            if (!agrees && !launched.fault) launched.fault = "only part of a warp reaches a shuffle or a barrier";
        }
    } while (!launched.fault && (state == AT_SHUFFLE || state == AT_MMA));
    return state;
}

static void run_block(unsigned warps) {
    memset(__start_shared_memory, 0xff, __stop_shared_memory - __start_shared_memory);
    for (unsigned thread = 0; thread < 32 * warps; thread++) {
        threads[thread].has_started = false;
        threads[thread].exchanges = 0;
    }
    State state;
    do {
        state = run_warp(in_order(0, warps));
        for (unsigned warp = 1; warp < warps && !launched.fault; warp++) {
            bool agrees = run_warp(in_order(warp, warps)) == state;
            if (!agrees && !launched.fault) launched.fault = "only part of a block reaches a barrier";
        }
    } while (!launched.fault && state == AT_BARRIER);
}

// Returns the fault, or null.
const char* emulate(void (*kernel)(const uint64_t*), const uint64_t* arguments, const Buffer* buffers,
                    unsigned buffer_count, unsigned blocks_x, unsigned blocks_y, unsigned thread_count) {
    static bool has_threads;
    for (unsigned thread = 0; !has_threads && thread < MAX_THREADS; thread++) create_thread(thread);
    has_threads = true;
    if (thread_count > MAX_THREADS || thread_count % 32 != 0) return "a size of block that is not emulated";

    launched = (__typeof__(launched)){kernel, arguments, buffers, buffer_count, NULL};
    gridDim.x = blocks_x;
    gridDim.y = blocks_y;
    for (blockIdx.y = 0; blockIdx.y < blocks_y && !launched.fault; blockIdx.y++) {
        for (blockIdx.x = 0; blockIdx.x < blocks_x && !launched.fault; blockIdx.x++) run_block(thread_count / 32);
    }
    return launched.fault;
}
