// Layer norm with what comes before and after it. A warp holds a row of up to 1,024 values in its registers.

#define ROW_PARTS 4

// A lane's share of a row, with zeros past its end.
typedef struct {
    Floats parts[ROW_PARTS];
} Row;

#define FOR_ROW(part, i) FOR(part, ROW_PARTS) FOR(i, 8)

INLINE unsigned column_of(unsigned part) { return 256 * part + 8 * lane_index(); }

INLINE Row load_row(const Value* from, unsigned width) {
    Row row;
    FOR(p, ROW_PARTS) row.parts[p] = unpacked(load_or_zeros(from + column_of(p), column_of(p) < width));
    return row;
}

INLINE void store_row(Value* to, Row row, unsigned width) {
    FOR(p, ROW_PARTS) if (column_of(p) < width) store(to + column_of(p), row.parts[p]);
}

INLINE Row drop_from_row(Row row, Mask mask, unsigned skipped, unsigned width) {
    FOR(p, ROW_PARTS) if (column_of(p) < width) row.parts[p] = dropout(row.parts[p], mask, skipped + column_of(p));
    return row;
}

INLINE Row added(Row a, Row b) {
    FOR_ROW(p, i) a.parts[p].at[i] += b.parts[p].at[i];
    return a;
}

INLINE Row multiplied(Row a, Row b) {
    FOR_ROW(p, i) a.parts[p].at[i] *= b.parts[p].at[i];
    return a;
}

INLINE float mean_of(Row row, unsigned width) {
    float sum = 0;
    FOR_ROW(p, i) sum += row.parts[p].at[i];
    return warp_sum(sum) / width;
}

// Gives the row a mean of 0 and a deviation of 1, and returns what it was multiplied by.
INLINE float standardise(Row* row, unsigned width, float epsilon) {
    float mean = mean_of(*row, width);
    FOR_ROW(p, i) if (column_of(p) < width) row->parts[p].at[i] -= mean;
    float factor = 1 / sqrtf(mean_of(multiplied(*row, *row), width) + epsilon);
    FOR_ROW(p, i) row->parts[p].at[i] *= factor;
    return factor;
}

INLINE Row normalised(Row row, const Value* weight, const Value* bias, unsigned width, float epsilon) {
    standardise(&row, width, epsilon);
    return added(multiplied(row, load_row(weight, width)), load_row(bias, width));
}

// dropout(norm(token embedding + position embedding))
KERNEL embed(const Value* token_table, const unsigned* tokens, const Value* position_table, const unsigned* positions,
             const Value* weight, const Value* bias, Value* out, unsigned rows, unsigned width, float epsilon,
             unsigned offset, unsigned threshold, float scale) {
    unsigned row = warp_index();
    if (row >= rows) return;
    Mask mask = {offset, threshold, scale};
    Row token = load_row(token_table + READ(tokens + row) * width, width);
    Row position = load_row(position_table + READ(positions + row) * width, width);
    Row embedded = normalised(added(token, position), weight, bias, width, epsilon);
    store_row(out + row * width, drop_from_row(embedded, mask, row * width, width), width);
}

// norm(dropout(update) + residual). `sums` gets the norm's input, unless it is null.
KERNEL add_norm(const Value* updates, const Value* residuals, const Value* weight, const Value* bias, Value* out,
                Value* sums, unsigned rows, unsigned width, float epsilon, unsigned offset, unsigned threshold,
                float scale) {
    if (warp_index() >= rows) return;
    unsigned at = warp_index() * width;
    Mask mask = {offset, threshold, scale};
    Row update = load_row(updates + at, width), residual = load_row(residuals + at, width);
    Row sum = added(drop_from_row(update, mask, at, width), residual);
    if (sums) store_row(sums + at, sum, width);
    store_row(out + at, normalised(sum, weight, bias, width, epsilon), width);
}

// Warps stride over the rows. Each leaves a row of its share in the gradients of the norm's weight and bias.
KERNEL add_norm_backward(const Value* grads, const Value* sums, const Value* weight, Value* grad_updates,
                         Value* grad_residuals, float* weight_partials, float* bias_partials, unsigned rows,
                         unsigned width, float epsilon, unsigned offset, unsigned threshold, float scale) {
    Mask mask = {offset, threshold, scale};
    Row grad_weight = {0}, grad_bias = {0};
    for (unsigned row = warp_index(); row < rows; row += WARPS * gridDim.x) {
        unsigned at = row * width;
        Row grad = load_row(grads + at, width), x = load_row(sums + at, width);
        float factor = standardise(&x, width, epsilon);
        grad_weight = added(grad_weight, multiplied(grad, x));
        grad_bias = added(grad_bias, grad);

        grad = multiplied(grad, load_row(weight, width));
        float mean = mean_of(grad, width), projection = mean_of(multiplied(grad, x), width);
        FOR_ROW(p, i) grad.parts[p].at[i] = (grad.parts[p].at[i] - mean - x.parts[p].at[i] * projection) * factor;
        store_row(grad_residuals + at, grad, width);
        store_row(grad_updates + at, drop_from_row(grad, mask, at, width), width);
    }
    FOR(p, ROW_PARTS) if (column_of(p) < width) {
        store_floats(weight_partials + warp_index() * width + column_of(p), grad_weight.parts[p]);
        store_floats(bias_partials + warp_index() * width + column_of(p), grad_bias.parts[p]);
    }
}
