/* Pools and reductions of int8, several channels at a time. Each core's lanes.h has the types and
 * functions for that. Upper-case words are the layer's numbers. */

/* Where the next few channels begin. The last ones may overlap those before. */
static inline int32_t first_of(int32_t next, int32_t lanes) {
    return CHANNELS % lanes && next + lanes > CHANNELS ? CHANNELS - lanes : next;
}

/* Dividing by a count below 2,896 is multiplying by this: halves then go away from zero. */
static inline int32_t reciprocal_of_count(int32_t count) {
    return count == 1 ? INT32_MAX : (int32_t)(0x80000000u / (uint32_t)count + 1);
}

struct extent {
    int32_t first, end;
};

/* Rows of padding are NULL. */
static inline struct extent rows_within(const int8_t *const *rows) {
    struct extent down = {0, HEIGHT};
    while (HAS_PADDING_ROWS && !rows[down.first]) down.first++;
    while (HAS_PADDING_ROWS && !rows[down.end - 1]) down.end--;
    return down;
}

static inline struct extent columns_within(int32_t pixel) {
    struct extent across = {pixel * STRIDE - PADDING, pixel * STRIDE - PADDING + WINDOW_WIDTH};
    if (HAS_PADDING_COLUMNS && across.first < 0) across.first = 0;
    if (HAS_PADDING_COLUMNS && across.end > WIDTH) across.end = WIDTH;
    return across;
}

NOT_INLINED static void max_pool(const int8_t *const *rows, int8_t *out) {
    const struct extent down = rows_within(rows);
    for (int32_t pixel = 0; pixel < PIXELS; pixel++, out += CHANNELS) {
        const struct extent across = columns_within(pixel);
        for (int32_t next = 0; next < CHANNELS; next += BYTE_LANES) {
            const int32_t c = CHANNELS < BYTE_LANES ? 0 : first_of(next, BYTE_LANES);
            BYTE_VECTOR best = same_bytes(LOW);
            for (int32_t y = down.first; y < down.end; y++) {
                const int8_t *in = rows[y] + across.first * CHANNELS + c;
                for (int32_t x = 0; x < across.end - across.first; x++) {
                    best = greater_bytes(best, load_bytes(in + x * CHANNELS, CHANNELS));
                }
            }
            store_bytes(out + c, HIGH < 127 ? lesser_bytes(best, same_bytes(HIGH)) : best,
                        CHANNELS);
        }
    }
}

NOT_INLINED static void average_pool(const int8_t *const *rows, int8_t *out) {
    const struct extent down = rows_within(rows);
    for (int32_t pixel = 0; pixel < PIXELS; pixel++, out += CHANNELS) {
        const struct extent across = columns_within(pixel);
        const int32_t factor =
            reciprocal_of_count((down.end - down.first) * (across.end - across.first));
        for (int32_t next = 0; next < CHANNELS; next += 4) {
            const int32_t c = first_of(next, 4);
            FOUR_WORDS sums = same_four(0);
            for (int32_t y = down.first; y < down.end; y++) {
                const int8_t *in = rows[y] + across.first * CHANNELS + c;
                for (int32_t x = 0; x < across.end - across.first; x++) {
                    sums = plus_four(sums, widen_four(in + x * CHANNELS));
                }
            }
            narrow_four(out + c, rescale_four(sums, factor, 0), LOW, HIGH, 0);
        }
    }
}

/* Folds the middle axis of [GROUPS, COUNT, CHANNELS], which is one of PARTS parts of it, with the
 * function COMBINE. With several parts, CHANNELS is a multiple of 4. */
NOT_INLINED static void reduce_by_fours(int32_t part, const int8_t *in, int8_t *out,
                                        int32_t *so_far) {
    for (int32_t group = 0; group < GROUPS; group++, in += COUNT * CHANNELS, out += CHANNELS) {
        for (int32_t next = 0; next < CHANNELS; next += 4) {
            const int32_t c = first_of(next, 4);
            FOUR_WORDS sums = PARTS > 1 && part ? load_four(so_far + c) : same_four(FIRST);
            for (int32_t i = 0; i < COUNT; i++)
                sums = COMBINE(sums, widen_four(in + i * CHANNELS + c));
            if (PARTS > 1 && part + 1 < PARTS) store_four(so_far + c, sums);
            else narrow_four(out + c, rescale_four(sums, MULTIPLIER, SHIFT), LOW, HIGH, ZERO);
        }
    }
}
