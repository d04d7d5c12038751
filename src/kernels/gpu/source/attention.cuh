// Attention over packed sequences, with a running softmax, so that no matrix of scores reaches memory.
//
// A row of `qkv` is a token's queries, then keys, then values. A warp takes 16 tokens of one sequence and the head
// `blockIdx.y`. For each such tile, `tiles` has its sequence's first token, that sequence's length, and its first row
// within it. `log_sums` has, for each token and head, the softmax's denominator as a power of two.

#define LOG2_E 1.44269504f

typedef struct {
    unsigned first_token, length, first_row, size;
} Task;

INLINE Task task_of(const unsigned* tiles, unsigned size) {
    const unsigned* own = tiles + 3 * warp_index();
    Task task = {READ(own), READ(own + 1), READ(own + 2), size};
    return task;
}

// Where the task's head starts, in a matrix whose rows have `parts` parts with all heads in each.
INLINE unsigned head_offset(Task task, unsigned parts, unsigned part) {
    return ((task.first_token * parts + part) * gridDim.y + blockIdx.y) * task.size;
}

INLINE Head head_in(const Value* matrix, Task task, unsigned parts, unsigned part) {
    Head head = {matrix + head_offset(task, parts, part), parts * gridDim.y * task.size, task.length, task.size};
    return head;
}

// In an array with a number for each token and head.
INLINE unsigned row_offset(Task task, unsigned row) { return (task.first_token + row) * gridDim.y + blockIdx.y; }

INLINE float number_of_row(const float* numbers, Task task, unsigned row) {
    return row < task.length ? READ(numbers + row_offset(task, row)) : 0;
}

INLINE void set_number_of_row(float* numbers, Task task, unsigned row, float number) {
    if (row < task.length && lane_in_group() == 0) WRITE(numbers + row_offset(task, row)) = number;
}

KERNEL attention(const Value* qkv, const unsigned* tiles, Value* out, float* log_sums, unsigned tile_count,
                 unsigned size, float scale) {
    if (warp_index() >= tile_count) return;
    Task task = task_of(tiles, size);
    Head keys = head_in(qkv, task, 3, 1), values = head_in(qkv, task, 3, 2);
    Tile queries = load_tile(head_in(qkv, task, 3, 0), task.first_row);
    Sums sums = {0};
    float largest[2] = {-INFINITY, -INFINITY}, total[2] = {0, 0};
    for (unsigned first = 0; first < task.length; first += 16) {
        Scores scores = dot_rows(queries, load_tile(keys, first), size);
        float raised[2] = {largest[0], largest[1]};
        FOR_SCORES(j, h, e) {
            float* score = &scores.at[j][2 * h + e];
            *score = first + score_column(j, e) < task.length ? *score * (scale * LOG2_E) : -INFINITY;
            raised[h] = fmaxf(raised[h], *score);
        }
        FOR(h, 2) {
            raised[h] = row_maximum(raised[h]);
            float shrinkage = exp2f(largest[h] - raised[h]);
            largest[h] = raised[h];
            total[h] *= shrinkage;
            scale_row(&sums, h, shrinkage);
        }
        FOR_SCORES(j, h, e) {
            float* score = &scores.at[j][2 * h + e];
            *score = exp2f(*score - largest[h]);
            total[h] += *score;
        }
        add_weighted(&sums, scores, values, first);
    }
    FOR(h, 2) {
        float sum = row_sum(total[h]);
        scale_row(&sums, h, 1 / sum);
        set_number_of_row(log_sums, task, task.first_row + row_of(h), largest[h] + log2f(sum));
    }
    store_tile(out + head_offset(task, 1, 0), head_in(out, task, 1, 0), task.first_row, sums);
}

// The gradient of the queries. It also leaves in `expected` each row's output times that output's gradient.
KERNEL attention_backward_queries(const Value* qkv, const unsigned* tiles, const Value* outputs, const Value* grads,
                                  const float* log_sums, float* expected, Value* grad_qkv, unsigned tile_count,
                                  unsigned size, float scale) {
    if (warp_index() >= tile_count) return;
    Task task = task_of(tiles, size);
    Head keys = head_in(qkv, task, 3, 1), values = head_in(qkv, task, 3, 2);
    Tile queries = load_tile(head_in(qkv, task, 3, 0), task.first_row);
    Tile grad = load_tile(head_in(grads, task, 1, 0), task.first_row);
    Tile output = load_tile(head_in(outputs, task, 1, 0), task.first_row);
    float log_sum[2], mean[2];
    FOR(h, 2) {
        float sum = 0;
        FOR(p, HEAD_PARTS) {
            Floats a = unpacked(grad.at[h][p]), b = unpacked(output.at[h][p]);
            FOR(i, 8) sum += a.at[i] * b.at[i];
        }
        mean[h] = row_sum(sum);
        set_number_of_row(expected, task, task.first_row + row_of(h), mean[h]);
        log_sum[h] = number_of_row(log_sums, task, task.first_row + row_of(h));
    }

    Sums grad_queries = {0};
    for (unsigned first = 0; first < task.length; first += 16) {
        Scores scores = dot_rows(queries, load_tile(keys, first), size);
        Scores grad_scores = dot_rows(grad, load_tile(values, first), size);
        FOR_SCORES(j, h, e) {
            bool is_key = first + score_column(j, e) < task.length;
            float weight = is_key ? exp2f(scores.at[j][2 * h + e] * (scale * LOG2_E) - log_sum[h]) : 0;
            grad_scores.at[j][2 * h + e] = (grad_scores.at[j][2 * h + e] - mean[h]) * weight * scale;
        }
        add_weighted(&grad_queries, grad_scores, keys, first);
    }
    store_tile(grad_qkv + head_offset(task, 3, 0), keys, task.first_row, grad_queries);
}

// The gradients of the keys and the values. Here a row of scores is a key, and a column a query.
KERNEL attention_backward_keys(const Value* qkv, const unsigned* tiles, const Value* grads, const float* log_sums,
                               const float* expected, Value* grad_qkv, unsigned tile_count, unsigned size,
                               float scale) {
    if (warp_index() >= tile_count) return;
    Task task = task_of(tiles, size);
    Head queries = head_in(qkv, task, 3, 0), grad = head_in(grads, task, 1, 0);
    Tile keys = load_tile(head_in(qkv, task, 3, 1), task.first_row);
    Tile values = load_tile(head_in(qkv, task, 3, 2), task.first_row);
    Sums grad_keys = {0}, grad_values = {0};
    for (unsigned first = 0; first < task.length; first += 16) {
        Scores weights = dot_rows(keys, load_tile(queries, first), size);
        Scores grad_scores = dot_rows(values, load_tile(grad, first), size);
        FOR(j, 2) FOR(e, 2) {
            // Past the sequence's end a query and its gradient are zeros, and add nothing.
            float log_sum = number_of_row(log_sums, task, first + score_column(j, e));
            float mean = number_of_row(expected, task, first + score_column(j, e));
            FOR(h, 2) {
                float weight = exp2f(weights.at[j][2 * h + e] * (scale * LOG2_E) - log_sum);
                weights.at[j][2 * h + e] = weight;
                grad_scores.at[j][2 * h + e] = (grad_scores.at[j][2 * h + e] - mean) * weight * scale;
            }
        }
        add_weighted(&grad_values, weights, grad, first);
        add_weighted(&grad_keys, grad_scores, queries, first);
    }
    store_tile(grad_qkv + head_offset(task, 3, 1), queries, task.first_row, grad_keys);
    store_tile(grad_qkv + head_offset(task, 3, 2), queries, task.first_row, grad_values);
}
