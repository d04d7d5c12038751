// Kernels with the mistakes that the emulator is there to catch. Each is given eight values in and eight out.

KERNEL reads_past_the_end(const float* in, float* out) { WRITE(out) = READ(in + 8); }

KERNEL writes_before_the_start(const float* in, float* out) { WRITE(out - 1) = READ(in); }

KERNEL writes_to_its_input(const float* in, float* out) { WRITE((float*)in) = READ(out); }

KERNEL is_misaligned(const float* in, float* out) { WRITE((Four*)(out + 1)) = READ((const Four*)in); }

KERNEL shuffles_in_a_branch(const float* in, float* out) {
    if (lane_index() < 8) WRITE(out + lane_index()) = warp_sum(READ(in));
}

KERNEL leaves_before_a_barrier(const float* in, float* out) {
    if (threadIdx.x >= 32) return;
    __syncthreads();
    WRITE(out) = READ(in);
}

KERNEL lacks_a_barrier(const float* in, float* out) {
    __shared__ float passed;
    if (threadIdx.x == 32) passed = READ(in);
    if (threadIdx.x < 8) WRITE(out + threadIdx.x) = passed;
}
