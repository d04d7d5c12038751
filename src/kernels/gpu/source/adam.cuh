// The optimiser, on flat buffers.

// A sum for each warp. Threads stride over the values.
KERNEL sums_of_squares(const Value* x, float* sums, unsigned count) {
    float sum = 0;
    for (unsigned at = 8 * thread_index(); at < count; at += 8 * THREADS * gridDim.x) {
        Floats values = load(x + at);
        FOR(i, 8) sum += values.at[i] * values.at[i];
    }
    sum = warp_sum(sum);
    if (lane_index() == 0) WRITE(sums + warp_index()) = sum;
}

// AdamW and the moving average in one pass, with the factors of `Step` in `kernels/adam.rs`.
KERNEL adam_step(const Value* gradients, float* weights, float* means, float* squares, float* averages, unsigned count,
                 float momentum, float square_momentum, float clip, float rate, float epsilon, float retained,
                 float blend) {
    unsigned at = 8 * thread_index();
    if (at >= count) return;
    Floats gradient = load(gradients + at);
    Floats weight = load_floats(weights + at), average = load_floats(averages + at);
    Floats mean = load_floats(means + at), square = load_floats(squares + at);
    FOR(i, 8) {
        float clipped = gradient.at[i] * clip;
        mean.at[i] = momentum * mean.at[i] + (1 - momentum) * clipped;
        square.at[i] = square_momentum * square.at[i] + (1 - square_momentum) * clipped * clipped;
        weight.at[i] = weight.at[i] * retained - rate * mean.at[i] / (sqrtf(square.at[i]) + epsilon);
        average.at[i] += blend * (weight.at[i] - average.at[i]);
    }
    store_floats(weights + at, weight);
    store_floats(means + at, mean);
    store_floats(squares + at, square);
    store_floats(averages + at, average);
}
