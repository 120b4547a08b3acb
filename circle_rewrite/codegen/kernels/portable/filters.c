/* Convolutions and matrix products. DATA, WEIGHT, SUM and RESULT are types. CHANNEL and FINISH
 * are one of the structs and functions that turn a sum into a result. */

#include "arithmetic.h"

/* The limits count from the zero point. */
struct range {
    LIMIT low, high, zero;
};

struct channel {
    int32_t bias, multiplier, shift;
};

static inline int32_t finish(int32_t sum, const struct channel *c, const struct range *r) {
    int32_t steps = rescale(wrapping_add(sum, c->bias), c->multiplier, c->shift);
    return clamp(steps, r->low, r->high) + r->zero;
}

/* The shift is the lowest byte of the first word, and the bias its other three. */
struct short_channel {
    int32_t bias_and_shift, multiplier;
};

static inline int32_t short_finish(int32_t sum, const struct short_channel *c,
                                   const struct range *r) {
    const struct channel whole = {c->bias_and_shift >> 8, c->multiplier, (int8_t)c->bias_and_shift};
    return finish(sum, &whole, r);
}

struct wide_channel {
    int64_t bias;
    int32_t multiplier, shift;
};

static inline int32_t wide_finish(int64_t sum, const struct wide_channel *c, const struct range *r) {
    return clamp(rescale_wide(sum + c->bias, c->multiplier, c->shift), r->low, r->high) + r->zero;
}

struct float_channel {
    float bias;
};

static inline float float_finish(float sum, const struct float_channel *c, const struct range *r) {
    return clamp_float(sum + c->bias, r->low, r->high);
}

/* In each of `height` rows, a window is `runs` runs of `run` elements. Steps count elements. */
struct filter {
    int32_t groups, results; /* Results of one group. */
    int32_t height, runs, run, run_step;
    int32_t pixels, pixel_step, out_step;
    struct range bounds;
};

#define ACCUMULATE(i)                                                                \
    (s0 += in[i] * w[4 * i], s1 += in[i] * w[4 * i + 1], s2 += in[i] * w[4 * i + 2], \
     s3 += in[i] * w[4 * i + 3])

/* Four results at a time. Their weights are interleaved, in the order of use. RUNS is
 * `f->runs`, or 1 where that is known. */
static void convolution(const struct filter *f, const WEIGHT *block, const struct CHANNEL *channels,
                        const DATA *const *rows, RESULT *out) {
    const int32_t run = f->run, out_step = f->out_step;
    for (int32_t group = 0; group < f->groups; group++) {
        for (int32_t left = f->results; left > 0; left -= 4) {
            const int32_t count = left < 4 ? left : 4;
            for (int32_t pixel = 0; pixel < f->pixels; pixel++) {
                const WEIGHT *w = block;
                const int32_t start = pixel * f->pixel_step + group * run;
                SUM s0 = 0, s1 = 0, s2 = 0, s3 = 0;
                for (int32_t y = 0; y < f->height; y++) {
                    for (int32_t x = 0; x < RUNS; x++) {
                        const DATA *in = rows[y] + start + x * f->run_step, *end = in + run;
                        for (const DATA *most = end - (run & 3); in != most; in += 4, w += 16) {
                            ACCUMULATE(0), ACCUMULATE(1), ACCUMULATE(2), ACCUMULATE(3);
                        }
                        for (; in != end; in++, w += 4) ACCUMULATE(0);
                    }
                }
                const struct range bounds = f->bounds;
                RESULT *to = out + pixel * out_step;
                to[0] = (RESULT)FINISH(s0, channels, &bounds);
                if (count > 1) to[1] = (RESULT)FINISH(s1, channels + 1, &bounds);
                if (count > 2) to[2] = (RESULT)FINISH(s2, channels + 2, &bounds);
                if (count > 3) to[3] = (RESULT)FINISH(s3, channels + 3, &bounds);
            }
            block += 4 * f->height * f->runs * run;
            channels += count;
            out += count;
        }
    }
}

/* One result, for a scratch that has no room for the weights of four. */
static void single_convolution(const struct filter *f, const WEIGHT *weights,
                               const struct CHANNEL *channel, const DATA *const *rows,
                               RESULT *out) {
    for (int32_t pixel = 0; pixel < f->pixels; pixel++) {
        const WEIGHT *w = weights;
        SUM sum = 0;
        for (int32_t y = 0; y < f->height; y++) {
            for (int32_t x = 0; x < RUNS; x++) {
                const DATA *in = rows[y] + pixel * f->pixel_step + x * f->run_step;
                const DATA *end = in + f->run, *most = end - (f->run & 3);
                for (; in != most; in += 4, w += 4) {
                    sum += in[0] * w[0], sum += in[1] * w[1];
                    sum += in[2] * w[2], sum += in[3] * w[3];
                }
                while (in != end) sum += *in++ * *w++;
            }
        }
        out[pixel * f->out_step] = (RESULT)FINISH(sum, channel, &f->bounds);
    }
}

