// Gathering and summing rows, and the span head. Unless a kernel says otherwise, a thread writes eight values.

INLINE Floats look_up(const Value* table, const unsigned* rows, unsigned index, unsigned column, unsigned width) {
    return load(table + READ(rows + index) * width + column);
}

// Rows of `table`, each times a row of `factors` unless that is null.
KERNEL gather(const Value* table, const unsigned* rows, const Value* factors, const unsigned* factor_rows, Value* out,
              unsigned count, unsigned width) {
    unsigned at = 8 * thread_index();
    if (at >= count) return;
    Floats x = look_up(table, rows, at / width, at % width, width);
    if (factors) {
        Floats factor = look_up(factors, factor_rows, at / width, at % width, width);
        FOR(i, 8) x.at[i] *= factor.at[i];
    }
    store(out + at, x);
}

// Row n is the sum of the rows that `members` lists from `starts[n]` to `starts[n + 1]`. Unless `factors` is null, a
// member m is first multiplied by its row `factor_rows[m]`.
KERNEL segment_sums(const Value* x, const unsigned* starts, const unsigned* members, const Value* factors,
                    const unsigned* factor_rows, Value* out, unsigned count, unsigned width) {
    unsigned at = 8 * thread_index();
    if (at >= count) return;
    unsigned row = at / width, column = at % width, end = READ(starts + row + 1);
    Floats sum = {0};
    for (unsigned index = READ(starts + row); index < end; index++) {
        unsigned member = READ(members + index);
        Floats term = load(x + member * width + column);
        if (factors) {
            Floats factor = look_up(factors, factor_rows, member, column, width);
            FOR(i, 8) term.at[i] *= factor.at[i];
        }
        FOR(i, 8) sum.at[i] += term.at[i];
    }
    store(out + at, sum);
}

// Row n of `partials` is the sum of every `slices`-th row from the n-th on.
KERNEL partial_column_sums(const Value* x, float* partials, unsigned count, unsigned slices, unsigned width) {
    unsigned first = 8 * thread_index();
    if (first >= slices * width) return;
    Floats sum = {0};
    for (unsigned at = first; at < count; at += slices * width) {
        Floats term = load(x + at);
        FOR(i, 8) sum.at[i] += term.at[i];
    }
    store_floats(partials + first, sum);
}

// The sum of the rows. A block takes eight columns, and its threads stride over the rows.
KERNEL sum_partials(const float* partials, Value* out, unsigned rows, unsigned width) {
    __shared__ float of_warps[WARPS][8];
    unsigned column = 8 * blockIdx.x;
    Floats sum = {0};
    for (unsigned row = threadIdx.x; row < rows; row += THREADS) {
        Floats term = load_floats(partials + row * width + column);
        FOR(i, 8) sum.at[i] += term.at[i];
    }
    FOR(i, 8) sum.at[i] = warp_sum(sum.at[i]);
    if (lane_index() == 0) FOR(i, 8) of_warps[threadIdx.x / 32][i] = sum.at[i];
    __syncthreads();
    if (threadIdx.x < 8) {
        float total = 0;
        FOR(warp, WARPS) total += of_warps[warp][threadIdx.x];
        WRITE(out + column + threadIdx.x) = rounded(total);
    }
}

// tanh(product + start + end + length embedding)
KERNEL span_states(const Value* products, const Value* starts, const unsigned* start_rows, const Value* ends,
                   const unsigned* end_rows, const Value* lengths, const unsigned* length_rows, Value* out,
                   unsigned count, unsigned width) {
    unsigned at = 8 * thread_index();
    if (at >= count) return;
    unsigned span = at / width, column = at % width;
    Floats x = load(products + at), start = look_up(starts, start_rows, span, column, width);
    Floats end = look_up(ends, end_rows, span, column, width);
    Floats length = look_up(lengths, length_rows, span, column, width);
    FOR(i, 8) x.at[i] = tanhf(x.at[i] + start.at[i] + end.at[i] + length.at[i]);
    store(out + at, x);
}

// A warp gives a span's logits, and the probability of the class `chosen`.
KERNEL classify(const Value* states, const Value* weight, const Value* bias, float* logits, float* probabilities,
                unsigned spans, unsigned width, unsigned classes, unsigned chosen) {
    unsigned span = warp_index();
    if (span >= spans) return;
    float largest = -INFINITY, total = 0, of_chosen = 0;
    for (unsigned number = 0; number < classes; number++) {
        float sum = 0;
        for (unsigned column = 8 * lane_index(); column < width; column += 256) {
            Floats state = load(states + span * width + column), factor = load(weight + number * width + column);
            FOR(i, 8) sum += state.at[i] * factor.at[i];
        }
        float logit = warp_sum(sum) + widened(READ(bias + number));
        if (lane_index() == 0) WRITE(logits + span * classes + number) = logit;
        if (number == chosen) of_chosen = logit;
        float raised = fmaxf(largest, logit);
        total = total * expf(largest - raised) + expf(logit - raised);
        largest = raised;
    }
    if (lane_index() == 0) WRITE(probabilities + span) = expf(of_chosen - largest) / total;
}
