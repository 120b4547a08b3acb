/* Pools and reductions. DATA and SUM are types, and CLAMP fits SUM. COMBINE is one of the first
 * four functions, and FINISH one of the next five. */

#include "arithmetic.h"

static inline SUM plus(SUM sum, SUM x) { return sum + x; }

static inline SUM plus_square(SUM sum, SUM x) { return sum + x * x; }

static inline SUM greater(SUM best, SUM x) { return x > best ? x : best; }

static inline SUM lesser(SUM best, SUM x) { return x < best ? x : best; }

struct fold {
    SUM first, low, high;
    int32_t offset, multiplier, shift, zero;
};

static inline SUM unchanged(SUM sum, int32_t count, const struct fold *f) {
    (void)count, (void)f;
    return sum;
}

static inline float float_mean(float sum, int32_t count, const struct fold *f) {
    (void)f;
    return sum / (float)count;
}

static inline float root_of_mean(float sum, int32_t count, const struct fold *f) {
    return sqrtf(float_mean(sum, count, f));
}

static inline int32_t rounded_mean(int32_t sum, int32_t count, const struct fold *f) {
    (void)f;
    return (sum > 0 ? sum + count / 2 : sum - count / 2) / count;
}

static inline int32_t rescaled_sum(int32_t sum, int32_t count, const struct fold *f) {
    (void)count;
    return wrapping_add(rescale(wrapping_add(sum, f->offset), f->multiplier, f->shift), f->zero);
}

struct pooling {
    int32_t channels, width, height, window_width, stride, padding, pixels;
    struct fold folding;
};

/* Rows of padding are NULL. */
static void pool(const struct pooling *p, const DATA *const *rows, DATA *out) {
    const struct fold f = p->folding;
    const int32_t channels = p->channels;
    int32_t height = p->height;
    for (; !rows[0]; rows++) height--;
    while (!rows[height - 1]) height--;
    for (int32_t pixel = 0; pixel < p->pixels; pixel++) {
        const int32_t left = pixel * p->stride - p->padding, first = left < 0 ? 0 : left;
        const int32_t end = left + p->window_width < p->width ? left + p->window_width : p->width;
        for (int32_t c = 0; c < channels; c++) {
            SUM sum = f.first;
            for (int32_t y = 0; y < height; y++) {
                for (int32_t x = first; x < end; x++) sum = COMBINE(sum, rows[y][x * channels + c]);
            }
            *out++ = (DATA)CLAMP(FINISH(sum, height * (end - first), &f), f.low, f.high);
        }
    }
}

struct reduction {
    int32_t groups, count, channels, parts;
    struct fold folding;
};

/* Folds the middle axis of [groups, count, channels], which is one of `parts` parts of it. */
static void reduce(const struct reduction *r, int32_t part, const DATA *in, DATA *out,
                   SUM *so_far) {
    const struct fold f = r->folding;
    const int32_t count = r->count, channels = r->channels;
    for (int32_t group = 0; group < r->groups; group++, in += count * channels) {
        for (int32_t c = 0; c < channels; c++) {
            SUM sum = part ? so_far[c] : f.first;
            for (int32_t i = 0; i < count; i++) sum = COMBINE(sum, in[i * channels + c]);
            if (part + 1 < r->parts) so_far[c] = sum;
            else *out++ = (DATA)CLAMP(FINISH(sum, count * r->parts, &f), f.low, f.high);
        }
    }
}