/* A bundle has the offsets of four operands, and then their weights. */
static inline SUM add_bundle(SUM sum, const DATA *in, const uint8_t *bundle) {
    const int8_t *w = (const int8_t *)bundle + 4;
    sum += in[bundle[0]] * w[0], sum += in[bundle[1]] * w[1];
    return sum + in[bundle[2]] * w[2] + in[bundle[3]] * w[3];
}

/* Skips the weights that are 0. Each row of a window has a count of bundles of LANES weights. The
 * offsets of a bundle start from the last operand of the one before. PIXELS and HEIGHT are those of
 * `f`, or 1 for a dense layer. */
static void sparse_convolution(const struct filter *f, const uint8_t *bundles, const COUNT *counts,
                               const struct CHANNEL *channels, const DATA *const *rows,
                               RESULT *out) {
    const struct range bounds = f->bounds;
    const uint8_t *at = bundles;
    for (RESULT *last = out + f->results; out != last; out++, channels++, counts += HEIGHT) {
        for (int32_t pixel = 0; pixel < PIXELS; pixel++) {
            SUM sum = 0;
            at = bundles;
            for (int32_t y = 0; y < HEIGHT; y++) {
                const DATA *in = rows[y] + pixel * f->pixel_step;
                for (const uint8_t *end = at + 2 * LANES * counts[y]; at != end; at += 2 * LANES) {
                    sum = ADD_BUNDLE(sum, in, at);
                    in += at[LANES - 1];
                }
            }
            out[pixel * f->out_step] = (RESULT)FINISH(sum, channels, &bounds);
        }
        bundles = at;
    }
}

/* Four channels at a time, of at least four. The last four may overlap those before. */
static void depthwise(const struct filter *f, const WEIGHT *block, const struct CHANNEL *every,
                      const DATA *const *rows, RESULT *out) {
    const int32_t count = f->groups, runs = f->runs, run_step = f->run_step;
    for (int32_t next = 0; next < count; next += 4, block += 4 * f->height * runs) {
        const int32_t first = next + 4 > count ? count - 4 : next;
        const struct CHANNEL *channels = every + first;
        for (int32_t pixel = 0; pixel < f->pixels; pixel++) {
            const WEIGHT *w = block;
            const int32_t start = pixel * f->pixel_step + first;
            SUM s0 = 0, s1 = 0, s2 = 0, s3 = 0;
            for (int32_t y = 0; y < f->height; y++) {
                const DATA *in = rows[y] + start;
                for (const WEIGHT *end = w + 4 * runs;; in += run_step) {
                    s0 += in[0] * w[0];
                    s1 += in[1] * w[1];
                    s2 += in[2] * w[2];
                    s3 += in[3] * w[3];
                    if ((w += 4) == end) break;
                }
            }
            const struct range bounds = f->bounds;
            RESULT *to = out + pixel * count + first;
            to[0] = (RESULT)FINISH(s0, channels, &bounds);
            to[1] = (RESULT)FINISH(s1, channels + 1, &bounds);
            to[2] = (RESULT)FINISH(s2, channels + 2, &bounds);
            to[3] = (RESULT)FINISH(s3, channels + 3, &bounds);
        }
    }
}

struct matrix {
    int32_t depth, results, depth_step, result_step;
    LIMIT row_zero, matrix_zero;
    struct CHANNEL factor;
    struct range bounds;
};

/* BIAS is the type of the bias, which may be NULL. */
static void row_times_matrix(const struct matrix *m, const DATA *row, const WEIGHT *weights,
                             const BIAS *bias, RESULT *out) {
    struct CHANNEL factor = m->factor;
    for (int32_t result = 0; result < m->results; result++) {
        const WEIGHT *w = weights + result * m->result_step;
        SUM sum = 0;
        for (int32_t i = 0; i < m->depth; i++) {
            sum += (row[i] - m->row_zero) * (w[i * m->depth_step] - m->matrix_zero);
        }
        if (bias) factor.bias = bias[result];
        out[result] = (RESULT)FINISH(sum, &factor, &m->bounds);
    }
}
