// Products of tiles of 16 rows on the tensor cores, for attention. A warp holds a tile in its registers.
//
// `mma.m16n8k16` spreads its operands over eight groups of four lanes. The order of a dot product's terms is free, and
// so is that of a result's columns. Both are chosen here so that a lane's values lie together in memory. So operands
// come straight from wide loads, with no shared memory and no barrier.

// A head has up to this many parts of 32 values. Those past its size are zeros.
#define HEAD_PARTS 2

INLINE unsigned lane_group() { return lane_index() / 4; }
INLINE unsigned lane_in_group() { return lane_index() % 4; }

#ifdef __CUDACC__
INLINE void mma_bf16(float c[4], const unsigned a[4], const unsigned b[2]) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
#endif

#if HALF
INLINE void mma(float c[4], const Pair a[4], const Pair b[2]) { mma_bf16(c, a, b); }
#else
INLINE void split(Pair pair, unsigned* coarse, unsigned* fine) {
    *coarse = bf16_pair(pair.low, pair.high);
    *fine = bf16_pair(pair.low - bf16_low(*coarse), pair.high - bf16_high(*coarse));
}

// Each value is taken as the sum of two in bf16, which keeps 16 of its 24 bits.
INLINE void mma(float c[4], const Pair a[4], const Pair b[2]) {
    unsigned a_coarse[4], a_fine[4], b_coarse[2], b_fine[2];
    FOR(i, 4) split(a[i], &a_coarse[i], &a_fine[i]);
    FOR(i, 2) split(b[i], &b_coarse[i], &b_fine[i]);
    mma_bf16(c, a_fine, b_coarse);
    mma_bf16(c, a_coarse, b_fine);
    mma_bf16(c, a_coarse, b_coarse);
}
#endif

// One head's columns in one sequence's rows.
typedef struct {
    const Value* values;
    unsigned stride, rows, size;
} Head;

// 16 rows of a head. `at[h][p]` is in row `row_of(h)`, from column `first_column(p)` on.
typedef struct {
    Eight at[2][HEAD_PARTS];
} Tile;

// The same in f32, as products leave it. `at[p][n][2 * h + e]` is in row `row_of(h)` and column
// `first_column(p) + 4 * e + n`.
typedef struct {
    float at[HEAD_PARTS][4][4];
} Sums;

// 16 by 16. `at[j][2 * h + e]` is in row `row_of(h)` and column `score_column(j, e)`.
typedef struct {
    float at[2][4];
} Scores;

#define FOR_SCORES(j, h, e) FOR(j, 2) FOR(h, 2) FOR(e, 2)

INLINE unsigned row_of(unsigned h) { return lane_group() + 8 * h; }
INLINE unsigned first_column(unsigned part) { return 32 * part + 8 * lane_in_group(); }
INLINE unsigned score_column(unsigned j, unsigned e) { return 8 * j + 2 * lane_in_group() + e; }

// Over the four lanes that share a row.
INLINE float row_sum(float x) {
    FOR(step, 2) x += __shfl_xor_sync(ALL_LANES, x, 1 << step);
    return x;
}

INLINE float row_maximum(float x) {
    FOR(step, 2) x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, 1 << step));
    return x;
}

// Rows past the sequence's end are zeros.
INLINE Tile load_tile(Head head, unsigned first_row) {
    Tile tile;
    FOR(h, 2) FOR(p, HEAD_PARTS) {
        unsigned row = first_row + row_of(h), column = first_column(p);
        tile.at[h][p] = load_or_zeros(head.values + row * head.stride + column, row < head.rows && column < head.size);
    }
    return tile;
}

// Each row of `a` times each row of `b`.
INLINE Scores dot_rows(Tile a, Tile b, unsigned size) {
    Scores scores = {0};
    FOR(p, HEAD_PARTS) if (32 * p < size) FOR(step, 2) {
        const Pair* upper = a.at[0][p].pairs + 2 * step;
        const Pair* lower = a.at[1][p].pairs + 2 * step;
        Pair left[4] = {upper[0], lower[0], upper[1], lower[1]};
        FOR(j, 2) mma(scores.at[j], left, b.at[j][p].pairs + 2 * step);
    }
    return scores;
}

// Adds `weights` times the 16 rows of `head` from `first_row` on.
INLINE void add_weighted(Sums* sums, Scores weights, Head head, unsigned first_row) {
    Pair left[4];
    FOR(j, 2) FOR(h, 2) left[2 * j + h] = pair_of(weights.at[j][2 * h], weights.at[j][2 * h + 1]);
    FOR(p, HEAD_PARTS) if (32 * p < head.size) {
        Four rows[2][2] = {0};
        FOR(j, 2) FOR(e, 2) {
            unsigned row = first_row + score_column(j, e), column = 32 * p + 4 * lane_group();
            if (row < head.rows && column < head.size) {
                rows[j][e] = READ((const Four*)(head.values + row * head.stride + column));
            }
        }
        FOR(n, 4) {
            Pair right[2];
            FOR(j, 2) {
                Pair even = rows[j][0].pairs[n / 2], odd = rows[j][1].pairs[n / 2];
                right[j] = n % 2 ? both_highs(even, odd) : both_lows(even, odd);
            }
            mma(sums->at[p][n], left, right);
        }
    }
}

INLINE void scale_row(Sums* sums, unsigned h, float factor) {
    FOR(p, HEAD_PARTS) FOR(n, 4) FOR(e, 2) sums->at[p][n][2 * h + e] *= factor;
}

// `to` is laid out as `like` is.
INLINE void store_tile(Value* to, Head like, unsigned first_row, Sums sums) {
    FOR(h, 2) FOR(p, HEAD_PARTS) {
        unsigned row = first_row + row_of(h), column = first_column(p);
        Floats x;
        FOR(e, 2) FOR(n, 4) x.at[4 * e + n] = sums.at[p][n][2 * h + e];
        if (row < like.rows && column < like.size) store(to + row * like.stride + column, x);
    }
}
